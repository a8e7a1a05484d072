import random

import numpy as np
import pytest
from support import oracle

import ortkit
from ortkit.contrib.text import OPS

RE2, ECMA = "StringRegexReplace", "StringECMARegexReplace"
RE2_SPLIT, ECMA_SPLIT = "StringRegexSplitWithOffsets", "StringECMARegexSplitWithOffsets"
SPLIT = "string int64 int64 int64"


@pytest.mark.parametrize(
    ("op", "text", "pattern", "rewrite", "expected"),
    [
        (RE2, "abc", "b*", "-", "-a-c-"),
        (RE2, "é中", "x*", "-", "-é-中-"),
        (RE2, "ab", "(a)", r"\0\1\\", "aa\\b"),
        (RE2, "ab", "a", r"x\ny", "xb"),
        (RE2, "ab", "a", r"\1", "ab"),
        (RE2, "ab", "(", "x", "ab"),
        (RE2, "a \v\tb", r"\s+", r"\\", "a\\\v\\b"),
        (RE2, "é\udcff\0", r"\W", "-", "-\udcff-"),
        (RE2, "a" * 5000, "(a+)+b", "-", "a" * 5000),
        (ECMA, "abc", "b*", "-", "-a--c-"),
        (ECMA, "é\r\n", ".", "-", "--\r\n"),
        (ECMA, "a\n", "a$", "-", "a\n"),
        (ECMA, "abc", "(b)", "[$&$0$1$01$12$$$`$'$x]", "a[bbbb$ac$x]c"),
        (ECMA, "a1b", r"[[:alpha:]](?=\d)", "\\", "\\1b"),
        (ECMA, "aaa", "a++a", "-", "-"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_replace(op, text, pattern, rewrite, expected):
    assert oracle.run(op, [[text], pattern, rewrite], "string", ops=OPS)[0].tolist() == [expected]


@pytest.mark.parametrize(
    ("op", "pattern", "keep", "expected"),
    [
        (RE2_SPLIT, "(,) ", ",", [["é", ",", "b", "c"], [0, 2, 4, 0], [2, 3, 5, 1], [0, 3, 4]]),
        (RE2_SPLIT, ",", "", [["é, b", "c"], [0, 0], [5, 1], [0, 1, 2]]),
        (RE2_SPLIT, "( *)", "", [["é,", "b", "c"], [0, 4, 0], [3, 5, 1], [0, 2, 3]]),
        (RE2_SPLIT, "b|( )", "", [["é,", "b", "c"], [0, 4, 0], [3, 5, 1], [0, 2, 3]]),
        (ECMA_SPLIT, "[, ]", ",", [["é", ",", "b", "c"], [0, 2, 4, 0], [2, 3, 5, 1], [0, 3, 4]]),
    ],
)
def test_split(op, pattern, keep, expected):
    results = oracle.run(op, [["é, b", "c"], pattern, keep], SPLIT, ops=OPS)
    assert [each.tolist() for each in results] == expected


@pytest.mark.parametrize("op", [RE2, ECMA, RE2_SPLIT, ECMA_SPLIT])
def test_an_empty_pattern_is_refused(op):
    with pytest.raises(ortkit.InputError, match="must not be empty"):
        oracle.run(op, [["a"], "", ""], SPLIT if "Split" in op else "string", ops=OPS)


@pytest.mark.parametrize("pattern", ["(", ")", "[a", "*", "(?<=a)b", "(?i)a", "a{", r"\1", "[b-a]"])
def test_an_invalid_ecma_pattern_is_refused(pattern):
    with pytest.raises(ortkit.InputError, match="not an ECMAScript pattern"):
        oracle.run(ECMA, [["a"], pattern, ""], "string", ops=OPS)


COMMON = [
    *[r"\s+", r"\d", r"[a-e]+", "[[:punct:]]", r"[\w.]+", r"(\w)(\d)?", "^e", r"\w$", r"\b\w"],
    *["(a|e)+?t", "e{2,}|T", r"[^\x00-\x7f]+", r"\W+", r"[^a-z ]+", "中|é", r"\.", "(", "[+-]"],
]
ONLY_RE2 = [".", "e*", r"\b", "^", "$", r"\pL+", "(?i)É", r"\S", "[^e]", "[]a]", "[^]a]+", "|e"]
ONLY_ECMA = [
    *[r"\w(?=\s)", r"e(?!t)", r"(\w)\1", "[]a", "[^]+", ".+", r"\A|\Z", r"\u0065", r"\cJ", "e{1}+"],
    *[
        "[[:upper:]]",
        r"[\b\]-]",
        "(?<=a)",
        "]|}",
        r"[\d-]",
        "(?:e|t)+",
        r"[^\W\d]",
        "a{,2}",
        r"\B\d",
    ],
]


def test_random_text_matches_upstream():
    rng, cases = random.Random(9), []
    texts = [*oracle.random_texts(9, 60), "AZ J\n\v"]
    plain = [text.encode("ascii", "ignore").decode() for text in texts]

    def add(op, inputs, outputs, **attributes):
        cases.append(oracle.case(op, [inputs[0], [inputs[1]], [inputs[2]]], outputs, **attributes))

    for pattern in COMMON + ONLY_RE2:
        for rewrite in ["", "é", r"<\0>", r"\2\1\\", r"a\qb", "a\\"]:
            add(RE2, [texts, pattern, rewrite], "string", global_replace=rng.randint(0, 1))
    for pattern in COMMON:
        for grouped in (pattern, f"({pattern})", rf"\w({pattern})\w?")[pattern[0] == "(" :]:
            add(RE2_SPLIT, [texts, grouped, rng.choice(["", ".", r"\s+"])], SPLIT)
    empty = [(plain, each) for each in ("e*", r"\b", "^", "$", "e??")]  # these cut characters
    for given, pattern in [(texts, each) for each in COMMON + ONLY_ECMA] + empty:
        for rewrite in ["é\\", "<$&$2$1$$$>", "$`|$'", "$01$10"]:
            flags = {"global_replace": rng.randint(0, 1), "ignore_case": rng.randint(0, 1)}
            add(ECMA, [given, pattern, rewrite], "string", **flags)
        for keep in ["", "[a-z]*"]:
            add(ECMA_SPLIT, [given, pattern, keep], SPLIT, ignore_case=rng.randint(0, 1))
    oracle.assert_matches_upstream(cases, ops=OPS)


@pytest.mark.parametrize("tail", ["", "\udcff"])
@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [
        ("b*", "-"),
        (r"(\w+)([.,])", r"\2\\\1\0"),
        (r"^a|\bc", ""),
        (r"\C", "x\\0"),
        (r"(x)?\W", r"[\1]"),
    ],
)
def test_long_text_takes_another_route_to_the_same_result(monkeypatch, pattern, rewrite, tail):
    from ortkit.contrib.text import _regex

    def replaced():
        inputs = (
            np.array([each], object) for each in ("abc, é中 cb.\n" * 100 + tail, pattern, rewrite)
        )
        return _regex.StringRegexReplace()(*inputs).tolist()

    at_once = replaced()
    monkeypatch.setattr(_regex, "_LONG", 10**9)
    assert at_once == replaced()
