"""Silero VAD scores a stream of frames exactly as it does in the official package."""

import numpy as np
import pytest

# Samples in a frame, and samples of the frame before that go in front of it.
FRAMING = {16000: (512, 64), 8000: (256, 32)}

VOWEL_FORMANTS = [(730, 1090, 2440), (270, 2290, 3010), (570, 840, 2410), (530, 1840, 2480)]


def syllable(formants, rate):
    """A quarter of a second of a vowel: harmonics of a falling pitch, shaped by resonances."""
    time = np.arange(rate // 4) / rate
    pitch = 140 - 120 * time
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    harmonics = np.arange(1, 28)[:, np.newaxis]
    gain = sum(1 / (1 + ((harmonics * pitch - formant) / 80) ** 2) for formant in formants)
    sound = (gain / harmonics * np.sin(harmonics * phase)).sum(axis=0) * np.hanning(time.size)
    return 0.5 * sound / np.abs(sound).max()


def frames(rate):
    """Half a second of faint noise, a second of vowels, and noise again."""
    size, context = FRAMING[rate]
    pause = np.zeros(rate // 2)
    audio = np.concatenate([pause, *(syllable(each, rate) for each in VOWEL_FORMANTS), pause])
    audio = (audio + np.random.default_rng(0).normal(0, 1e-3, audio.size)).astype(np.float32)
    return np.lib.stride_tricks.sliding_window_view(audio, size + context)[::size, np.newaxis]


def stream(step, rate):
    """Every frame's score and state. Each step is fed its own last state, as in real use."""
    state, results = np.zeros((2, 1, 128), np.float32), []
    for frame in frames(rate):
        score, state = step(frame, state)
        results.append((score, state))
    # Stacked only now, so that a later call overwriting an earlier result would show.
    return [np.stack(column) for column in zip(*results, strict=True)]


@pytest.mark.parametrize("through", ["run", "function"])
@pytest.mark.parametrize("rate", FRAMING)
def test_bit_for_bit(rate, through, real_model, both_sessions, same_bits):
    ours, official = both_sessions(real_model("silero_vad"))
    function = ours.function(inputs=["input", "state", "sr"], outputs=["output", "stateN"])
    sr = np.array(rate, np.int64)  # the official package refuses a plain int
    steps = {
        "official": lambda x, state: official.run(None, {"input": x, "state": state, "sr": sr}),
        "run": lambda x, state: ours.run({"input": x, "state": state, "sr": rate}).values(),
        "function": lambda x, state: function(x, state, sr),
    }
    scores, states = stream(steps[through], rate)
    expected_scores, expected_states = stream(steps["official"], rate)
    same_bits(scores, expected_scores)
    same_bits(states, expected_states)
    assert scores[:14].max() < 0.2, "noise is not speech"
    assert scores[16:46].min() > 0.5, "the vowels are"


@pytest.mark.parametrize("rate", FRAMING)
def test_stateful_equals_state_passed_by_hand(rate, real_model, both_sessions, same_bits):
    ours, _ = both_sessions(real_model("silero_vad"))
    by_hand = stream(lambda x, h: ours.run({"input": x, "state": h, "sr": rate}).values(), rate)
    vad = ours.stateful({"state": "stateN"}, {"state": np.zeros((2, 1, 128), np.float32)})
    for _ in range(2):
        scores = [vad.run({"input": frame, "sr": rate})["output"] for frame in frames(rate)]
        same_bits(np.stack(scores), by_hand[0])
        same_bits(vad.state["state"], by_hand[1][-1])
        vad.reset()
