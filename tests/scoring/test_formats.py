"""JSON arrays, Arrow files, workbooks and pipes."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import need
from typer.testing import CliRunner

import ortkit
from ortkit.cli.app import app
from ortkit.scoring import ReadOptions, read_samples, score_files, score_table
from ortkit.scoring.reading import records

TABLE = pa.table({"id": ["007", "é]\n", "9"], "x": [1.5, -2.0, 1234.5]})
ROWS = TABLE.to_pylist()
CLEAN = [{"id": row["id"], "y": -row["x"]} for row in ROWS]


@pytest.fixture(autouse=True)
def negating(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = '<ir_version: 8, opset_import: ["" : 15]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")


def scored(data, name="in", bad_rows=None, **read):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    options = {"keep": "id", "read": ReadOptions(**read), "bad_rows": bad_rows}
    score_files("model.onnx", name, "out.parquet", **options)
    return pq.read_table("out.parquet").to_pylist()


def arrow(new=pa.ipc.new_file, table=TABLE, **options):
    sink = io.BytesIO()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, 2)
    return sink.getvalue()


def parquet():
    pq.write_table(TABLE, sink := io.BytesIO())
    return sink.getvalue()


def workbook(hidden=(), merged=(), **sheets):
    book = need("openpyxl").Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def zipped(files):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return sink.getvalue()


def in_the_strict_dialect(data):
    usual = rb"schemas\.openxmlformats\.org/(spreadsheetml|officeDocument)/2006"
    strict, parts = rb"purl.oclc.org/ooxml/\1", zipfile.ZipFile(io.BytesIO(data))
    return zipped({name: re.sub(usual, strict, parts.read(name)) for name in parts.namelist()})


SHEET = [["id", "x"], *([row["id"], row["x"]] for row in ROWS)]
FORMS = {
    "array": lambda: json.dumps(ROWS).encode(),
    "indented": lambda: json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    "wide": lambda: json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
    "zipped": lambda: gzip.compress(json.dumps(ROWS).encode()),
    "lines": lambda: "\n".join(map(json.dumps, ROWS)).encode(),
    "parquet": parquet,
    "arrow": arrow,
    "feather": lambda: arrow(compression="lz4"),
    "stream": lambda: arrow(pa.ipc.new_stream),
    "streams": lambda: b"".join(arrow(pa.ipc.new_stream, t) for t in (TABLE[:1], TABLE[1:])),
    "views": lambda: arrow(table=TABLE.cast(pa.schema({"id": pa.string_view(), "x": "f4"}))),
    "sheet": lambda: workbook(data=SHEET),
    "titled": lambda: workbook(
        notes=[["Read me"]],
        old=SHEET[:2],
        data=[["Report"], [], [None, " X", "id"], [], *([None, x, id] for id, x in SHEET[1:])],
        hidden=["old"],
        merged=["A1:C1", "A4:C4"],
    ),
    "typed": lambda: workbook(data=[SHEET[0], SHEET[1], ["é]\n", "-2"], [9, "1.234,5"]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result_from_a_file_and_from_a_pipe(form):
    data = FORMS[form]()
    assert scored(data) == CLEAN
    assert [feed["x"].item() for feed in read_samples("model.onnx", "in")] == [1.5, -2, 1234.5]
    arguments = "score model.onnx - -o - --keep id --output-format jsonl"
    done = CliRunner().invoke(app, arguments.split(), input=data, catch_exceptions=False)
    assert list(map(json.loads, done.stdout.splitlines())) == CLEAN
    assert "Scored" in done.stderr


@pytest.mark.parametrize(
    ("form", "name"), [("array", "in.jsonl"), ("indented", "in.jsonl"), ("sheet", "in.csv")]
)
def test_a_file_under_the_name_of_another_format(form, name):
    assert scored(FORMS[form](), name) == CLEAN


def test_an_array_with_a_row_to_a_line_is_told_from_lines_that_start_with_a_list():
    lines = list(map(json.dumps, ROWS))
    assert scored("[\n" + ",\n".join(lines) + "\n]", "in.jsonl") == CLEAN
    for first in ("[1]", "[INFO] started", json.dumps(ROWS), '[{"cut'):
        assert scored("\n".join([first, *lines]), "in.jsonl", "bad.csv") == CLEAN
    assert scored(f"[1, {', '.join(lines)}]", "in.jsonl", "bad.csv", format="json") == CLEAN


@pytest.mark.parametrize("others", [0, 20])
@pytest.mark.parametrize("decoy", ["x", {"x": 0}])
def test_a_key_in_another_case_is_read_though_its_usual_spelling_stands_elsewhere(decoy, others):
    empty = {f"k{n}": None for n in range(others)}
    rows = [{"x": 1} | empty, {"X": 2, "note": decoy} | empty]
    Path("in.json").write_text(json.dumps(rows))
    score_files("model.onnx", "in.json", "out.parquet", keep=list(empty))
    assert pq.read_table("out.parquet")["y"].to_pylist() == [-1, -2]


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_an_array_may_be_cut_anywhere(size, monkeypatch):
    monkeypatch.setattr(records, "PIECE_BYTES", size)
    assert scored(" \n" + json.dumps(ROWS, indent=1, ensure_ascii=False) + "\n") == CLEAN


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: json.dumps(ROWS, indent=1)[:-9], "line 12: the array is not valid JSON.*row 3"),
        (lambda: json.dumps(ROWS) * 2, "Text follows its end"),
        (lambda: json.dumps([*ROWS, {"id": "", "x": "?!"}]), "row 4, column 'x'"),
        (lambda: json.dumps([*ROWS, 4]), "row 4: .*not a JSON object"),
        (lambda: "[[1, 2], [3, 4]]", "array of no objects.*orient='records'"),
        (lambda: '[{"id": 1, "x": 1, "x": 2}]', "row 1: .*'x'"),
        (lambda: "[ ]", "is an empty array"),
        (lambda: "[" * 100_000, "Nested too deeply"),
        (lambda: json.dumps({"data": ROWS}), "orient='records'"),
        (lambda: json.dumps({"data": ROWS}, indent=2), "orient='records'"),
        (lambda: TABLE.to_pandas().to_json(), "orient='records'"),
        (lambda: arrow()[:-20], "cannot be read as Arrow"),
        (lambda: arrow().replace(b"\3\0\0\0\7\0\0\0", b"\3\0\0\x7f\7\0\0\0"), "read as Arrow"),
        (lambda: arrow(pa.ipc.new_stream) + arrow(pa.ipc.new_stream, TABLE.drop("id")), "differ"),
        (lambda: gzip.compress(arrow()), "Unpack it first"),
        (lambda: bz2.compress(b"id,x\n1,2\n"), "not with gzip. Unpack it"),
        (lambda: lzma.compress(b"id,x\n1,2\n"), "not with gzip. Unpack it"),
        (lambda: pa.compress(b"id,x\n1,2\n", "zstd", asbytes=True), "not with gzip. Unpack it"),
        (lambda: need("openpyxl") and zipped({"in.csv": "id,x\n1,2\n"}), "zip archive.*Unpack it"),
        (lambda: b"FEA1\0\0\0\0", "Feather's first format"),
        (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1", "xls workbook, or one with a password"),
        (lambda: workbook(data=SHEET)[:-50], "cannot be read as an xlsx workbook"),
        (lambda: workbook(data=[]), "is empty"),
        (lambda: workbook(a=[], b=SHEET, hidden=["b"]), r"hidden ones \('b'\) with sheet="),
        (lambda: in_the_strict_dialect(workbook(a=SHEET)), "Strict Open XML"),
        (lambda: workbook(a=SHEET, b=SHEET), "any of the sheets 'a', 'b'.*sheet="),
        (lambda: workbook(a=[*SHEET, [1, "#DIV/0!"]]), "row 5, column 'x'.*error '#DIV/0!'"),
        (lambda: workbook(a=[*SHEET, [1, "=B2*2"]]), "row 5, column 'x'.*no saved result"),
        (lambda: workbook(a=SHEET, merged=["B2:B3"]), "row 3, column 'x'.*is merged"),
        (lambda: workbook(a=SHEET, merged=["A4:B4"]), "row 4, column 'x'.*is merged"),
        (lambda: workbook(a=[*SHEET, [1, "1,234"]]), "may be 1.234 or 1234"),
        (lambda: workbook(a=[*SHEET, [1, datetime.date(2024, 2, 1)]]), "'2024-02-01' is not a"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(data, cause):
    with pytest.raises(ortkit.InputError, match=cause):
        scored(data())


@pytest.mark.filterwarnings("ignore:The model gives NaN")
def test_the_options_of_a_workbook():
    data = workbook(a=SHEET, b=[*SHEET[:2], [], ["n", "#N/A"], ["r", "#REF!"]])
    first, missing = scored(data, sheet="b", missing="#N/A", bad_rows="bad.jsonl")
    assert first == CLEAN[0] and missing["y"] != missing["y"]
    assert json.loads(Path("bad.jsonl").read_text())["line"] == 5
    with pytest.raises(ortkit.InputError, match="has no sheet 'c'"):
        scored(data, sheet="c")
    with pytest.raises(ortkit.InputError, match="the sheet 'b' is empty"):
        scored(workbook(a=SHEET, b=[]), sheet="b")


def test_a_carriage_return_as_excel_saves_it():
    assert scored(workbook(a=[SHEET[0], ["a_x000D_\nb", 1]])) == [{"id": "a\r\nb", "y": -1}]


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl"])
@pytest.mark.parametrize("kind", ["categorical", "enum", "list", "array", "struct"])
def test_the_text_of_polars_is_kept_at_any_depth(kind, output):
    pl = need("polars")
    ids = {
        "categorical": pl.Series(["a", "b"], dtype=pl.Categorical),
        "enum": pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])),
        "list": pl.Series([["a"], ["b"]]),
        "array": pl.Series([["a"], ["b"]], dtype=pl.Array(pl.String, 1)),
        "struct": pl.Series([{"k": "a"}, {"k": "b"}]),
    }[kind]
    frame = pl.DataFrame({"id": ids, "x": ["oops", "2"]})
    table = pa.table(frame)
    assert score_table("model.onnx", table, keep="id", bad_rows=[])["id"] == table["id"][1:]
    frame.write_ipc("in.arrow")
    score_files("model.onnx", "in.arrow", output, keep="id", bad_rows="bad.csv")
    read = pl.read_parquet if output == "out.parquet" else pl.read_ndjson
    assert read(output).to_dicts() == [{"id": ids.to_list()[1], "y": -2}]


def test_a_folder_gives_its_data_and_not_what_lies_beside_it():
    Path("data").mkdir()
    Path("data/state.json").write_text(json.dumps(ROWS[:1]))
    assert score_files("model.onnx", "data", "out.csv").rows == 1
    Path("data/rows.arrow").write_bytes(arrow())
    assert score_files("model.onnx", "data", "out.csv").rows == 3
    Path("data/rows.csv").write_text("x\n1\n2\n")
    with pytest.warns(UserWarning, match="Passed over.*rows.arrow"):
        assert score_files("model.onnx", "data", "out.csv").rows == 2


@pytest.mark.parametrize(
    ("output", "cause"), [("-", "standard input, line 3, column 'x'"), ("out/", "read again")]
)
def test_a_failure_names_standard_input(output, cause):
    done = CliRunner().invoke(app, ["score", "model.onnx", "-", "-o", output], input="x\n1\no\n")
    assert done.exit_code == 1 and cause in done.stderr and not done.stdout


def test_parquet_goes_to_standard_output():
    arguments = "score model.onnx - -o - --keep id --output-format parquet --json"
    done = CliRunner().invoke(app, arguments.split(), input=arrow())
    assert pq.read_table(io.BytesIO(done.stdout_bytes)).to_pylist() == CLEAN
    assert json.loads(done.stderr)["rows"] == 3


@pytest.mark.posix
def test_a_reader_that_stops_early_ends_the_job_quietly():
    command = [sys.executable, "-m", "ortkit", "score", "model.onnx", "-", "-o", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as job:
        job.stdin.write(b"x\n" + b"1.5\n" * 100_000)
        job.stdin.close()
        assert [job.stdout.readline(), job.stdout.readline()] == [b'"y"\n', b"-1.5\n"]
        job.stdout.close()
        assert job.stderr.read() == b""
    assert job.returncode == 141
