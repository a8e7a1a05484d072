"""What `ortkit` exports, and what it imports to do so."""

import ast
import typing
from pathlib import Path

import pytest
from support import models, run_python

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


@pytest.mark.parametrize("name", ortkit.__all__)
def test_the_fields_of_a_public_class_have_types_that_can_be_read(name):
    if isinstance(public := getattr(ortkit, name), type) and public is not ortkit.SessionOptions:
        fields = getattr(public, "_fields", None) or getattr(public, "__dataclass_fields__", ())
        assert set(fields) <= set(typing.get_type_hints(public))
