"""What `ortkit` exports, and what it imports to do so."""

import ast
import inspect
import typing
from pathlib import Path

import pytest
from support import TESTS, models, run_python

import ortkit


def test_type_checkers_see_the_names_that_programs_get():
    imports = ast.walk(ast.parse(Path(ortkit.__file__).read_text("utf-8")))
    static = {
        alias.name: node.module
        for node in imports
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    errors = {name for name, each in vars(ortkit.errors).items() if isinstance(each, type)}
    static |= {name: "ortkit.errors" for name in errors if not name.startswith("_")}
    assert static == {name: ortkit._HOMES[name] for name in ortkit.__all__}


def test_a_first_result_imports_only_what_it_needs(tmp_path):
    (tmp_path / "relu.onnx").write_bytes(models.relu())
    code = """
        import sys
        before = set(sys.modules)
        ortkit.Session(sys.argv[1]).run({"x": np.ones((1, 4), "float32")})
        print(*set(sys.modules) - before)
    """
    imported = set(run_python(code, tmp_path / "relu.onnx").split())
    unwanted = {"ortkit.graph", "ortkit.ops", "ortkit.values", "ortkit.capi.enums"}
    unwanted |= {"asyncio", "chardet", "hashlib", "json", "logging", "ml_dtypes", "tempfile"}
    assert "ortkit.loading.load" in imported and not imported & unwanted


def test_converting_an_input_imports_nothing_that_a_fork_would_trip_on():
    """`logging` would release a lock that it never took, and `decimal` would start twice."""
    run_python(
        """
        import sys
        ortkit.Session(sys.argv[1]).run({"pixels": [[0] * 64]})
        assert not {"logging", "decimal"} & set(sys.modules)
    """,
        TESTS.parent / "examples/digits/digits.onnx",
    )


@pytest.mark.parametrize("name", ortkit.__all__)
def test_the_types_of_a_public_name_can_be_read(name):
    public = getattr(ortkit, name)
    members = [
        getattr(v, "fget", v) for k, v in getattr(public, "__dict__", {}).items() if k[0] != "_"
    ]
    for function in filter(inspect.isfunction, [public, *members]):
        assert "return" in typing.get_type_hints(function)
    if isinstance(public, type):
        fields = getattr(public, "_fields", None) or getattr(public, "__dataclass_fields__", ())
        assert set(fields) <= set(typing.get_type_hints(public))


def test_a_finalizer_at_exit_converts_an_input_as_the_program_did():
    code = """
        class Flushes:
            def __del__(self, run=ortkit.Session(models.relu()).run, print=print):
                print(run({"x": [[1, -2, 3, 4]]})["y"].tolist())
        Flushes(), (last := Flushes())
    """
    assert run_python(code).splitlines() == ["[[1.0, 0.0, 3.0, 4.0]]"] * 2
