"""A Python caller is told the keyword, and a shell user the flag."""

import ast
import re
from pathlib import Path

import pytest
import typer.main

import ortkit
from ortkit import analysis
from ortkit.cli.app import app

NEVER_RUNS = "(float[n, w] x) => (float[7] y) <int64[1] seven = {7}> { y = Reshape(x, seven) }"


@pytest.mark.parametrize("package", ["analysis", "scoring"])
def test_no_message_holds_a_flag(package):
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for c in commands for p in c.params for flag in (*p.opts, *p.secondary_opts)}
    assert {"--select", "-i", "--no-run"} <= flags
    found = []
    for file in Path(ortkit.__file__).with_name(package).rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                words = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", str(node.value))
                found += [f"{file.name}:{node.lineno} {word}" for word in words if word in flags]
    assert not found


def test_advice_is_in_the_callers_terms(command, model_file, tmp_path):
    model, target = model_file(NEVER_RUNS), tmp_path / "saved.onnx"
    shell = command("optimize", model, "-o", target, status=1).stderr
    with pytest.raises(ortkit.Error) as caught:
        analysis.optimize_model(model, target)
    python = "\n".join(caught.value.__notes__)
    for flag, keyword in {
        "Use --shape x=N,N with": "Use shapes={'x': ('N', 'N')} with",
        "with --input, or try another --fill.": "with inputs=, or try another fill=.",
        "; --no-run saves": "; run=False saves",
    }.items():
        assert flag in shell and keyword in python
    assert "--" not in python
