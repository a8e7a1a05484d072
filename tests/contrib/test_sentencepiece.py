"""SentencepieceTokenizer and SentencepieceDecoder."""

import base64
import functools
import io
import itertools
import random

import numpy as np
import pytest
from support import oracle
from support.oracle import Case

import ortkit
from ortkit.contrib.tokenizers import OPS
from tools import real_models

INPUTS = "string int64 float32 bool bool bool bool"
TEXTS = oracle.random_texts(4, 144)


@functools.cache
def t5():
    return real_models.t5_sentencepiece().read_bytes()


@functools.cache
def trained():
    """Unlike T5's, it is byte-pair, has a start token and falls back to bytes."""
    from sentencepiece import SentencePieceTrainer

    file = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:60]),
        model_writer=file,
        model_type="bpe",
        vocab_size=500,
        byte_fallback=True,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
    )
    return file.getvalue()


def encode(texts, *flags, model=None):
    inputs = [texts, [0], [0.0], *([flag] for flag in flags)]
    outputs = oracle.run(
        "SentencepieceTokenizer", inputs, "int32 int64 int32", ops=OPS, model=model or t5()
    )
    return [output.tolist() for output in outputs]


def decode(*inputs):
    return oracle.run("SentencepieceDecoder", inputs, "string", ops=OPS, model=t5())[0].tolist()


def test_rows_are_joined_and_a_missing_start_token_is_minus_one():
    assert encode(["Hello world", ""], True, True, False) == [
        [-1, 8774, 296, 1, -1, 1],
        [0, 4, 6],
        [0, 0, 5, 11, 0, 0],
    ]


def test_fairseq_shifts_ids_unless_reversed():
    assert encode(["Hello world"], False, True, False, True)[0] == [8775, 297, 0]
    assert encode(["Hello world"], False, True, True, True)[0] == [1, 296, 8774]


def test_text_goes_on_after_nul():
    try:
        ids = encode(["Hello\0 world"], False, False, False)[0]
    except ortkit.UnsupportedError as error:
        assert "1.15" in str(error)  # noqa: PT017 (only old runtimes refuse)
    else:
        assert ids[-1] == 296


def test_the_decoder_undoes_the_encoder():
    assert decode([8774, 296, 1]) == decode([[8775, 297, 0]], [True]) == ["Hello world"]
    assert decode(np.zeros(0, np.int64)) == [""]


@pytest.mark.parametrize(
    ("ids", "message"),
    [([32000], "id 32000"), ([-1], "id -1"), ([2**32], "id"), ([[5], [6]], "shape")],
)
def test_the_decoder_refuses_bad_ids(ids, message):
    with pytest.raises(ortkit.InputError, match=message):
        decode(ids)


@pytest.mark.parametrize("model", [b"", b"not a model", b"AAAA", b"\n\x05\n\x03abc"])
def test_a_malformed_model_fails_the_load(model):
    for op, inputs, outputs in [
        ("SentencepieceTokenizer", INPUTS, "int32 int64"),
        ("SentencepieceDecoder", "int64", "string"),
    ]:
        with pytest.raises(ortkit.OpError, match=f"'model' of {op}"):
            oracle.session(oracle.model(op, inputs, outputs, model=model), OPS)


def test_both_match_upstream():
    rng, cases = random.Random(5), []
    flags = itertools.cycle(itertools.product([[False], [True]], repeat=4))
    for model, outputs in itertools.product(
        [t5(), base64.b64encode(trained())], ["int32 int64", "int32 int64 int32"]
    ):
        built = oracle.model("SentencepieceTokenizer", INPUTS, outputs, model=model)
        cases += [
            Case(built, oracle.feed(TEXTS[start : start + 3], [0], [0.0], *next(flags)))
            for start in range(0, len(TEXTS), 3)
        ]
    for model in (t5(), trained()):
        built = oracle.model("SentencepieceDecoder", "int64 bool", "string", model=model)
        for _ in range(100):
            fairseq = rng.random() < 0.5
            ids = rng.choices([*range(6), *rng.sample(range(520), 12)], k=rng.randint(1, 9))
            ids = [each for each in ids if each != 3 + fairseq]  # NUL, where upstream stops
            cases.append(Case(built, oracle.feed([*ids, 9], [fairseq])))
    oracle.assert_matches_upstream(cases, ops=OPS)
