"""What type checkers, editors and `inspect` see."""

import inspect
import re

import pytest
from onnx import helper
from support import TESTS, models, need

import ortkit

# Each line that ends in a comment must draw that report, and no other line any.
PROGRAM = """
import ortkit

@ortkit.op("d", inputs=["int64"], outputs=["string"])
@ortkit.op("e", inputs=["int64"], outputs=["string"])
def spell(x: int, *, base: int = 10) -> str: ...

class Owner:
    @ortkit.op("d", inputs=["int64"], outputs=["string"])
    def method(self, x: int) -> bytes: ...

@ortkit.op("d", inputs=["int64"], outputs=["int64"])
class Scale:
    def __init__(self, *, factor: int) -> None: ...
    def __call__(self, x: int) -> int: ...

reveal_type(spell(1, base=2))  # str
reveal_type(spell.domain)  # str
reveal_type(Owner().method(1))  # bytes
reveal_type(Scale(factor=2)(1))  # int
spell("1")  # arg-type
spell(1, bass=2)  # call-arg
Owner().method()  # call-arg
listed: list[ortkit.Op] = [spell, Owner().method]
ortkit.Session("m.onnx", ops=[spell, Owner().method], threads=1)
ortkit.Session("m.onnx", threads="1")  # arg-type
ortkit.Session("m.onnx", treads=1)  # call-arg
"""


def test_mypy_knows_an_ops_parameters_and_a_sessions_keywords(tmp_path, monkeypatch):
    # Following only what the program is about keeps this to a few seconds.
    followed = ["", ".ops.declaration", ".session.session", ".options.session_options"]
    followed += ["._base.pickles", "._base.wording"]
    (tmp_path / "mypy.ini").write_text(f"""
[mypy]
strict = True
disable_error_code = empty-body
mypy_path = {TESTS.parent / "src"}
cache_dir = {tmp_path}
follow_imports = skip
no_site_packages = True
[mypy-{",".join(f"ortkit{each}" for each in followed)}]
follow_imports = silent
""")
    monkeypatch.delenv("MYPY_CACHE_DIR", raising=False)
    out, err, _ = need("mypy.api").run(["--config-file", str(tmp_path / "mypy.ini"), "-c", PROGRAM])
    reports = re.findall(r'(?m)^<string>:(\d+): (?:error: .*\[(.+)\]|note: Revealed.*"(.+)")$', out)
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = [(number, line.partition("# ")[2]) for number, line in lines if "# " in line]
    assert [(int(line), code or kind) for line, code, kind in reports] == expected, out + err


def test_an_op_has_its_functions_signature_at_run_time():
    def scale(x, *, factor: float = 1.0): ...

    declared = ortkit.op("d", inputs=["float32"], outputs=["float32"])(scale)
    assert inspect.signature(declared) == inspect.signature(scale)


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["x", "y"], "x, y"),
        (
            ["input.1", "input:1", "0", "out", "class", "é"],
            "input_1, input_1_, _0, out_, class_, _",
        ),
    ],
)
def test_a_function_has_a_signature(names, shown):
    node = helper.make_node("Sum", names, ["sum"])
    model = models.build([node], list(map(models.tensor, names)), [models.tensor("sum")])
    signature = inspect.signature(ortkit.Session(model).function())
    assert str(signature) == f"({shown}, /, *, out=None, timeout=None, cancel=None, options=None)"


def test_a_sessions_signature_has_each_option():
    class Own(ortkit.Session):
        def __init__(self, name): ...

    parameters = inspect.signature(ortkit.Session).parameters
    assert list(parameters)[:2] == ["model", "options"]
    assert (parameters["optimize"].default, parameters["threads"].default) == ("all", None)
    assert list(inspect.signature(Own).parameters) == ["name"]
