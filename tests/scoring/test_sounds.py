"""Sound as the input of scoring, of samples and of a run, and as a run's output."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile
from support import need, raw
from support.raw import echo, saved

import ortkit
from ortkit.analysis import SoundSpec
from ortkit.scoring import read_samples, score_files

soundfile = need("soundfile")
pytestmark = pytest.mark.usefixtures("shell")

WAVE = np.round(np.sin(np.arange(40) / 3) * 100) / 128
PCM = (WAVE * 2**15).astype("<i2")
AT_8000 = SoundSpec(8000)


def samples(source, type_="float[n, t]", spec=AT_8000):
    (sample,) = read_samples(echo(type_), source, sound=spec)
    return sample["x"][0]


def riff(data=None, size=None, chunks=b"", code=1, bits=16, extension=b""):
    data = PCM.tobytes() if data is None else data
    form = struct.pack("<HHIIHH", code, 1, 8000, 1000 * bits, bits // 8, bits) + extension
    body = b"WAVEfmt " + struct.pack("<I", len(form)) + form + chunks
    body += b"data" + struct.pack("<I", len(data) if size is None else size) + data
    return b"RIFF" + struct.pack("<I", size or len(body)) + body


EXTENSIBLE = struct.pack("<HHI", 22, 16, 4) + bytes.fromhex("0100000000001000800000aa00389b71")
FORMS = {
    "16 bits": riff(),
    "8 bits": riff((WAVE * 128 + 128).astype("u1").tobytes(), bits=8),
    "24 bits": riff(
        (WAVE * 2**31).astype("<i4").view("u1").reshape(-1, 4)[:, 1:].tobytes(), bits=24
    ),
    "32 bits": riff((WAVE * 2**31).astype("<i4").tobytes(), bits=32),
    "floats": riff(WAVE.astype("<f4").tobytes(), code=3, bits=32),
    "doubles": riff(WAVE.astype("<f8").tobytes(), code=3, bits=64),
    "extensible": riff(code=0xFFFE, extension=EXTENSIBLE),
    "an odd chunk": riff(chunks=b"JUNK\3\0\0\0abc\0"),
    "from a pipe": riff(size=0xFFFFFFFF),
    "from sox's pipe": riff(size=0x7FFFF000),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_wav_gives_the_same_samples(form):
    assert (samples(saved("a.WAV", FORMS[form])) == WAVE).all()


@pytest.mark.parametrize(("format_", "subtype"), [("WAV", "ULAW"), ("RF64", None), ("FLAC", None)])
def test_other_encodings(format_, subtype):
    soundfile.write("a.wav", PCM, 8000, subtype, format=format_)
    np.testing.assert_allclose(samples("a.wav"), WAVE, atol=0.02 if subtype else 0)


def test_channels_lengths_and_types():
    wavfile.write("a.wav", 8000, np.stack([PCM, 0 * PCM], axis=1))
    assert (samples("a.wav") == WAVE / 2).all()
    assert (samples("a.wav", "float[n, 2, t]") == [WAVE, 0 * WAVE]).all()
    assert (samples("a.wav", "int16[n, t, 2]")[:, 0] == PCM).all()
    assert samples("a.wav", "float[n, 42]").tolist() == [*WAVE / 2, 0, 0]
    with pytest.raises(ortkit.InputError, match="it has 40 samples, and the model takes 30"):
        samples("a.wav", "float[n, 30]")
    with pytest.raises(ortkit.OptionError, match="computes no spectrogram"):
        samples("a.wav", "float[n, 80, 3000]")


def test_a_wrong_rate_and_a_broken_file_are_bad_rows():
    def reasons(model, **options):
        assert score_files(model, "in", "out.jsonl", bad_rows="bad.csv", **options).rows == 1
        return list(pd.read_csv("bad.csv").reason)

    saved("in/1.wav", riff()), wavfile.write("in/2.wav", 44100, PCM)
    saved("in/3.wav", riff()[:-10]), saved("in/4.wav", b"RIFF"), saved("in/5.wav", riff(b""))
    rate, short, junk, empty = reasons(echo("float[n, t]", sample_rate="8000"))
    assert rate.startswith("it has 44,100 samples a second, and the model takes 8,000; resample")
    assert "cut short" in short and "cannot be read as sound" in junk and "no samples" in empty
    with pytest.warns(UserWarning, match="Nothing says which rate"):
        assert "1.wav' has 8,000" in reasons(echo("float[n, t]"))[0]
    saved("preprocessor_config.json", {"sampling_rate": 44100, "do_normalize": True})
    assert "the model takes 44,100" in reasons("model.onnx")[0]
    (found,) = pd.read_json("out.jsonl", lines=True).y
    np.testing.assert_allclose(found, (WAVE - WAVE.mean()) / WAVE.std(), atol=1e-5)


@pytest.mark.parametrize("type_", ["float[t]", "float[1, 2, t]", "int16[1, t]"])
def test_a_run_reads_and_writes_wav(type_, shell):
    echo(type_), saved("in.wav", riff())
    shell("run model.onnx -i in.wav -o out.wav")
    rate, written = wavfile.read("out.wav")
    assert rate == 8000 and (PCM == written.T).all()
    assert "takes 16,000" in shell("run model.onnx -i x=in.wav --rate 16000", status=1).stderr


def test_a_made_sound_needs_a_rate(shell):
    echo("float[1, 20]")
    assert "--output-rate" in shell("run model.onnx -o out.wav", status=1).stderr
    echo("float[1, 2]", sample_rate="22050")
    assert "is one waveform" in shell("run model.onnx -o out.wav", status=1).stderr
    assert not Path("out.wav").exists()
    echo("float[1, 20]", sample_rate="22050"), shell("run model.onnx -o out.wav")
    assert wavfile.read("out.wav")[0] == 22050
    loud = ",".join(["0.5", "-3"] * 10)
    assert "10 samples" in shell(f"run model.onnx -i x={loud} -o out.wav --output-rate 99").stderr
    rate, written = wavfile.read("out.wav")
    assert rate == 99 and written.tolist() == [2**14, -(2**15)] * 10


def test_an_input_for_the_rate_gets_the_file_s_or_must_agree(shell):
    raw.model("(float[n, t] x, int64 sr) => (int64 y) { y = Identity(sr) }")
    shell(f"run model.onnx -i {saved('in.wav', riff())} -o y.npz")
    assert np.load("y.npz")["y"] == 8000
    refused = shell("run model.onnx -i x=in.wav -i sr=16000", status=1).stderr
    assert "it has 8,000 samples a second, and the input 'sr' says 16,000" in refused
