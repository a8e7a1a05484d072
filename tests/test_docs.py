"""The manual's Python blocks, the guides' commands and the examples run, and do the right thing."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import need_posix, need_webgpu, page_commands

from tools.real_models import hub_folder

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
DIGITS = EXAMPLES / "digits"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

# The pages whose commands run too, each with the real models that it starts from. A model is
# linked under the file name given. With none, the page finds it by its address on the hub.
GUIDES = {
    "command.md": {},
    "custom-ops.md": {},
    "debugging.md": {"minilm": None},
    "editing.md": {},
    "faster.md": {"minilm": None, "silero_vad": "silero_vad.onnx"},
    "gpus.md": {},
    "migrating.md": {},
    "pytorch.md": {"minilm": "model.onnx", "minilm_tokenizer": "tokenizer.json"},
    "raw-data.md": {"minilm_folder": None, "rapidocr_classifier": "direction.onnx"},
    "scoring.md": {},
    "serving.md": {},
    "streams.md": {"silero_vad": "silero_vad.onnx", "smollm2_folder": None},
    "trees.md": {},
    "tutorial.md": {"minilm": None, "minilm_tokenizer": None},
}

BLOCK = re.compile(
    r"(?P<not_run><!-- not run: \S[^\n]*-->\s*)?"
    r"^(?P<indent> *)```(?P<language>python|py|sh|console)\b[^\n]*\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
# Under the page's own name and line numbers, so that a traceback points into the page.
RUN_PAGE = "import sys; exec(compile(sys.stdin.read(), sys.argv[1], 'exec'))"


def blocks(text):
    """Each block as (first line, language, code, whether it is to be run)."""
    for block in BLOCK.finditer(text):
        code = re.sub(rf"(?m)^{block['indent']}", "", block["code"])
        line = text.count("\n", 0, block.start("code"))
        yield line, block["language"], code, not block["not_run"]


def program_of(text, commands=False):
    program = ""
    for line, language, code, runs in blocks(text):
        if not language.startswith("py"):
            runs = runs and commands
            code = f"__import__('page_commands').{language}({code!r})\n"
        if runs:
            program += "\n" * (line - program.count("\n")) + code
    return program


def python(*arguments, cwd, stdin=None):
    command = [sys.executable, "-X", "utf8", *arguments]
    return subprocess.run(
        command, cwd=cwd, input=stdin, capture_output=True, encoding="utf-8", timeout=240
    )


def run_example(name, *arguments, cwd):
    done = python(EXAMPLES / name, *arguments, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def has_python(page):
    return page.exists() and program_of(page.read_text("utf-8"))


def write_texts(folder):
    """The reader's own files: sentences, and others that quantizing has not seen."""
    from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine

    described = (
        load().DESCR for load in (load_breast_cancer, load_diabetes, load_digits, load_wine)
    )
    lines = [line.strip() for text in described for line in text.splitlines()]
    sentences = [line for line in lines if len(re.findall("[a-z]{3,}", line)) > 5]
    for name, chosen in {"texts.csv": sentences[2:14], "more.csv": sentences[:2]}.items():
        with open(folder / name, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("id", "body"), *enumerate(chosen)])


@pytest.mark.parametrize("page", list(filter(has_python, PAGES)), ids=lambda page: page.name)
def test_page_runs(page, tmp_path, real_model, monkeypatch):
    text = page.read_text("utf-8")
    for line, language, code, _ in blocks(text):
        if language.startswith("py"):  # a block that is not run must still be Python
            compile("\n" * line + code, page, "exec")
    guide = page.parent.name == "docs" and page.name in GUIDES
    if "webgpu" in program_of(text).casefold():
        need_webgpu()
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    if guide:
        need_posix()
        shutil.copy(Path(__file__).parent / "support" / "page_commands.py", tmp_path)
        for model, name in GUIDES[page.name].items():
            path = real_model(model)
            if name:
                os.symlink(path, tmp_path / name)
        if "texts.csv" in text:
            write_texts(tmp_path)
        monkeypatch.setenv("HF_HUB_CACHE", str(hub_folder()))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("OMP_NUM_THREADS", "1")  # numpy's idle threads would spin
    done = python("-c", RUN_PAGE, page, cwd=tmp_path, stdin=program_of(text, commands=guide))
    assert done.returncode == 0, done.stderr


def test_a_command_that_fails_or_prints_something_else_fails_its_page():
    need_posix()
    page_commands.sh("pip install nothing\ntrue")
    page_commands.console("$ echo one two three; false\none ... three\n")
    with pytest.raises(AssertionError):
        page_commands.sh("false | cat\ntrue")
    with pytest.raises(AssertionError):
        page_commands.console("$ echo one two three\none ... four\n")


def test_blocks_share_names_and_a_failure_names_its_line(tmp_path):
    lines = [
        *("```python", "x = 1", "```"),
        *("<!-- not run: needs a GPU -->", "```python", "x = 2", "```"),
        *("```sh", "ls", "```"),
        *("- item", "  ```python", "  raise ValueError(x)", "  ```"),
    ]
    done = python("-c", RUN_PAGE, "page.md", cwd=tmp_path, stdin=program_of("\n".join(lines)))
    assert done.returncode == 1
    assert 'File "page.md", line 13' in done.stderr
    assert done.stderr.endswith("ValueError: 1\n")


def test_quickstart_reads_every_digit(tmp_path, runtime):
    heading, *lines, total = run_example("quickstart.py", cwd=tmp_path)
    assert heading.endswith("compiled path" if runtime.compiled else "pure-Python path")
    read_as = [int(re.search(r"read as (\d)", line)[1]) for line in lines]
    assert read_as == np.load(DIGITS / "labels.npy").tolist()
    assert total == "10 of 10 correct"


def scores_in(lines):
    return [float(line.split()[-1]) for line in lines if line.startswith("score")]


def test_raw_api_example_agrees_with_the_reference_evaluator(tmp_path):
    lines = run_example("raw_api.py", cwd=tmp_path)
    assert lines[0] == (
        "input 0: name='pixels' type=ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT dimensions=[-1, 64]"
    )
    pixels = (np.arange(64) / 65).astype(np.float32).reshape(1, 64)
    (expected,) = ReferenceEvaluator(str(DIGITS / "digits.onnx")).run(None, {"pixels": pixels})
    np.testing.assert_allclose(scores_in(lines), expected[0, :5], rtol=1e-4)


def test_raw_api_example_runs_squeezenet(tmp_path):
    model = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    done = python(EXAMPLES / "raw_api.py", model, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert "name='data_0'" in lines[0] and "dimensions=[1, 3, 224, 224]" in lines[0]
    # Its weights are all one constant, so the thousand classes are equally likely.
    np.testing.assert_allclose(scores_in(lines), [1 / 1000] * 5, rtol=1e-4)


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    table = page[page.index("| To change") : page.index("## Layers")]
    paths = re.findall(r"`([\w/]+(?:\.py|\.c|/))`", table)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / "src" / "ortkit" / path).exists()] == []
