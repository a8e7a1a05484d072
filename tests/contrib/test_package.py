import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TESTS, need, oracle, run_python

import ortkit
import ortkit.contrib
from ortkit.analysis.model_spec import ModelSpec

UPPER = oracle.model("StringUpper", "string", "string")


def test_the_manual_lists_all_44():
    page = (TESTS.parent / "docs" / "reference" / "contrib.md").read_text("utf-8")
    cells = " ".join(re.findall(r"^(?:`\w+`, )+`\w+`$", page, re.MULTILINE))
    names = sorted(op.name for op in ortkit.contrib.OPS)
    assert len(names) == 44
    assert sorted(re.findall(r"`(\w+)`", cells)) == names


@pytest.mark.parametrize("family", ["math", "text", "tokenizers"])
def test_a_pickle_names_an_op_in_its_family(family):
    package = getattr(ortkit.contrib, family)
    for op in (*package.OPS, *(getattr(package, name) for name in package.__all__[1:])):
        assert pickle.dumps(op, 0).startswith(f"c{package.__name__}\n{op.__name__}\n".encode())
        assert pickle.loads(pickle.dumps(op)) is op


def test_an_op_under_another_name_pickles_by_its_family_too():
    declare = ortkit.op("mine", inputs=["string"], outputs=["string"])
    stored = pickle.dumps(declare(ortkit.contrib.tokenizers.BasicTokenizer), 0)
    assert re.findall(rb"ortkit\.contrib.*", stored) == [b"ortkit.contrib.tokenizers"]
    assert pickle.loads(stored).domain == "mine"


def test_nothing_is_imported_before_it_is_needed():
    run_python("""
        import sys, ortkit.contrib.math
        assert "ortkit.contrib.text" not in sys.modules and ortkit.contrib.OPS
        assert not {"re2", "farmhash", "tokenizers", "sentencepiece", "blingfire"} & {*sys.modules}
    """)


def test_a_missing_extra_fails_the_load(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(ortkit.MissingExtraError, match=r"ortkit\[regex\]"):
        oracle.session(oracle.model("StringRegexReplace", ["string"] * 3, "string"))


def test_a_users_op_wins():
    own = ortkit.op(oracle.DOMAIN, name="StringUpper", inputs=["string"], outputs=["string"])
    ops = [ortkit.contrib.OPS, own(lambda texts: texts + "!")]
    assert oracle.run("StringUpper", [["a"]], "string", ops=ops)[0].tolist() == ["a!"]


def test_concurrent_runs_agree():
    session = oracle.session(oracle.model("StringRegexReplace", ["string"] * 3, "string"))

    def marked(number):
        return session.run(oracle.feed(["a1 " * 50], r"a(\d)", rf"{number}\1"))["y0"].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(marked, range(40))) == [f"{number}1 " * 50 for number in range(40)]


def test_a_load_without_them_names_them():
    with pytest.raises(ortkit.Error, match="ops=ortkit.contrib.OPS"):
        ortkit.Session(UPPER)


def test_the_command_adds_them_unless_a_library_does(tmp_path):
    path = tmp_path / "hash.onnx"
    path.write_bytes(oracle.model("StringToHashBucketFast", "string int64", "int64"))
    feed = oracle.feed(["onnx"], [1000003])
    assert ModelSpec(str(path)).open().run(feed)["y0"].tolist() == [462594]
    library = need("onnxruntime_extensions").get_library_path()
    assert ModelSpec(str(path), op_libraries=(library,)).open().run(feed)["y0"].tolist() == [69114]
