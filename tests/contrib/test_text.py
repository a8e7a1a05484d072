import random

import numpy as np
import pytest
from support import oracle

import ortkit
from ortkit.contrib.text import OPS, StdHashBucketFast

S, N = "string", "int64"
MAP = "a\t1 2\n\nb\t3 4\na\t5 6\n"
HASHED = [["onnx", "12345678"], [1000003]]
SPLIT = [N, S, N]


def stated(op, inputs, *expected, **attributes):
    return pytest.param(op, inputs, list(map(oracle.tensor, expected)), attributes, id=op)


@pytest.mark.parametrize(
    ("op", "inputs", "expected", "attributes"),
    [
        stated("StringUpper", [["aéß", "a\0b\udcff"]], ["Aéß", "A\0B\udcff"]),
        stated("StringLower", ["AÉЯΚΑŠ"], "aéяκΑŠ"),
        stated("StringStrip", [[" a\v", " \t", "\xa0"]], ["a", " \t", "\xa0"]),
        stated("StringLength", [[["é😺", ""]]], [[2, 0]]),
        stated("StringConcat", ["a", "b"], "ab"),
        stated("StringEqual", ["a", "a"], True),
        stated("StringEqual", [["a", "b"], [["a", "b"]] * 2], [[True, False], [False, True]]),
        stated("StringJoin", [[["a", "b"], ["c", "d"]], "-", 0], ["a-c", "b-d"]),
        stated("StringJoin", [np.empty((2, 0), object), "-", 0], [""]),
        stated("StringSplit", [["", "a,"], ",", False], [[1, 0], [1, 1]], ["a", ""], [2, 2]),
        stated("StringSplit", [["é中"], "", False], [[0, 0], [0, 1]], ["é", "中"], [1, 2]),
        stated("StringSplit", [["àéb"], "é", True], [[0, 0], [0, 1]], ["à", "b"], [1, 2]),
        stated("MaskedFill", [["a", "b"], [False, True]], ["b"]),
        stated("StringMapping", [["a", "z"]], ["5 6", "z"], map=MAP),
        stated("StringToVector", [["a", "z"]], [[5, 6], [-1, 0]], map=MAP, unk="-1 0"),
        stated("VectorToString", [[[3, 4], [9, 9]]], ["b", "?"], map=MAP, unk="?"),
        stated("VectorToString", [7], "a", map="a\t7"),
        stated("RaggedTensorToSparse", [[0, 2, 2, 3]], [[0, 0], [0, 1], [2, 0]], [3, 2]),
        stated("RaggedTensorToDense", [0, [1, 2, 3], 9, [0, 2, 3]], [[1, 2], [3, 9]]),
        stated("StringRaggedTensorToDense", [0, ["a"], "x", [0, 0, 1]], [[""], ["a"]]),
        stated("StringRaggedTensorToDense", [0, ["a"], [0, 0, 1], "x"], [[""], ["a"]]),
        stated("StringToHashBucket", HASHED, [213703, 173478]),
        stated("StringToHashBucketFast", HASHED, [462594, 470335]),
    ],
)
def test_stated_values(op, inputs, expected, attributes):
    results = oracle.run(op, inputs, [each.dtype for each in expected], ops=OPS, **attributes)
    assert [each.tolist() for each in results] == [each.tolist() for each in expected]


def test_the_other_fast_hash_wins_when_passed():
    (result,) = oracle.run("StringToHashBucketFast", HASHED, N, ops=[OPS, StdHashBucketFast])
    assert result.tolist() == [69114, 814388]


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "message"),
    [
        ("StringToHashBucket", ["a", 0], N, "1 or more"),
        ("StringToHashBucketFast", ["a", 0], N, "1 or more"),
        ("StringConcat", [["a"], "b"], S, "must be equal"),
        ("StringEqual", [[["a"], ["b"]], [["a", "b"]]], "bool", "broadcast"),
        ("StringJoin", [["a"], "", -1], S, "axis"),
        ("StringSplit", [["a"], ["a", "b"], True], SPLIT, "one value"),
        ("MaskedFill", [["a"], [True, True]], S, "one length"),
        ("RaggedTensorToSparse", [[1, 2]], [N, N], "start at 0"),
        ("RaggedTensorToSparse", [[0, 2, 1]], [N, N], "never decrease"),
        ("RaggedTensorToDense", [0, [1], 0, [0, 2]], N, "reach 2"),
        ("StringRaggedTensorToDense", [0, ["a"], [0, 1], [0, 1]], S, "one a string"),
    ],
)
def test_bad_input_is_named(op, inputs, outputs, message):
    with pytest.raises(ortkit.InputError, match=message):
        oracle.run(op, inputs, outputs, ops=OPS)


@pytest.mark.parametrize(
    ("op", "types", "attribute", "attributes"),
    [
        ("StringMapping", (S, S), "map", {"map": "a\tb\tc"}),
        ("StringToVector", (S, N), "map", {"map": "a\t1+1", "unk": "0"}),
        ("StringToVector", (S, N), "map", {"map": f"a\t{2**63}", "unk": "0"}),
        ("StringToVector", (S, N), "unk", {"map": MAP, "unk": "0"}),
        ("VectorToString", (N, S), "map", {"map": "a\t1\nb\t1 2"}),
    ],
)
def test_a_malformed_attribute_fails_the_load(op, types, attribute, attributes):
    with pytest.raises(ortkit.OpError, match=f"'{attribute}' of {op}"):
        oracle.session(oracle.model(op, *types, **attributes), OPS)


def random_cases(seed):
    rng, texts = random.Random(seed), oracle.random_texts(seed, 24, words=4)
    block = np.array(texts, object).reshape(2, 3, 4)
    for op in ("StringUpper", "StringLower", "StringStrip"):
        yield oracle.case(op, [block], S)
    for op in ("StringToHashBucket", "StringToHashBucketFast"):
        yield oracle.case(op, [block, [rng.randrange(1, 2**63)]], N)
    yield oracle.case("StringLength", [block], N)
    yield oracle.case("StringConcat", [block, block[::-1]], S)
    for other in (block[:, 0, 0], block[:1, :, 1:2], block[:, :, 2], block[0, 0]):
        yield oracle.case("StringEqual", rng.sample([block, other], 2), "bool")
    yield oracle.case("StringJoin", [block, [texts[0]], [rng.randrange(-1, 4)]], S)
    yield oracle.case("StringSplit", [texts, [rng.choice([" ", "^] \\-e"])], [seed % 2 > 0]], SPLIT)
    yield oracle.case("StringSplit", [["ab、c", ""], ["、"], [seed % 2 > 0]], SPLIT)
    yield oracle.case("MaskedFill", [texts, [rng.random() < 0.5 for _ in texts]], S)
    words = " ".join(texts).split()
    table = "\n".join(f"{w}\t{rng.randint(-1, 2)} {rng.randint(0, 3)}" for w in words[::2])
    yield oracle.case("StringMapping", [words], S, map=table)
    yield oracle.case("StringToVector", [words], N, map=table, unk="7 8")
    yield oracle.case("VectorToString", [list(np.ndindex(4, 4))], S, map=table, unk="?")
    splits = sorted(rng.choices(range(25), k=5))
    yield oracle.case("RaggedTensorToSparse", [[0, *splits]], [N, N])
    yield oracle.case("RaggedTensorToDense", [[0], list(range(24)), [-5], splits], N)
    yield oracle.case("StringRaggedTensorToDense", [[0], texts, splits, [""] * 5], S)


def test_random_text_matches_upstream():
    cases = [case for seed in range(12) for case in random_cases(seed)]
    every_character = "".join(map(chr, range(1, 0x3000)))
    cases += [oracle.case(op, [[every_character]], S) for op in ("StringLower", "StringUpper")]
    oracle.assert_matches_upstream(cases, ops=[OPS, StdHashBucketFast])
