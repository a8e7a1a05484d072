"""The benchmark page. A generated part stands between ``<!-- NAME -->`` and ``<!-- /NAME -->``."""

from pathlib import Path

from benchmarks import chart
from benchmarks.harness import machine
from benchmarks.report import Table

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
CHARTED_SUITE = "trees"


def update(page: Path, suite: str, tables: list[Table]) -> None:
    text = page.read_text("utf-8")
    shown = (table.without_targets().markdown() for table in tables if table.published)
    text = with_part(text, suite, "\n\n".join(shown))
    write_whole(page, with_part(text, "machine", machine_line()))
    if suite == CHARTED_SUITE:
        write_whole(page.with_suffix(".svg"), chart.draw(tables[0]))


def with_part(text: str, name: str, content: str) -> str:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = text.partition(start)
    _, closed, after = rest.partition(end)
    if not closed:
        raise ValueError(f"the page needs a line {start} and a later line {end}")
    return f"{before}{start}\n\n{content}\n\n{end}{after}"


def machine_line() -> str:
    line = "Measured on {processor}, {system}, with Python {Python}, numpy {numpy}"
    return (line + " and ONNX Runtime {onnxruntime}.").format_map(machine())


def write_whole(path: Path, content: str | bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(content.encode() if isinstance(content, str) else content)
    partial.replace(path)
