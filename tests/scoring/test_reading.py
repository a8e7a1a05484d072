"""Data files as people save them give the right values, or an error that says where and why."""

import csv
import gzip
import io
import json
import math
import pickle
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ortkit import InputError, OptionError
from ortkit.rows.names import Names
from ortkit.scoring.reading import records
from ortkit.scoring.reading.dataset import open_dataset
from ortkit.scoring.reading.request import ReadOptions
from ortkit.scoring.reading.tables import table_chunks

CLEAN = "id,x,n,city\n007,1.5,3,Köln\n008,-1234.25,9007199254740993,Paris\n"
WANTED = {"x": "float", "n": "integer", "city": "string"}
VALUES = {"x": [1.5, -1234.25], "n": [3, 9007199254740993], "city": ["Köln", "Paris"]}
X = {"x": "float"}


class Result:
    def __init__(self, chunks):
        self.chunks = chunks = list(chunks)
        self.values = pa.concat_tables(chunk.values for chunk in chunks).to_pydict()
        self.kept = pa.concat_tables(chunk.kept for chunk in chunks).to_pydict()
        self.bad = [(row.line, row.column) for chunk in chunks for row in chunk.bad]
        self.lines = [line for chunk in chunks for line in chunk.lines]


@pytest.fixture
def read(tmp_path):
    def read(content, wanted, keep=(), name="data.csv", set_aside=False, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        dataset = pickle.loads(pickle.dumps(open_dataset([path], ReadOptions(**options), wanted)))
        return Result(dataset.chunks(wanted, keep, set_aside=set_aside))

    return read


@pytest.fixture(params=[7, 1 << 20])
def any_pieces(request, monkeypatch):
    monkeypatch.setattr(records, "PIECE_BYTES", request.param)


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted commas": CLEAN.replace("1.5", '"1,5"').replace("-1234.25", '"-1234,25"'),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Sales, 2024\nx,,,\n\n" + CLEAN,
    "header": CLEAN.replace("x,n,city", " X ,N,Ci ty"),
    "spaces": CLEAN.replace(",", ", ").replace("Paris", '"Paris"'),
    "rows end in a comma": CLEAN.replace("ln\n", "ln,\n").replace("is\n", "is,\n"),
    "header ends in a comma": CLEAN.replace("city", "city,"),
    "padded numbers": CLEAN.replace("1.5,3", " +1.5 ,3.0"),
}


@pytest.mark.filterwarnings("ignore::UnicodeWarning")
@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_values(read, any_pieces, form):
    result = read(SAVED[form], WANTED, ["id"])
    assert (result.values, result.kept) == (VALUES, {"id": ["007", "008"]})


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("piece", [31, 1 << 20])
def test_random_text_and_its_lines_agree_with_the_csv_module(read, monkeypatch, piece, ending):
    monkeypatch.setattr(records, "PIECE_BYTES", piece)
    rng, out = random.Random(0), io.StringIO()
    out.write("x,s\n")
    for row in range(150):
        if row % 40 == 7:
            out.write(f'{row},5" disk{ending}')
        else:
            cell = "".join(rng.choices('a,"\n é\ufeff', k=rng.randrange(6)))
            csv.writer(out, lineterminator=ending).writerow([row, cell])
    peer = csv.reader(io.StringIO(out.getvalue(), newline=""))
    cells, ends = zip(*[(row[1], peer.line_num) for row in peer], strict=True)
    result = read(out.getvalue(), X, ["s"])
    assert result.kept["s"] == list(cells[1:])
    assert result.lines == [end + 1 for end in ends[:-1]]


def test_every_row_is_read_or_set_aside(read, any_pieces):
    content = 'x,s\n1,"a\nb"\n\n2\n3,c,d\nabc,e\n4,"open\n5,"f"\n6,g\n7,"end'
    result = read(content, X, ["s"], set_aside=True)
    assert (result.values, result.kept) == ({"x": [1, 5, 6]}, {"s": ["a\nb", "f", "g"]})
    assert result.lines == [2, 9, 10]
    assert result.bad == [(5, None), (6, None), (7, "x"), (8, None), (11, None)]
    assert sum(chunk.blank for chunk in result.chunks) == 1


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ("x,s\n1,a\n\nabc,b\n", "float", "data.csv, line 4, column 'x': 'abc' is not a number"),
        ("x,s\nNA,a\n", "float", "'NA'.*missing="),
        ('x,s\n"1,234",a\n', "float", "line 2.*1.234 or 1234.*decimal="),
        ("x;s\n1.234;a\n", "float", "line 2.*decimal="),
        ("x;s\n1,5;a\n2,5;a\n3.5;a\n", "float", "line 4.*decimal="),
        ("x,s\n9223372036854775808,a\n", "integer", "64-bit"),
        ("x,s\n0xFFFFFFFFFFFFFFFF,a\n", "integer", "not a whole number"),
        ("x,s\n1.23457E+15,a\n", "integer", "not a whole number"),
        ("x,s\n,a\n", "integer", "empty"),
        ("x,s\n2,a\n", "bool", "neither true nor false"),
        ("x\n1\n\n2\n", "float", "line 3.*blank_rows='keep'"),
        ("1.5,2\n3,4\n", "float", "header_row=0"),
        ("a,b\nc,d\nx,e\nf,g\n", "string", "line 1 or line 3.*header_row="),
        ("x,x\n1,2\n", "float", "ambiguous"),
        ("", "float", "is empty"),
        ("x\né\n".encode() + b"\xe9\n", "string", "line 3.*encoding="),
        (gzip.compress(b"x\n" + b"1\n" * 99, mtime=0)[:-6], "float", "cut short"),
    ],
)
def test_errors_name_the_place_and_the_option(read, content, kind, message):
    with pytest.raises(InputError, match=message):
        read(content, {"x": kind})


def test_options_settle_ambiguities(read):
    assert read("x;s\n1,234;a\n", X, decimal=",").values == {"x": [1.234]}
    assert read("x;s\n1,234;a\n", X, decimal=".").values == {"x": [1234]}
    assert read("x\n1\n\n2\n", X, blank_rows="skip").values == {"x": [1, 2]}
    assert math.isnan(read("x\n1\n\n2\n", X, blank_rows="keep").values["x"][1])
    assert math.isnan(read("x,s\n,\n", X, blank_rows="keep").values["x"][0])
    assert math.isnan(read('x\n1\n""\n\n', X).values["x"][1])
    assert math.isnan(read("x,s\nNA,a\n", X, missing=["NA"]).values["x"][0])
    assert read("1,2\n3,4\n", {"2": "integer"}, header_row=0).values == {"2": [2, 4]}
    assert read("x,y\ny,x\n1,2\n", X, header_row=2).values == {"x": [2]}
    assert read("x\nда\n".encode("cp1251"), {"x": "string"}, encoding="cp1251").values == {
        "x": ["да"]
    }
    with pytest.raises(OptionError, match="encoding must be"):
        ReadOptions(encoding="zip")


def test_a_row_has_a_size_limit(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 100)
    with pytest.raises(InputError, match="line 2.*never closed"):
        read('x,s\n1,"a\n' + "2,b\n" * 100, X)


def test_lists_in_cells(read):
    content = 'x,s\n"[1, 2]",[1]\n[],b\n"[1, 2.5]",c\n3,d\n'
    result = read(content, {"x": "integer", "s": "string"}, set_aside=True)
    assert result.values == {"x": [[1, 2], []], "s": ["[1]", "b"]}
    assert result.bad == [(4, "x"), (5, "x")]


def test_json_lines(read, any_pieces):
    lines = [
        '{"id": "007", "x": 1.5, "v": [[1], [9007199254740993]], "o": {"a": 1.10}}',
        "",
        '{"X": "2.5", "id": "008", "v": [[2]]}',
        '{"id": "009", "x": 1, "v": [[1.5]]}',
        '{"id": "010", "x": 1, "v": [[1]]} {"x": 2}',
        "null",
        '{"id": "011", "x": 1, "x": 2, "v": [[1]]}',
        '{"id": "012", "x": 3, "v": [[3]]}',
        '{"id": "013", "x"',
    ]
    wanted = {"x": "float", "v": "integer"}
    result = read("\n".join(lines), wanted, ["id", "o"], name="a.jsonl", set_aside=True)
    assert result.values == {"x": [1.5, 2.5, 3], "v": [[[1], [2**53 + 1]], [[2]], [[3]]]}
    assert result.kept == {"id": ["007", "008", "012"], "o": ['{"a": 1.10}', None, None]}
    assert result.bad == [(4, "v"), (5, None), (6, None), (7, None), (9, None)]


def test_folders_and_globs_of_differing_files(tmp_path):
    (tmp_path / "part-1.csv").write_text("id,x\n007,1\n")
    (tmp_path / "part-2.tsv.gz").write_bytes(gzip.compress(b"X\tID\n2\t008\n"))
    pq.write_table(pa.table({"x": [3], "id": [9]}), tmp_path / "part-10.parquet")
    (tmp_path / "_SUCCESS").touch()
    for inputs in ([tmp_path], [tmp_path / "part-*"]):
        dataset = open_dataset(inputs, ReadOptions(), X)
        result = Result(dataset.chunks(X, ["id"], set_aside=False))
        assert (result.values, result.kept) == ({"x": [1, 2, 3]}, {"id": ["007", "008", "9"]})
        assert result.chunks[-1].bytes_read == dataset.total_bytes


def test_tables_in_memory():
    table = pa.table(
        {
            "n": [1.0, 2.5, None, 4.0],
            "u": pa.array([1, 2, 3, 2**63], pa.uint64()),
            "s": pa.array(["a", "b", "c", None]).dictionary_encode(),
            "v": pa.array([[1, 2]] * 4, pa.list_(pa.int8(), 2)),
            "k": pa.array(list("wxyz"), pa.string_view()),
        }
    )
    wanted = {"n": "integer", "u": "integer", "s": "string", "v": "float"}
    result = Result(table_chunks(table, wanted, ["k"], set_aside=True))
    assert result.values == {"n": [1, 4], "u": [1, 2**63], "s": ["a", ""], "v": [[1, 2]] * 2}
    assert (result.kept, result.bad) == ({"k": ["w", "z"]}, [(2, "n"), (3, "n")])
    with pytest.raises(InputError, match="row 2, column 'n'"):
        list(table_chunks(table, wanted, [], set_aside=False))


def test_resolving_names():
    assert Names(["Age", "age"]).resolve("age") == "age"
    assert Names([" Petal Length"]).resolve("petal_length") == " Petal Length"
    with pytest.raises(InputError, match="Did you mean 'height'"):
        Names(["height"]).resolve("hieght")


@pytest.mark.parametrize(
    "cell", ["z" * 20_000, '"' + 'a ""b"",\n' * 2000 + '"'], ids=["bare", "lines"]
)
def test_a_long_cell_is_scanned_a_few_times(tmp_path, monkeypatch, cell):
    scanned, cut = [], records._cut
    monkeypatch.setattr(
        records, "_cut", lambda data, *a, **k: scanned.append(len(data)) or cut(data, *a, **k)
    )
    (path := tmp_path / "long.csv").write_bytes(f"x\n{cell}\nb\n".encode())
    found = [row for block in records.blocks(path, None, ",", 16) for row in block.records]
    assert [row.as_py() for row in found] == ["x\n", f"{cell}\n", "b\n"]
    assert sum(scanned) < 4 * len(cell)


def test_a_name_is_folded_once_however_many_are_sought(monkeypatch):
    calls = []
    monkeypatch.setattr(
        "ortkit.rows.names._spaceless", lambda name: calls.append(name) or name.lower()
    )
    names = Names(f"c{n}" for n in range(200))
    assert [names.position(f"C{n}") for n in range(200)] == list(range(200))
    assert len(calls) == 400


@pytest.mark.parametrize("width", [2, 40])
def test_an_absent_key_among_many_nulls_is_found_in_another_spelling(read, width):
    row = {f"c{n}": None for n in range(width)}
    lines = [row, {("C1" if key == "c1" else key): 5 for key in row}]
    text = "".join(json.dumps(line) + "\n" for line in lines)
    result = read(text, dict.fromkeys(row, "float"), name="data.jsonl")
    assert [column[1] for column in result.values.values()] == [5] * width


def test_parquet_whose_footer_counts_no_rows(read):
    sink = io.BytesIO()
    pq.write_table(pa.table({"x": [1.0] * 45}), sink, row_group_size=20)
    # In Thrift's compact form: the next field is an i64, and 45 is written as 90.
    before, total, after = sink.getvalue().rpartition(b"\x16\x5a\x19")
    content = before + total.replace(b"\x5a", b"\0") + after
    assert pq.read_metadata(io.BytesIO(content)).num_rows == 0
    result = read(content, X, name="data.parquet")
    assert result.values == {"x": [1] * 45}
    assert result.chunks[-1].bytes_read == len(content)
