"""The trie tokenizers and the sentence breaker."""

import random
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import need, oracle, run_python
from support.oracle import Case, feed, random_texts

import ortkit
from ortkit.contrib import tokenizers

VOCAB = r"""1 'a' 1
2 'ab' 2
3 'abcd' 4
4 'c' 1
5 ' ' 1
6 b'\xc3' 1
7 b'\xa9' 1
8 '\xe8' 2
9 "'\n\\" 3
10 '中\u200b\U0001f63a' 10
11 '\0' 1
"""


def run(op, value, output, **attributes):
    return oracle.run(op, [value], output, ops=tokenizers.OPS, **attributes)[0].tolist()


def test_the_longest_match_and_back():
    texts = ["abc abcd", "éè", "'\n\\中\u200b😺\0a", ""]
    ids = [[2, 4, 5, 3], [6, 7, 8, 0], [9, 10, 11, 1], [0, 0, 0, 0]]
    for vocab in (VOCAB, "\ufeff" + VOCAB.replace("\n", "\r\n\r\n")):
        assert run("TrieTokenizer", texts, "int64", vocab=vocab) == ids
        assert run("TrieDetokenizer", ids, "string", vocab=vocab) == texts


def test_shapes_and_unknown_ids():
    assert run("TrieTokenizer", [["a"], ["ca"]], "int64", vocab=VOCAB) == [[[1, 0]], [[4, 1]]]
    assert run("TrieTokenizer", "ca", "int64", vocab=VOCAB) == [4, 1]
    assert run("TrieDetokenizer", [[[1, 99]], [[-1, 4]]], "string", vocab=VOCAB) == [["a"], ["c"]]
    assert run("TrieDetokenizer", [4, 1], "string", vocab=VOCAB) == ["ca"]


def test_bad_inputs():
    with pytest.raises(ortkit.InputError, match="byte 0x7a at offset 2"):
        run("TrieTokenizer", ["abz"], "int64", vocab=VOCAB)
    with pytest.raises(ortkit.InputError, match=r"row \[1\] is not UTF-8"):
        run("TrieDetokenizer", [[1], [6]], "string", vocab=VOCAB)


@pytest.mark.parametrize(
    "line",
    [
        "0 'a' 1",
        "1 'a' 2",
        "1 'a'",
        "x 'a' 1",
        "1 chr(97) 1",
        "1 'a'+'b' 5",
        r"1 'a\' 2",
        r"1 '\xg' 1",
        r"1 '\ud800' 3",
        r"1 '\Uffffffff' 4",
        r"1 b'\777' 1",
    ],
)
def test_a_malformed_vocabulary_fails_the_load(line):
    for op, types in (
        ("TrieTokenizer", ["string", "int64"]),
        ("TrieDetokenizer", ["int64", "string"]),
    ):
        with pytest.raises(ortkit.OpError, match=f"'vocab' of {op} .* line 12"):
            oracle.session(oracle.model(op, *types, vocab=VOCAB + line), tokenizers.OPS)


def test_the_tries_match_upstream():
    rng = random.Random(0)
    tokens = [chr(byte) if byte < 128 else bytes([byte]) for byte in range(256)]
    for text in random_texts(0, 600):
        tokens += filter(None, [text[: rng.randint(1, 4)], text.encode()[: rng.randint(1, 6)]])
    # Upstream reads on past the two digits of a \x escape, and then refuses the line.
    tokens = [token for token in tokens if not re.search(r"\\x[0-9a-fA-F]{3}", repr(token))]
    data = [token.encode() if isinstance(token, str) else token for token in tokens]
    vocab = "\n".join(f"{i + 1} {token!r} {len(data[i])}" for i, token in enumerate(tokens))
    encoder = oracle.model("TrieTokenizer", "string", "int64", vocab=vocab)
    decoder = oracle.model("TrieDetokenizer", "int64", "string", vocab=vocab)
    cases = []
    with oracle.session(encoder, tokenizers.OPS) as session:
        for seed in range(100):
            texts = feed([text + "." for text in random_texts(seed, 3)])
            cases += [Case(encoder, texts), Case(decoder, feed(session.run(texts)["y0"]))]
            cases.append(Case(decoder, feed([[100, *rng.choices(range(2, 2000), k=3)]])))
    oracle.assert_matches_upstream(cases, ops=tokenizers.OPS)


@pytest.fixture(scope="module")
def automaton():
    """BlingFire's own sentence model, which is shipped only inside its library."""
    library = Path(need("blingfire").blingfire._name).read_bytes()
    sections = 20, 116, 335860, 336032
    start = library.index(struct.pack("<5i", len(sections), *sections))
    return library[start : start + sections[-1] + 12]


def breaker(model):
    return oracle.model("BlingFireSentenceBreaker", "string", "string", model=model, max_sentence=1)


def test_sentences(automaton):
    expected = {
        "Dr. Lee left. Did he\nreturn? Yes!": ["Dr. Lee left.", "Did he return?", "Yes!"],
        "": [""],
        "Go\0on. Go home.": ["Go on.", "Go home."],
        "\ufeff": [""],
        "Go on. " * 20_000: ["Go on."] * 20_000,
        **{f"It is {n}. Go home.": [f"It is {n}.", "Go home."] for n in ("late", "ten", "dark")},
    }
    with oracle.session(breaker(automaton), tokenizers.OPS) as session:
        with ThreadPoolExecutor(3) as pool:
            results = pool.map(lambda text: session.run(feed([text]))["y0"].tolist(), expected)
            assert list(results) == list(expected.values())
        with pytest.raises(ortkit.InputError, match="one value"):
            session.run(feed(["a", "b"]))


def test_sentences_match_upstream(automaton):
    built = breaker(automaton)
    texts = [". The ".join(random_texts(seed, 4)) for seed in range(150)] + ["", " ", "\n \n"]
    cases = [Case(built, feed([text])) for text in texts]
    oracle.assert_matches_upstream(cases, ops=tokenizers.OPS)


def test_a_malformed_automaton_fails_the_load(automaton, tmp_path):
    flipped = automaton[:5000] + bytes([automaton[5000] ^ 1]) + automaton[5001:]
    wild = automaton[:116] + b"\x7f" * (len(automaton) - 116)  # BlingFire crashes on it
    for index, model in enumerate([b"", b"sbd.bin", automaton[:9999], flipped, wild]):
        (tmp_path / f"{index}.onnx").write_bytes(breaker(model))
    code = """
import pathlib, sys, ortkit, pytest
from ortkit.contrib import tokenizers
for index in range(5):
    with pytest.raises(ortkit.OpError, match="'model' of BlingFireSentenceBreaker"):
        ortkit.Session(pathlib.Path(sys.argv[1], f"{index}.onnx"), ops=tokenizers.OPS)
"""
    run_python(code, tmp_path)


@pytest.mark.posix
def test_a_forked_child_splits_beside_its_parent(automaton, tmp_path):
    (tmp_path / "model.onnx").write_bytes(breaker(automaton))
    code = """
import os, sys, ortkit
from ortkit.contrib import tokenizers
session = ortkit.Session(sys.argv[1], ops=tokenizers.OPS, threads=1)
child = os.fork()
sentences = ["I am the parent." if child else "I am the child.", "Go home."]
for _ in range(200):
    assert session.run({"x0": [" ".join(sentences)]})["y0"].tolist() == sentences
assert not child or os.waitpid(child, 0)[1] == 0
"""
    run_python(code, tmp_path / "model.onnx")
