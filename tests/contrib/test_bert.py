"""The BERT group of tokenizers."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import oracle
from support.oracle import Case, feed, random_texts

import ortkit
from ortkit.contrib import tokenizers
from ortkit.contrib.tokenizers import bert

PIECES = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *("hello", "world", "un", "##able", "##s"),  # from 5
    *("caf", "cafe", ",", "!", "中", "(", "-"),  # from 10
]
VOCAB = "\n".join(PIECES)
NONE = np.zeros(0, np.int64)


def run(op, inputs, outputs, **attributes):
    results = oracle.run(op, inputs, outputs, ops=tokenizers.OPS, **attributes)
    return [each.tolist() for each in results]


def encode(*texts, op="BertTokenizer", outputs=3, vocab_file=VOCAB, **attributes):
    return run(op, [texts], "int64 " * outputs, vocab_file=vocab_file, **attributes)


def decode(ids, spans=NONE, vocab_file=VOCAB, **attributes):
    inputs = [np.int64(ids), spans]
    return run("BertTokenizerDecoder", inputs, "string", vocab_file=vocab_file, **attributes)[0]


def wordpiece(texts, rows=NONE, vocab=None, **attributes):
    vocab = json.dumps(dict(zip(PIECES, itertools.count()))) if vocab is None else vocab
    attributes |= {"vocab": vocab, "suffix_indicator": "##", "unknown_token": "?"}
    return run("WordpieceTokenizer", [texts, rows], "string int64 int64 int64", **attributes)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({}, ["café,", "Šk", "中", "ab"]),
        ({"do_lower_case": 0, "strip_accents": 1}, ["CAFE,", "ŠK", "中", "ab"]),
        ({"tokenize_punctuation": 1, "tokenize_chinese_chars": 0}, ["café", ",", "Šk中ab"]),
        ({"remove_control_chars": 0}, ["café,", "Šk", "中", "a\0\u200bb"]),
    ],
)
def test_basic(attributes, words):
    assert run("BasicTokenizer", [["CAFÉ,\u00a0ŠK中a\0\u200bb"]], "string", **attributes) == [words]


@pytest.mark.parametrize(
    ("text", "attributes", "ids"),
    [
        ("Hello, unables world!", {}, [5, 12, 7, 8, 9, 6, 13]),
        ("", {}, []),
        ("Café hello😺", {}, [10, 1, 5, 1]),
        ("Café", {"strip_accents": 1}, [11]),
        ("[MASK]", {}, [1, 1, 1]),
        ("hel\0lo world", {}, [5, 6]),
        ("un" + "s" * 98, {}, [7] + [9] * 98),
        ("un" + "s" * 99, {}, [1]),
        ("hello unables", {"max_length": 5}, [5, 7, 8]),
        ("hello unables", {"max_length": 2}, [5, 7, 8, 9]),
        ("hello  world Hello world", {"do_basic_tokenize": 0}, [5, 1, 1, 6]),
        ("hello world", {"vocab_file": "\ufeff" + VOCAB.replace("\n", "\r\n\n")}, [5, 6]),
    ],
)
def test_one_text(text, attributes, ids):
    size = len(ids) + 2
    assert encode(text, **attributes) == [[2, *ids, 3], [0] * size, [1] * size]


def test_a_pair_is_never_truncated():
    ids, types, mask = [2, 5, 6, 3, 7, 8, 3], [0, 0, 0, 0, 1, 1, 1], [1] * 7
    offsets = [[0, 0], [0, 5], [6, 11], [0, 0], [0, 2], [2, 6], [0, 0]]
    pair = "hello world", "unable"
    assert encode(*pair, outputs=4, max_length=4) == [ids, types, mask, offsets]
    assert encode(*pair, outputs=4, op="HfBertTokenizer") == [[ids], [mask], [types], offsets]
    assert encode(*pair, outputs=2, op="HfBertTokenizer") == [[ids], [mask]]


def test_offsets():
    text, spans = "Hello, 中 xyz", [[0, 0], [0, 5], [6, 7], [8, 11], [12, 13], [0, 0]]
    assert encode(text, outputs=4)[3] == spans
    assert encode(text, outputs=4, max_length=4)[3] == [*spans[:3], [0, 0]]


@pytest.mark.parametrize("kept", ["x", "xx", "x-x", "xxx-", "x--x"])
def test_a_node_with_some_of_the_outputs(kept):
    outputs = ["int64" if each == "x" else None for each in kept]
    expected = [[2, 5, 3], [0, 0, 0], [1, 1, 1], [[0, 0], [0, 5], [0, 0]]]
    results = run("BertTokenizer", [["hello"]], outputs, vocab_file=VOCAB)
    assert results == list(itertools.compress(expected, outputs))


def test_the_second_domain():
    assert encode("hello", domain="com.microsoft.extensions")[0] == [2, 5, 3]


def test_decoding():
    ids = [8, 2, 5, 12, 15, 7, 8, 16, 6, 99, 4, 3, 0]
    assert decode(ids) == ["[CLS] hello, (unable-world [UNK] [MASK] [SEP] [PAD]"]
    assert decode([ids], skip_special_tokens=1) == ["hello, (unable-world [UNK] [PAD]"]
    assert decode(ids[2:9], clean_up_tokenization_spaces=0) == ["hello , ( unable - world"]
    assert decode(ids, [[2, 4], [6, 9], [1, 1]], use_indices=1) == ["hello,", "-world", ""]
    assert decode(ids, use_indices=1) == []


def test_wordpiece():
    texts, pieces = ["unable  Hello", "", "worldx"], ["un", "##able", "?", "world", "?"]
    assert wordpiece(texts) == [pieces, [0, 3, 3, 5], [0, 3, 3], [3, 3, 5]]
    assert wordpiece(texts, [0, 0, 2, 3]) == [pieces, [0, 0, 3, 5], [0, 0, 3], [0, 3, 5]]
    assert wordpiece(["hello unable"], max_input_chars_per_word=5)[0] == ["hello", "?"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: encode("a", "b", "c"), "not a batch; got 3"),
        (lambda: encode("a", op="HfBertTokenizer"), "a pair of strings; got 1"),
        (lambda: run("BasicTokenizer", [["a", "b"]], "string"), "one value"),
        (lambda: decode([[5], [6]]), r"\[n\] or \[1, n\]"),
        (lambda: decode([5], [0, 1], use_indices=1), r"\[m, 2\]"),
        (lambda: decode([5], [[0, 2]], use_indices=1), "within the 1 ids"),
        (lambda: decode([5], [[-1, 1]], use_indices=1), "within the 1 ids"),
        (lambda: wordpiece(["a"], [0, 2]), "end at the number"),
        (lambda: wordpiece(["a"], [0, -1, 1]), "never decrease"),
    ],
)
def test_bad_inputs(call, message):
    with pytest.raises(ortkit.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: encode("a", vocab_file="vocab.txt"), "'vocab_file' of BertTokenizer"),
        (lambda: encode("a", op="HfBertTokenizer", pad_token="<p>"), "HfBertTokenizer.*'<p>'"),
        (lambda: decode([1], vocab_file="\n"), "'vocab_file' of BertTokenizerDecoder"),
        *(
            (lambda vocab=vocab: wordpiece(["a"], vocab=vocab), "'vocab' of WordpieceTokenizer")
            for vocab in ("{", "[]", '{"a": "b"}', "[" * 100_000)
        ),
    ],
)
def test_malformed_vocabularies(call, message):
    with pytest.raises(ortkit.OpError, match=message):
        call()


@pytest.fixture(scope="module")
def pieces():
    """Parts of random words: enough to cut most words, too few for all."""
    rng = random.Random(0)
    words = " ".join(random_texts(0, 300)).split()
    parts = [word[: rng.randint(1, 3)] for word in words] + list("".join(oracle.SCRIPTS)[::2])
    parts += ["##" + part for part in rng.sample(parts, len(parts) // 2)]
    return [*PIECES, "#", " a", *(part for part in parts if part != "##")]


def test_threads_share_a_bounded_cache(pieces, monkeypatch):
    built = oracle.model("BertTokenizer", "string", "int64", vocab_file="\n".join(pieces))
    texts = random_texts(1, 400)
    with oracle.session(built, tokenizers.OPS) as session:
        expected = [session.run(feed([text]))["y0"].tolist() for text in texts]
    monkeypatch.setattr(bert, "_MOST_CACHED_WORDS", 8)
    with oracle.session(built, tokenizers.OPS) as session, ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda text: session.run(feed([text]))["y0"].tolist(), texts)
        assert list(results) == expected
    cache = bert._WordIds({}, "##", b"?")
    assert {cache[word] for word in [*map(str, range(99)), "x" * 101]} == {b"?"}
    assert len(cache) <= 8 and "x" * 101 not in cache


def flags(*names):
    for values in itertools.product([0, 1], repeat=len(names)):
        yield dict(zip(names, values, strict=True))


SPLITTING = "do_lower_case", "tokenize_chinese_chars", "strip_accents"


def test_basic_matches_upstream():
    points = [*range(1, 0x3500), *range(0x9FF0, 0xA010), *range(0xF8F0, 0xFB10)]
    texts = [*random_texts(2, 40), "a".join(map(chr, points))]
    cases = []
    for attributes in flags(*SPLITTING, "tokenize_punctuation", "remove_control_chars"):
        built = oracle.model("BasicTokenizer", "string", "string", **attributes)
        cases += [Case(built, feed([text])) for text in texts]
    oracle.assert_matches_upstream(cases, ops=tokenizers.OPS)


def test_encoders_match_upstream(pieces):
    texts, cases = [*random_texts(3, 100), "# ## a#b"], []
    singles, pairs = [[text] for text in texts], list(itertools.pairwise(texts))

    def add(op, outputs, inputs, **attributes):
        vocab = "\n".join(pieces)
        built = oracle.model(op, "string", "int64 " * outputs, vocab_file=vocab, **attributes)
        cases.extend(Case(built, feed(each)) for each in inputs)

    for attributes in flags(*SPLITTING):
        add("BertTokenizer", 4, singles, **attributes)
    for attributes in (
        *({"max_length": length} for length in (0, 2, 3, 9)),
        {"do_basic_tokenize": 0},
        {"suffix_indicator": "#", "unk_token": "un", "cls_token": "!"},
        {"suffix_indicator": ""},
    ):
        add("BertTokenizer", 3, singles + pairs, **attributes)
        add("HfBertTokenizer", 3, pairs, **attributes)
    oracle.assert_matches_upstream(cases, ops=tokenizers.OPS)


def test_the_decoder_matches_upstream(pieces):
    rng, cases = random.Random(4), []
    names = "use_indices", "skip_special_tokens", "clean_up_tokenization_spaces"
    vocabularies = pieces, PIECES[::-1], PIECES[5:], [piece + "\r" for piece in PIECES]
    for lines, attributes in itertools.product(vocabularies, flags(*names)):
        attributes = {**attributes, "vocab_file": "\n".join(lines)}
        built = oracle.model("BertTokenizerDecoder", "int64 int64", "string", **attributes)
        for _ in range(40):
            ids = [rng.randrange(-2, rng.choice([9, len(lines) + 2])) for _ in range(20)]
            spans = np.sort(np.reshape(rng.choices(range(21), k=6), (3, 2)))
            cases.append(Case(built, feed(ids, spans)))
    oracle.assert_matches_upstream(cases, ops=tokenizers.OPS)


def test_wordpiece_matches_upstream(pieces):
    built = oracle.model(
        "WordpieceTokenizer",
        "string int64",
        "string int64 int64 int64",
        vocab=json.dumps(dict(zip(pieces, itertools.count()))),
        suffix_indicator="##",
        unknown_token="<unk>",
        max_input_chars_per_word=9,
    )
    cases = [
        Case(built, feed(random_texts(seed, 5), rows))
        for seed in range(50)
        for rows in (NONE, [0, 5], [0, 1, 4, 5])
    ]
    oracle.assert_matches_upstream(cases, ops=tokenizers.OPS)
