"""The byte-pair encoders, HfJsonTokenizer and BpeDecoder."""

import functools
import itertools
import json
import random
import re
from collections import Counter

import numpy as np
import pytest
from support import oracle, run_python
from support.oracle import Case

import ortkit
from ortkit.contrib.tokenizers import OPS
from tools import real_models

ALL_THREE = "int64 int64 int64"
END = "<|endoftext|>"
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
HIDDEN = [byte for byte in range(256) if byte not in VISIBLE]
LETTER = {byte: chr(byte) for byte in VISIBLE} | {b: chr(256 + i) for i, b in enumerate(HIDDEN)}
TEXTS = [
    *oracle.random_texts(1, 150),
    "It's 12345 o'clock, we'LL  see\n\n  unbelievablyxq ",
    "a\vb\fc \x1c d\x85e \x85 f\x1f\x1fg \v\f h ΟΔΟΣ ▁x▁",
    *(f"a{c}! {c}{c}b {c}.  {c}\n\n{c}1" for c in "\x85\v\f\x1c\u180e\u2029"),
    "etaoin" * 50,
    " " + "中文 eta" * 40,
    "",
    " ",
]

run = functools.partial(oracle.run, ops=OPS)


@functools.cache
def gpt2():
    return {
        "vocab": real_models.gpt2_vocab().read_bytes(),
        "merges": real_models.gpt2_merges().read_bytes(),
    }


def train(words, alphabet, steps=120):
    """A small vocabulary and merges: each step joins the commonest pair of pieces."""
    pieces, merges = list(alphabet), []
    spelled = [f" {'  '.join(word)} " for word in words]
    for _ in range(steps):
        pairs = Counter(p for word in spelled for p in itertools.pairwise(word[1:-1].split("  ")))
        left, right = pairs.most_common(1)[0][0]
        spelled = [word.replace(f" {left}  {right} ", f" {left}{right} ") for word in spelled]
        merges.append(f"{left} {right}")
        pieces.append(left + right)
    vocab = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    return {"vocab": json.dumps(vocab), "merges": "\n".join(["#version: 0.2", *merges])}


@functools.cache
def small(style):
    words = " ".join(TEXTS[:80]).split()
    if style == "llama":
        known = sorted(set("".join(words)) - set("中😺ع#"))
        alphabet = ["<unk>", "<s>", "</s>", *(f"<0x{b:02X}>" for b in range(256)), "▁", *known]
        return train([["▁", *word] for word in words if set(word) <= set(known)], alphabet)
    letters = list(LETTER.values())
    if style == "clip":
        spelled = [[LETTER[byte] for byte in word.lower().encode()] for word in words]
        endings = [letter + "</w>" for letter in letters]
        return train([[*word[:-1], word[-1] + "</w>"] for word in spelled], letters + endings)
    return train([[LETTER[byte] for byte in f" {word}".encode()] for word in words], letters)


def tiny(pieces, *merges):
    vocab = {piece: index for index, piece in enumerate(pieces.split())}
    return {"vocab": json.dumps(vocab), "merges": "\n".join(merges)}


def lists(outputs):
    return [output.tolist() for output in outputs]


def test_gpt2_gives_the_known_ids_and_pads_with_zero():
    ids, mask, offsets = run("GPT2Tokenizer", [["Hello world!", f"a{END}"]], ALL_THREE, **gpt2())
    assert ids.tolist() == [[15496, 995, 0], [64, 50256, 0]]
    assert mask.tolist() == [[1, 1, 1], [1, 1, 0]]
    assert offsets.tolist() == [[[0, 5], [6, 11], [11, 12]], [[0, 1], [1, 14], [0, 0]]]


def test_roberta_wraps_pads_and_loses_its_end_when_truncated():
    files = tiny("<s> <pad> </s> <unk> a b Ġ Ġb", "Ġ b")
    ids, mask, offsets = run(
        "RobertaTokenizer", [["a b b b", "a"]], ALL_THREE, padding_length=4, **files
    )
    assert lists([ids, mask]) == [[[0, 4, 7, 7], [0, 4, 2, 1]], [[1, 1, 1, 1], [1, 1, 1, 0]]]
    assert offsets[0].tolist() == [[0, 0], [0, 1], [2, 3], [4, 5]]
    assert lists(run("RobertaTokenizer", [["a"], [False]], "int64", **files)) == [[[4]]]


def test_clip_joins_lines_and_numbers_the_special_tokens_that_are_missing():
    files = tiny("a b a</w> b</w> ab</w>", "a b</w>")
    assert lists(run("CLIPTokenizer", [[" A\nB  a", ""]], "int64", **files)) == [
        [[6, 4, 2, 5], [6, 5, 5, 5]]
    ]


def test_a_word_that_is_whole_in_the_vocabulary_needs_no_merges():
    assert lists(run("GPT2Tokenizer", ["ba"], "int64", **tiny("a b ba aa", "a a"))) == [[2]]
    files = tiny("a b a</w> ba</w> aa", "a a")
    assert lists(run("CLIPTokenizer", ["ba"], "int64", **files)) == [[6, 3, 5]]


def test_spm_falls_back_to_bytes_and_pads_with_the_largest_id():
    files = tiny("<unk> <s> </s> <0xC3> <0xA9> ▁ a ▁a", "▁ a")
    assert lists(run("SpmTokenizer", [["a é", "a"]], "int64", **files)) == [
        [[1, 7, 5, 3, 4], [1, 7, *[2**32 - 1] * 3]]
    ]


def test_text_goes_on_after_nul():
    try:
        outputs = run("GPT2Tokenizer", ["aa\0a"], "int64", **tiny("a Ā aa", "a a"))
    except ortkit.UnsupportedError as error:
        assert "1.15" in str(error)  # noqa: PT017 (only old runtimes refuse)
    else:
        assert lists(outputs) == [[2, 1, 0]]


def test_any_shape_is_kept():
    files = tiny("a aa", "a a")
    assert run("GPT2Tokenizer", [[["a"], ["aaa"]]], ALL_THREE, **files)[2].shape == (2, 1, 2, 2)
    assert run("GPT2Tokenizer", [np.empty(0, object)], ALL_THREE, **files)[1].shape == (0, 0)


@pytest.mark.parametrize(("text", "message"), [("ab", "needs 'b'"), ("a\udcff", "not valid UTF-8")])
@pytest.mark.parametrize("op", ["GPT2Tokenizer", "SpmTokenizer"])
def test_text_that_cannot_be_encoded_is_refused(op, text, message):
    message = message.replace("'b'", "'(b|<0x62>)'")
    with pytest.raises(ortkit.InputError, match=message):
        run(op, [[text]], "int64", **tiny("a aa ▁", "a a"))


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        *[("vocab", text) for text in ("", "[]", '{"a": -1}', '{"a": "1"}', b"\xff")],
        pytest.param("vocab", "[" * 100_000, id="deep"),
        *[("merges", text) for text in ("", "a a\nb", b"\xff a")],
        *[("added_token", text) for text in ("a", "a=b", "=1")],
        *[("padding_length", length) for length in (0, -2, 2**40)],
    ],
)
def test_a_malformed_attribute_fails_the_load(attribute, value):
    built = oracle.model(
        "GPT2Tokenizer", "string", "int64", **tiny("a", "a a") | {attribute: value}
    )
    with pytest.raises(ortkit.OpError, match=f"'{attribute}' of GPT2Tokenizer"):
        oracle.session(built, OPS)


def with_markers(texts):
    rng = random.Random(2)
    markers = [END, "<s>", "</s>", "<pad>", "<unk>", "<|startoftext|>", "<x>", "<x>y", "<mask>"]
    return [text.replace(" ", rng.choice(markers) + rng.choice(["", " "]), 2) for text in texts]


def batches():
    texts = with_markers(TEXTS[:90])
    return [texts[start : start + 3] for start in range(0, len(texts), 3)]


def test_the_encoders_match_upstream():
    roberta = gpt2() | {"vocab": real_models.roberta_vocab().read_bytes()}
    cases = []
    for op, files in [
        ("GPT2Tokenizer", gpt2()),
        ("RobertaTokenizer", roberta),
        ("GPT2Tokenizer", small("gpt2") | {"model_name": "Llama"}),
        ("GPT2Tokenizer", small("gpt2") | {"padding_length": 9}),
        ("CLIPTokenizer", small("clip")),
        ("SpmTokenizer", small("llama")),
        ("SpmTokenizer", small("llama") | {"model_name": "Gemma"}),
    ]:
        if len(files["vocab"]) < 100_000:
            built = oracle.model(
                op, "string bool", "int64 int64", added_token="<x>=7000\n<x>y=7001", **files
            )
            feeds = itertools.product([*batches(), [" "], *zip(TEXTS[-12:])], [[True], [False]])
            cases += [Case(built, oracle.feed(*each)) for each in feeds]
        if "padding_length" not in files:
            # Upstream leaves the offsets of a blank text uninitialised.
            built = oracle.model(op, "string", ALL_THREE, **files)
            cases += [Case(built, oracle.feed([text])) for text in TEXTS if text.strip()]
    oracle.assert_matches_upstream(cases, ops=OPS)


def described(style, tokens, **parts):
    files = small(style)
    vocab = json.loads(files["vocab"])
    added = [
        {"id": vocab.get(token, 9000 + i), "content": token, "special": True, "rstrip": i == 2}
        for i, token in enumerate(tokens)
    ]
    model = {"type": "BPE", "vocab": vocab, "merges": files["merges"].split("\n")[1:]}
    return json.dumps({"model": model, "added_tokens": added, **parts})


def hf_model(description, outputs, **config):
    return oracle.model(
        "HfJsonTokenizer",
        "string",
        outputs,
        tokenizer_vocab=description,
        tokenizer_config=json.dumps(config),
    )


# Upstream reads any such Unigram piece as <0xNN>, so that an apostrophe gets the id of "▁27,".
MISTAKEN_FOR_A_BYTE = re.compile(rb"...[0-9A-Fa-f]{2}.")
T5 = {"tokenizer_class": "T5Tokenizer", "eos_token": "</s>", "pad_token": "<pad>"}


def test_hf_json_gives_t5s_known_ids_for_one_text():
    built = hf_model(real_models.t5_tokenizer().read_bytes(), "int64", **T5)
    with oracle.session(built, OPS) as session:
        assert session.run(oracle.feed(["Hello  world"]))["y0"].tolist() == [8774, 296, 1]
        assert session.run(oracle.feed(["it's"]))["y0"].tolist() == [34, 31, 7, 1]
        with pytest.raises(ortkit.InputError, match="must be one value"):
            session.run(oracle.feed(["a", "b"]))


def test_hf_json_matches_upstream():
    replace = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    strip = {"type": "Strip", "content": " "}
    pattern = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    split = {
        "type": "Sequence",
        "pretokenizers": [{"type": "Split", "pattern": {"Regex": pattern}}],
    }
    marks = ["<s>", "</s>", "<x>", "<pad>"]
    ends = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "pad_token": "<pad>"}
    clip = {"bos_token": "<|startoftext|>", "eos_token": END, "pad_token": END}
    starting = ends | {"add_bos_token": True}
    cases = []
    for name, description, config in [
        ("GPT2", real_models.gpt2_tokenizer().read_bytes(), {}),
        ("Qwen2", described("gpt2", marks, pre_tokenizer=split), ends),
        ("Whisper", described("gpt2", marks, post_processor={"single": marks}), ends),
        ("CLIP", described("clip", ["<|startoftext|>", END], post_processor={"ends": clip}), clip),
        ("Llama", described("llama", marks, decoder={"decoders": [replace, strip]}), starting),
        ("Gemma", described("llama", marks, decoder={"decoders": [replace]}), starting),
    ]:
        built = hf_model(description, "int64 int64", tokenizer_class=f"{name}Tokenizer", **config)
        cases += [Case(built, oracle.feed(batch)) for batch in batches()]
    t5 = json.loads(real_models.t5_tokenizer().read_bytes())
    for index, entry in enumerate(t5["model"]["vocab"]):
        if MISTAKEN_FOR_A_BYTE.fullmatch(entry[0].encode()):
            entry[0] = f"<unused {index}>"
    built = hf_model(json.dumps(t5), "int64", **T5)
    cases += [Case(built, oracle.feed([text])) for text in TEXTS + with_markers(TEXTS[:40])]
    oracle.assert_matches_upstream(cases, ops=OPS)


@pytest.mark.parametrize(
    ("description", "name", "message"),
    [
        ("{}", "NoSuchTokenizer", "'tokenizer_config'.*NoSuchTokenizer"),
        ("{}", "GPT2Tokenizer", "'tokenizer_vocab'.*lacks 'model'"),
        ('{"model": {"vocab": [["a", 0]], "unk_id": 5}}', "T5Tokenizer", "'tokenizer_vocab'"),
        (
            '{"model": {"vocab": {}, "merges": []}, "pre_tokenizer": {"pattern": {"Regex": "("}}}',
            "GPT2Tokenizer",
            "'tokenizer_vocab'",
        ),
    ],
)
def test_hf_json_refuses_malformed_files(description, name, message):
    with pytest.raises(ortkit.OpError, match=message):
        oracle.session(hf_model(description, "int64", tokenizer_class=name), OPS)


BYTE_DECODER = "\n".join(f"{ord(letter)}\t{byte}" for byte, letter in LETTER.items())
DECODERS = [
    {"id_vocab": "a\nĠb\nÃ©\n<s>\n中\nĊ\n", "byte_decoder": BYTE_DECODER},
    {"id_vocab": "a\n▁b\né\n<s>\n<0x41>\n▁▁c▁", "byte_decoder": "9601\t32"},
]


def test_the_decoder_keeps_rows_apart():
    ids = [[0, 1, 2], [3, 99, 0]]
    assert lists(run("BpeDecoder", [ids], "string", unk_token="?", **DECODERS[0])) == [
        ["a bé", "<s>?a"]
    ]
    assert lists(run("BpeDecoder", [[0, 1, 4]], "string", **DECODERS[1])) == [["a bA"]]
    assert lists(run("BpeDecoder", [np.zeros(0, np.int64)], "string", **DECODERS[1])) == [[""]]


@pytest.mark.parametrize("attribute", ["byte_decoder", "added_tokens", "all_special_ids"])
def test_the_decoder_refuses_a_malformed_table(attribute):
    with pytest.raises(ortkit.OpError, match=f"'{attribute}' of BpeDecoder"):
        run("BpeDecoder", [[0]], "string", **DECODERS[0] | {attribute: "x\ty"})


def test_the_decoder_matches_upstream():
    rng, cases = random.Random(3), []
    for files, skip, spaced in itertools.product(DECODERS, [0, 1], [0, 1]):
        flags = {"skip_special_tokens": skip, "whitespace_token": spaced}
        tokens = {"added_tokens": "7\t<мой Ġ▁>\n8\t<e>", "all_special_ids": "3\n8\n9"}
        built = oracle.model("BpeDecoder", "int64", "string", **files, **flags, **tokens)
        rows = [rng.choices(range(-1, 11), k=rng.randint(1, 8)) for _ in range(60)]
        cases += [Case(built, oracle.feed(rng.choice([row, [row]]))) for row in rows]
    oracle.assert_matches_upstream(cases, ops=OPS)


THREADS_AND_FORKS = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
import ortkit
from ortkit.contrib.tokenizers import OPS

session = ortkit.Session(sys.argv[1], ops=OPS, threads=1)
encode = lambda text: session.run({"x0": [text]})["y0"].tolist()
texts = [f"text {n} é中 " * (1 + n * 400) for n in range(16)]
expected = list(map(encode, texts))
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(encode, texts)) == expected
if hasattr(os, "fork"):
    if not (child := os.fork()):
        os._exit(encode(texts[-1]) != expected[-1])
    assert os.waitpid(child, 0)[1] == 0
"""


def test_threads_and_forks_get_the_same_ids(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(oracle.model("GPT2Tokenizer", "string", "int64", **small("gpt2")))
    run_python(THREADS_AND_FORKS, path, timeout=60)
