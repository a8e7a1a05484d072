"""Pictures as the input of scoring, of samples and of a run; and the names of classes."""

import json
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit, softmax
from support import raw
from support.raw import colours, echo, plain, saved

import ortkit
from ortkit.analysis import FeedSpec, ImageSpec
from ortkit.analysis.inputs.images import Pictures
from ortkit.scoring import read_samples, score_files, score_table, scorer

pytestmark = pytest.mark.usefixtures("shell")

NAMES = ["red", "lime", "blue"]
AS_IS = ImageSpec(scale=1)
NOISE = np.random.default_rng(0).integers(0, 256, (21, 34, 3), np.uint8)


def pixels(source, spec=AS_IS, type_="float[n, h, w, 3]"):
    (sample,) = read_samples(echo(type_), source, image=spec)
    return sample["x"][0]


def test_a_folder_is_labelled_by_the_files_beside_the_model(shell):
    files = ["2.png", "10.JPG", "_DSC1.jpeg", "sub/a.webp"]
    for name, colour in zip(files, [*NAMES, "red"], strict=True):
        saved(f"photos/{name}", plain(colour))
    for junk in (".DS_Store", "._2.png", ".thumbs/1.png", "Thumbs.db", "__MACOSX/1.png", "a.csv"):
        saved(f"photos/{junk}", b"junk")
    saved("config.json", {"id2label": dict(enumerate(NAMES))})
    line = f"score {colours()} photos/ --labels config.json --top 3 -o labels.csv"
    assert "No preprocessor_config.json" in shell(line).stderr
    saved("preprocessor_config.json", {"size": 4, "image_mean": [0, 0, 0.5], "image_std": 0.5})
    (warning,) = shell(line).stderr.splitlines()
    assert "Passed over" in warning and "a.csv" in warning and "Thumbs" not in warning
    found = pd.read_csv("labels.csv")
    assert list(found) == ["path", *(f"{part}_{n}" for n in "123" for part in ("label", "score"))]
    assert [Path(path) for path in found.path] == [Path("photos", name) for name in files]
    assert list(found.label_1) == [*NAMES, "red"]
    assert list(found.iloc[0, 1::2]) == NAMES
    assert np.allclose(list(found.iloc[0, 2::2]), softmax([2, 0, -1]))


def test_a_config_that_a_flag_displaces_is_named(shell):
    saved("preprocessor_config.json", {"size": 4, "image_mean": 0.5, "image_std": 0.5})
    line = f"score {colours()} {saved('a.png', plain('red'))} --resize 5 -o out.csv"
    assert "'preprocessor_config.json' is not used" in shell(line).stderr
    assert shell(line, "--mean", "0.5").stderr == ""
    assert shell(line, "--preprocessor", "preprocessor_config.json").stderr == ""


def test_a_config_that_one_run_leaves_out_is_named(shell):
    line = f"run {colours()} -i {saved('a.png', plain('red'))}"
    assert shell(line).stderr == ""
    saved("preprocessor_config.json", {"size": 4, "image_mean": 0.5, "image_std": 0.5})
    assert "preprocessor_config.json' is not used" in shell(line).stderr
    assert shell(line, "--preprocessor", "preprocessor_config.json").stderr == ""


def turned(orientation, undo):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return Image.fromarray(undo(NOISE)), {"exif": exif}, NOISE


GREY = NOISE[..., :1].repeat(3, axis=2)
PALETTE = Image.fromarray(NOISE).quantize(16)
HIDDEN = np.asarray(PALETTE)[..., None] == 3
FORMS = {
    "turned.png": turned(6, np.rot90),
    "turned.tif": turned(8, lambda a: np.rot90(a, -1)),
    "mirrored.png": turned(2, np.fliplr),
    "grey.png": (Image.fromarray(GREY[..., 0]), {}, GREY),
    "16 bits.png": (Image.fromarray(GREY[..., 0].astype("u2") * 257), {}, GREY),
    "16 bits.tif": (Image.fromarray(GREY[..., 0].astype(">u2") * np.uint16(257)), {}, GREY),
    "cmyk.tif": (Image.fromarray(NOISE).convert("CMYK"), {}, NOISE),
    "cmyk.jpg": (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), {"quality": 100}, [0, 255, 255]),
    "1 bit.png": (Image.fromarray(GREY[..., 0] > 99), {}, (GREY > 99) * 255),
    "alpha.png": (Image.new("RGBA", (2, 2), (0, 255, 0, 51)), {}, [204, 255, 204]),
    "grey alpha.png": (Image.new("LA", (2, 2), (9, 0)), {}, 255),
    "palette.png": (PALETTE, {"transparency": 3}, np.where(HIDDEN, 255, PALETTE.convert("RGB"))),
    "png.jpg": (Image.fromarray(NOISE), {"format": "PNG"}, NOISE),
    "moving.gif": (plain("red"), {"save_all": True, "append_images": [plain("blue")]}, [255, 0, 0]),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("resample", [None, "bicubic"])
def test_a_picture_as_people_save_it(name, resample):
    image, options, expected = FORMS[name]
    image.save(name, **options)
    found = pixels(name, ImageSpec(scale=1, resample=resample))
    assert (found == expected).all()


@pytest.mark.parametrize(
    ("config", "resized", "box", "filter_"),
    [
        ({"size": 8}, (8, 8), (0, 0, 8, 8), "BILINEAR"),
        ({"size": {"height": 6, "width": 9}, "resample": 3}, (9, 6), (0, 0, 9, 6), "BICUBIC"),
        (
            {"size": 8, "crop_pct": 0.8, "feature_extractor_type": "ConvNextFeatureExtractor"},
            *((16, 10), (4, 1, 12, 9), "BILINEAR"),
        ),
        (
            {"size": 9, "crop_size": 6, "image_processor_type": "CLIPImageProcessorFast"},
            *((14, 9), (4, 1, 10, 7), "BICUBIC"),
        ),
        ({"size": {"shortest_edge": 7}, "crop_size": 4}, (11, 7), (0, 0, 11, 7), "BILINEAR"),
    ],
)
def test_a_preprocessor_config(config, resized, box, filter_):
    image = Image.fromarray(NOISE)
    spec = ImageSpec(preprocessor=saved("p.json", config | {"image_mean": 0.5, "image_std": 0.25}))
    expected = np.asarray(image.resize(resized, Image.Resampling[filter_]).crop(box)) / 255
    found = pixels(saved("a.png", image), spec, "float[batch, num_channels, height, width]")
    np.testing.assert_allclose(found.transpose(1, 2, 0), (expected - 0.5) / 0.25, atol=1e-6)
    assert (FeedSpec(archives="a.png", image=spec).make("model.onnx").values["x"] == found).all()


def test_a_value_for_each_channel_turns_off_the_configs_mean_and_std():
    config = saved("p.json", {"image_mean": 0.5, "image_std": 0.25})
    spec = ImageSpec(scale=1, mean=(0, 0, 0), std=(1, 1, 1), preprocessor=config)
    assert (pixels(saved("a.png", Image.fromarray(NOISE)), spec) == NOISE).all()


def test_flags_win_over_the_config_and_the_input_sets_the_crop(shell):
    image = Image.fromarray(NOISE)
    echo("uint8[1, 4, 6, 3]"), saved("a.png", image), saved("p.json", {"size": 99, "resample": 0})
    shell("run model.onnx -i a.png --preprocessor p.json --resize 7 --scale 1 --bgr -o y.npz")
    expected = image.resize((11, 7), Image.Resampling.NEAREST).crop((2, 1, 8, 5))
    assert (np.load("y.npz")["y"][0] == np.asarray(expected)[..., ::-1]).all()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"size": 4, "do_pad": True}, "does not do what 'do_pad' asks for"),
        ({"size": {"shortest_edge": 4, "longest_edge": 9}}, "does not resize to"),
        ({"size": 4, "image_processor_type": "NewImageProcessor"}, "a square's or the shorter"),
        ({"size": 5}, "a picture of 5x5 does not fit"),
        ({"sampling_rate": 16000}, "says nothing of pictures"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(config, message):
    saved("preprocessor_config.json", config)
    with pytest.raises(ortkit.Error, match=message):
        score_files(colours(), saved("a.png", plain("red")), "out.csv")


def test_broken_pictures_are_bad_rows_and_a_job_resumes(monkeypatch):
    def attempt(progress=None, bad_rows="bad.csv"):
        options = {"image": AS_IS, "labels": NAMES, "part_rows": 1, "output_format": "parquet"}
        return score_files(
            colours(), "in/*", "out/", bad_rows=bad_rows, progress=progress, **options
        )

    files = [saved(f"in/{n}.png", plain(NAMES[n % 3])) for n in range(12)]
    saved(files[1], b""), saved(files[9], b"<html>")
    saved(files[4], Path(saved(files[4], Image.fromarray(NOISE))).read_bytes()[:500])
    with pytest.raises(ortkit.InputError, match=r"1\.png, file 2: it is not a picture"):
        score_files(colours(), "in", "out.csv", image=AS_IS)
    monkeypatch.setattr(scorer, "_FILES_IN_A_CHUNK", 3)
    with pytest.raises(ZeroDivisionError):
        attempt(lambda rows, _: 1 / (rows < 5))
    os.rename(files[0], "in/00.png")
    with pytest.raises(ortkit.OptionError, match="these differ: 'input'"):
        attempt()
    os.rename("in/00.png", files[0])
    assert 0 < attempt().resumed_rows < 9
    good = [n for n in range(12) if n not in (1, 4, 9)]
    assert list(pd.read_parquet("out").label_1) == [NAMES[n % 3] for n in good]
    bad = pd.read_csv("bad.csv")
    assert list(map(Path, bad.file)) == [Path(files[n]) for n in (1, 4, 9)]
    assert "truncated" in bad.reason[1]


@pytest.mark.posix
def test_links_pipes_and_names_that_are_no_text():
    saved("in/a.png", plain("red")), os.symlink(".", "in/loop"), os.symlink("gone", "in/b.png")
    os.mkfifo("in/c.png")
    os.symlink("a.png", "in/d.png")
    saved(os.fsdecode(b"in/\xe9.png"), plain("red"))
    summary = score_files(colours(), "in", "out/", image=AS_IS, bad_rows="bad.csv")
    assert summary.rows == 2 and list(pd.read_csv("bad.csv").line) == [2, 3, 5]


def test_a_column_of_paths(shell):
    (
        saved("data/a.png", plain("red")),
        saved("b.png", plain("lime")),
        saved("data/s/c.png", plain("blue")),
    )
    saved("both.png", plain("red")), saved("data/both.png", plain("red"))
    paths = ["a.png", "b.png", " s\\c.png", os.path.abspath("b.png"), "", "none.png", "both.png"]
    pd.DataFrame({"id": range(7), "File": paths}).to_csv("data/t.csv", index=False)
    flags = "--image file --scale 1 --top 1 --keep id --bad-rows bad.csv"
    shell(f"score {colours()} data/t.csv {flags} -o out.csv")
    assert list(pd.read_csv("out.csv").label_1) == [0, 1, 2, 1]
    empty, lost, twice = pd.read_csv("bad.csv").reason
    assert "empty" in empty and "'none.png': there is no such file" in lost and "may be" in twice
    assert (
        "name the column with --image"
        in shell("score model.onnx data/t.csv --bgr -o o.csv", status=1).stderr
    )
    frame = pd.DataFrame({"p": ["b.png"]})
    spec = ImageSpec(scale=1, column="p")
    assert list(score_table("model.onnx", frame, image=spec, labels=NAMES).label_1) == ["lime"]


def test_only_a_batch_of_pictures_is_fed():
    saved("a.png", Image.new("L", (3, 3), 7))
    assert pixels("a.png", type_="float[1, 2, 2]").tolist() == [[7, 7], [7, 7]]
    for type_ in ("float[1, 784]", "float[3, 8, 8]"):
        with pytest.raises(ortkit.OptionError, match="is no batch of pictures"):
            pixels("a.png", type_=type_)


def test_a_folder_of_tables_may_hold_charts():
    saved("in/a.csv", "x\n1\n"), saved("in/1.png", plain("red")), saved("in/2.png", plain("red"))
    assert score_files(echo("float[n]"), "in", "out.csv").rows == 1


def test_decoding_goes_on_during_a_run_and_stays_only_a_little_ahead(monkeypatch):
    read, run, second, seen, ahead = Pictures.read, ortkit.Session.run, threading.Event(), [], []
    running = threading.Event()

    def reading(self, path):
        if path.stem == "1":
            assert running.wait(60)
            second.set()
        seen.append(path)
        return read(self, path)

    def waiting(*arguments):
        running.set()
        assert second.wait(60)
        ahead.append(len(seen) - len(ahead))
        return run(*arguments)

    data = Path(saved("in/0.png", plain("red"))).read_bytes()
    for number in range(1, 150):
        saved(f"in/{number}.png", data)
    monkeypatch.setattr(Pictures, "read", reading)
    monkeypatch.setattr(ortkit.Session, "run", waiting)
    assert score_files(colours(), "in", "out.csv", image=AS_IS, batch_size=1).rows == 150
    assert max(ahead) < 70


def test_pictures_of_many_sizes_keep_their_order_and_serve_as_samples(shell):
    widths = [3, 5, 3, 4, 5]
    for number, width in enumerate(widths):
        saved(f"in/_{number}.png", Image.new("L", (width, 2), number))
    graph = "(uint8[n, 1, h, w] x) => (float[n, 1] y) <int64[2] a = {2, 3}> "
    raw.model(graph + "{ f = Cast<to = 1>(x) y = ReduceSum<keepdims = 0>(f, a) }")
    shell("score model.onnx in -o out.csv")
    assert list(pd.read_csv("out.csv").y) == [2 * n * width for n, width in enumerate(widths)]
    assert [each["x"].shape[3] for each in read_samples("model.onnx", "in")] == widths
    done = shell("compare model.onnx model.onnx --samples in --seconds 0 --json --html r.html")
    assert json.loads(done.stdout)["samples"] == 5


@pytest.mark.filterwarnings("ignore:The model gives NaN")
def test_scores():
    def ranked(**options):
        frame = pd.DataFrame({"x": rows})
        return score_table(echo("float[n, 3]"), frame, **{"labels": NAMES, "top": 9} | options)

    rows = [[1, 3, 2], [0.2, 0.1, 0.7], [5, 5, 5], [0, np.nan, 1]]
    found = ranked()
    assert list(found.label_1[:3]) == ["lime", "blue", "red"] and pd.isna(found.label_1[3])
    assert np.allclose(found.score_1, [softmax(rows[0])[1], 0.7, 1 / 3, np.nan], equal_nan=True)
    assert np.isclose(ranked(scores="softmax").score_1[1], softmax(rows[1])[2])
    assert np.isclose(ranked(scores="sigmoid").score_3[0], expit(1))
    assert ranked(scores="raw").score_2[0] == 2
    for problem, best in {"multi_label_classification": expit(3), "regression": 3}.items():
        saved("config.json", {"id2label": dict(enumerate(NAMES)), "problem_type": problem})
        assert np.isclose(ranked(labels="config.json").score_1[0], best)
    assert np.isclose(ranked(labels="config.json", scores="softmax").score_1[0], found.score_1[0])
    with pytest.raises(ortkit.OptionError, match="2 labels, and the output 'y' has 3 classes"):
        ranked(labels=NAMES[:2])
