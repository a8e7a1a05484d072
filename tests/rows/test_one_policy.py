"""Every route gives a row the same answer, or the same refusal."""

import asyncio
import datetime
import functools
import json
import pathlib
import uuid
from decimal import Decimal

import numpy as np
import pandas
import polars
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st
from support import models

import ortkit
from ortkit.scoring import score_files, score_table

pytestmark = pytest.mark.filterwarnings("ignore:The model gives NaN")

REFUSED = "refused"
DTYPES = ["float32", "float64", "float16", "int64", "int8", "uint8", "bool", "object"]


@functools.cache
def echo(**ports):
    """Each input, given as (dtype, shape), comes back as `NAME_out`."""
    nodes = [models.node("Identity", [name], [f"{name}_out"]) for name in ports]
    inputs, outputs = (
        [models.tensor(name + ending, *port) for name, port in ports.items()]
        for ending in ("", "_out")
    )
    return ortkit.Session(models.build(nodes, inputs, outputs), threads=1)


def answer(outputs):
    """Comparable, with NaN equal to NaN and 0 apart from -0."""
    return [repr(np.asarray(each, object).reshape(-1).tolist()) for each in map(plain, outputs)]


def plain(value):
    return value.tolist() if hasattr(value, "tolist") else value


def alone(session, record, **options):
    try:
        return answer(session.run_one(record, **options).values())
    except ortkit.InputError:
        return REFUSED


def batched(session, records):
    async def ask_all():
        async with session.batcher() as batcher:
            return await asyncio.gather(*map(batcher.run, records), return_exceptions=True)

    results = asyncio.run(ask_all())
    return [REFUSED if isinstance(r, ortkit.InputError) else answer(r.values()) for r in results]


def scored(session, table):
    bad = []
    result = score_table(session, table, bad_rows=bad)
    rows = iter(pa.table(result).select(list(session.outputs)).to_pylist())
    if isinstance(result, pandas.DataFrame):  # on the way to Arrow, NaN would become null
        rows = iter(result.to_dict("records"))
    refused = {each.line - 1 for each in bad}
    return [REFUSED if n in refused else answer(next(rows).values()) for n in range(len(table))]


def check_map(session, rows, expected):
    results = session.map(rows, 3)
    for number, each in enumerate(expected):
        if each == REFUSED:
            with pytest.raises(ortkit.InputError, match=f"^Row {number}: input"):
                next(results)
            return
        assert answer(next(results).values()) == each


def check_run(session, table, expected):
    if REFUSED in expected:
        with pytest.raises(ortkit.InputError, match=r"^Row \d+: input") as caught:
            session.run(table)
        assert expected[int(str(caught.value)[4])] == REFUSED
    else:
        assert list(map(answer, zip(*session.run(table).values(), strict=True))) == expected


def tables(columns, typed):
    if not typed:
        return [pandas.DataFrame({k: pandas.Series(v, dtype=object) for k, v in columns.items()})]
    arrow = pa.table(columns)
    nullable = arrow.to_pandas(types_mapper=pandas.ArrowDtype)
    return [arrow, polars.from_arrow(arrow), nullable, *tables(columns, False)]


WHOLE = st.sampled_from([0, 1, 1, 2, -1, 127, 128, 255, 10**10, 2**53 + 2**29 + 1, -(2**63)])
FLOATS = WHOLE.map(float) | st.sampled_from([-0.0, 0.1, 1e-7, 1e39]) | st.floats()
WORDS = [
    "",
    " ",
    "7",
    " -3 ",
    "+1",
    "1.0",
    "2.5",
    "1e3",
    "1 234",
    "−4",
    "inf",
    "Yes",
    "f",
    "NA",
    "é",
]
FAMILIES = [WHOLE, FLOATS, st.booleans(), st.sampled_from(WORDS)]
OTHERS = [Decimal("1"), Decimal("2.50"), np.float32(0.1), np.int8(1), pandas.NA, b"\xc3\xa9"]
ODD = st.sampled_from([*OTHERS, object(), 10**30])


@st.composite
def cases(draw):
    count, typed, ports, columns = draw(st.integers(1, 5)), draw(st.booleans()), {}, {}
    for name in draw(st.sampled_from([["age"], ["age"], ["age", "monthly_spend"]])):
        items = draw(st.sampled_from(FAMILIES)) if typed else st.one_of(*FAMILIES, ODD)
        cells = items | items | st.none()
        shape = draw(st.sampled_from([(), (1,), (1,), (1, 1), (2,), (2, 1)]))
        if 2 in shape:
            cells = st.lists(cells, min_size=2, max_size=2) | st.lists(
                cells, min_size=1, max_size=3
            )
        ports[name] = draw(st.sampled_from(DTYPES)), ("batch", *shape)
        title = draw(st.sampled_from([name, name.upper(), name.replace("_", " ").title()]))
        columns[title] = draw(st.lists(cells, min_size=count, max_size=count))
    return echo(**ports), {"id": list(range(count)), **dict(reversed(columns.items()))}, typed


@settings(max_examples=80)
@given(cases())
def test_all_routes_agree(case):
    session, columns, typed = case
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    expected = [alone(session, record) for record in records]
    assert batched(session, records) == expected
    check_map(session, records, expected)
    texts = [
        cell
        for title, column in columns.items()
        if title != "id" and session.inputs[title.lower().replace(" ", "_")].dtype == object
        for cell in column
    ]
    # The two ways in which a column, and not the cell, decides a string. Both are tested below.
    has_nan = any(cell != cell for cell in texts if isinstance(cell, float))
    printed = not typed and not all(isinstance(c, str | bytes | list | None) for c in texts)
    for table in tables(columns, typed) if not has_nan else ():
        check_map(session, table, expected)
        check_run(session, table, expected)
        assert printed or scored(session, table) == expected


NUMERALS = st.text("0012399..,,  +-−e'", max_size=9) | st.sampled_from(
    [
        "1,234",
        "1,5",
        "1.234,5",
        "1,234.5",
        "1,234,567",
        "[1]",
        '["2"]',
        "[1, 2]",
        "[true]",
        "9" * 19,
    ]
)


@settings(max_examples=100)
@given(NUMERALS, st.sampled_from(["float64", "int64", "bool"]))
def test_text_is_read_as_scoring_reads_a_column_of_one(text, dtype):
    session = echo(x=(dtype, ("batch", 1)))
    try:
        (expected,) = scored(session, pa.table({"x": [text]}))
    except ortkit.InputError:  # an ambiguous mark stops the whole job
        expected = REFUSED
    assert alone(session, text) == expected


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, pa.table, pa.record_batch])
def test_a_table_feeds_one_wide_input_in_the_order_of_its_columns(make):
    session = echo(X=("float32", (None, 3)))
    columns = {"b": [1, None], "a": [2.5, 3.0], "c": ["4", "5"]}
    expected = [answer([[1.0, 2.5, 4.0]]), answer([[np.nan, 3.0, 5.0]])]
    check_run(session, make(columns), expected)
    check_map(session, make(columns), expected)
    assert scored(session, make(columns)) == expected
    for route in (session.run, session.map, functools.partial(score_table, session)):
        with pytest.raises(ortkit.InputError, match="'X'"):
            route(make({"id": [7, 8], **columns}))
    with pytest.raises(ortkit.InputError, match="'X'"):  # a kept column is seldom a feature
        score_table(session, make(columns), keep="b")


def test_so_does_a_file_whose_columns_have_an_order(tmp_path):
    session, scores = echo(X=("float32", (None, 3))), tmp_path / "scores.jsonl"
    files = {
        "one.csv": "b,a,c\n1,2,3\n",
        "other.csv": "a,b,c\n2,1,3\n",
        "keys.jsonl": '{"b": 1, "a": 2, "c": 3}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    score_files(session, tmp_path / "one.csv", scores)
    assert json.loads(scores.read_text()) == {"X_out": [1, 2, 3]}
    for names, keep in ((["one.csv", "other.csv"], ()), (["keys.jsonl"], ()), (["one.csv"], "b")):
        with pytest.raises(ortkit.InputError, match="no column 'X'"):
            score_files(session, [tmp_path / n for n in names], tmp_path / "none.csv", keep=keep)


def test_columns_name_the_fields_of_an_input_on_every_route():
    session, columns = echo(X=("float32", (None, 3))), {"X": ["last_two", "first"]}
    record = {"First": "3", "id": 9, "last two": [1, None]}
    table, expected = pa.Table.from_pylist([record]), answer([[1.0, np.nan, 3.0]])
    assert alone(session, record, columns=columns) == expected
    for rows in ([record], table):
        assert answer(next(session.map(rows, columns=columns)).values()) == expected
    assert answer(score_table(session, table, columns=columns)["X_out"].to_pylist()) == expected


def test_a_log_of_requests_scores_as_they_were_answered(tmp_path):
    session = echo(monthly_spend=("float64", (None, 1)), city=("object", (None, 1)))
    cells = [(1.5, "Oslo"), (True, 7), ("2", True), (4, None)]
    records = [{"id": 1, "monthly spend": spend, "City": city} for spend, city in cells]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    score_files(session, log, tmp_path / "scores.jsonl")
    scores = map(json.loads, (tmp_path / "scores.jsonl").read_text().splitlines())
    expected = [alone(session, record) for record in records]
    assert [answer([float(a), b]) for a, b in map(dict.values, scores)] == expected


def test_the_rows_of_a_frame_are_records_in_each_of_their_forms():
    frame = pandas.DataFrame({"id": ["a"], "x": [[1, 2]], "y": [3]})
    x, y = ("int64", (None, 2)), ("int64", (None,))
    for session in (echo(x=x), echo(x=x, y=y)):
        for row in (frame.iloc[0], next(frame.itertuples()), frame.to_dict("records")[0]):
            assert session.run_one(row)["x_out"].tolist() == [1, 2]
    assert echo(x=x).run_one(pandas.Series({"b": 1, "a": 2}))["x_out"].tolist() == [1, 2]


def test_integers_that_pandas_has_made_floats_stay_the_same_category():
    frame = pandas.DataFrame({"zip": [7, None]})
    session, expected = echo(zip=("object", (None, 1))), [answer([["7"]]), answer([[""]])]
    check_run(session, frame, expected)
    assert scored(session, frame) == expected
    assert [alone(session, {"zip": each}) for each in (7, None)] == expected


def test_cells_that_arrow_cannot_hold_are_scored():
    cells = [np.ones((2, 2)), [[1, "2"], [None, 4]], [[1], [2, 3]], "x"]
    frame = pandas.DataFrame({"x": pandas.Series(cells, dtype=object)})
    session = echo(x=("float64", (None, 2, 2)))
    bad = []
    result = score_table(session, frame, bad_rows=bad)
    np.testing.assert_equal(np.stack(result["x_out"][1]), session.run_one(cells[1])["x_out"])
    assert [each.line for each in bad] == [3, 4] and list(result.index) == [0, 1]


def test_what_one_run_cannot_take_is_left_to_map():
    frame = pandas.DataFrame({"x": [[1], [2, 3], [4]]})
    for shape, message in (((None, None), r"Row 1: .*\[2\].*map"), ((2, None), "3 rows.*map")):
        session = echo(x=("int64", shape))
        with pytest.raises(ortkit.InputError, match=message):
            session.run(frame)
        assert [each["x_out"].tolist() for each in session.map(frame)] == frame["x"].tolist()


def test_a_table_without_rows():
    session = echo(a=("float32", (None, 1)), b=("object", (None, 2)))
    for table in tables({"a": [], "b": []}, True):
        assert [each.shape for each in session.run(table).values()] == [(0, 1), (0, 2)]
        assert not list(session.map(table))


def test_a_column_of_dates_is_no_column_of_numbers():
    dates, text = pa.table({"x": [datetime.date(2020, 1, 2)]}), echo(x=("object", (None,)))
    assert scored(text, dates) == [alone(text, dates.to_pylist()[0])] == [answer(["2020-01-02"])]
    frame = pandas.DataFrame({"x": pandas.to_datetime(["2020-01-02"]).as_unit("ns")})
    session = echo(x=("int64", (None, 1)))
    for refused in (
        lambda: session.run(frame),
        lambda: session.run_one(frame["x"].to_numpy()),
        lambda: score_table(session, frame),
    ):
        with pytest.raises(ortkit.InputError, match="cannot be read"):
            refused()


@pytest.mark.parametrize(
    ("dtype", "cells", "expected"),
    [
        ("object", [True, 7.0, np.float32(0.1), "a", np.nan], ["True", "7.0", "0.1", "a", ""]),
        ("object", [datetime.datetime(2020, 1, 2), "a"], ["2020-01-02 00:00:00", "a"]),
        ("float64", ["1,234", 1.5], [1234, 1.5]),
        ("float64", ["1.234", "1,5", "2,5", 1.234], [1234, 1.5, 2.5, 1.234]),
    ],
)
def test_scoring_reads_a_column_of_mixed_types_as_a_whole(dtype, cells, expected):
    (frame,) = tables({"x": cells}, False)
    assert score_table(echo(x=(dtype, (None,))), frame)["x_out"].tolist() == expected


def test_a_nan_is_a_gap_only_where_a_column_has_no_nulls():
    session, columns = echo(x=("object", (None,))), {"x": [1.0, np.nan, None]}
    for make, nan in ((pandas.DataFrame, ""), (polars.DataFrame, "nan"), (pa.table, "nan")):
        expected = [answer([each]) for each in ("1", nan, "")]
        check_run(session, make(columns), expected)
        check_map(session, make(columns), expected)
        assert scored(session, make(columns)) == expected


@pytest.mark.parametrize(("unit", "digits"), [("ms", 3), ("us", 6), ("ns", 9)])
def test_a_timestamp_feeds_a_string_on_every_route(unit, digits):
    session, moment = echo(x=("object", (None,))), datetime.datetime(2020, 1, 2, 3, 4, 5)
    arrow = pa.table({"x": pa.array([moment, None], pa.timestamp(unit))})
    expected = [answer(["2020-01-02 03:04:05." + "0" * digits]), answer([""])]
    for table in (arrow, polars.from_arrow(arrow), arrow.to_pandas()):
        check_run(session, table, expected)
        check_map(session, table, expected)
        assert scored(session, table) == expected
    assert [alone(session, row) for row in arrow.to_pandas().to_dict("records")] == expected
    assert alone(session, moment) == answer(["2020-01-02 03:04:05.000000"])


def test_a_path_or_an_id_feeds_a_string():
    session, cells = echo(x=("object", (None,))), [pathlib.PurePath("a"), uuid.UUID(int=1)]
    expected = [answer([str(cell)]) for cell in cells]
    assert [alone(session, cell) for cell in cells] == expected
    assert scored(session, *tables({"x": cells}, False)) == expected


def test_a_frame_of_whole_inputs_is_a_dictionary():
    frame = pandas.DataFrame({"x": [[1, 2, 3], [4, 5, 6]]})
    with pytest.warns(UserWarning, match="not the batch"):
        result = echo(x=("int64", ("time", "batch"))).run(frame)
    assert result["x_out"].tolist() == frame["x"].tolist()
    twice = pandas.DataFrame([[1, 2], [3, 4]], columns=["x", "x"])
    assert echo(x=("int64", (None, 2))).run(twice)["x_out"].tolist() == [[1, 2], [3, 4]]
    mixed = echo(x=("int64", (3, "batch")), n=("int64", ("batch",))).run(frame.assign(n=[7, 8]))
    assert mixed["x_out"].T.tolist() == frame["x"].tolist()


@pytest.mark.parametrize("width", [3, None])
def test_the_fields_of_a_point_are_one_input_though_one_has_its_name(width):
    frame = pandas.DataFrame({"x": [1], "y": [2], "z": [3]})
    rows = [frame.iloc[0], *frame.itertuples(index=False)]
    results = echo(x=("int64", (None, width))).map(rows)
    assert [each["x_out"].tolist() for each in results] == [[1, 2, 3]] * 2


def test_a_field_meant_for_a_weight_is_not_ignored_in_silence():
    inputs = [models.tensor("x", shape=[None]), models.tensor("scale", shape=[1])]
    nodes, outputs = [models.node("Mul", ["x", "scale"], ["y"])], [models.tensor("y", shape=[None])]
    session = ortkit.Session(models.build(nodes, inputs, outputs, {"scale": np.float32([2])}))
    assert session.run_one({"x": 1, "id": 5})["y"] == 2
    assert session.run_one({"x": 1, "scale": 5, "scales": 0})["y"] == 5
    for field in ("scael", "Scale"):
        with pytest.raises(ortkit.InputError, match=f"Row 0: .*'{field}'.*Did you mean 'scale'"):
            list(session.map([{"x": 1, field: 5}]))
    with pytest.warns(UserWarning, match="'scale' is ignored"):
        assert score_table(session, pa.table({"x": [1], "scale": [5]}))["y"].to_pylist() == [2]


def test_an_optional_input_takes_its_column_if_there_is_one():
    maybe = models.helper.make_optional_type_proto(models.tensor("", "int64", [None]).type)
    inputs = [models.tensor("x", "int64", [None]), models.helper.make_value_info("extra", maybe)]
    nodes = [
        models.node("OptionalHasElement", ["extra"], ["has"]),
        models.node("Cast", ["has"], ["one"], to=7),
        models.node("Add", ["x", "one"], ["y"]),
    ]
    session = ortkit.Session(models.build(nodes, inputs, [models.tensor("y", "int64", [None])]))
    for columns, y in (({"x": [5]}, 5), ({"x": [5], "Extra": [0]}, 6)):
        table = pa.table(columns)
        assert scored(session, table) == [alone(session, table.to_pylist()[0])] == [answer([y])]
        check_run(session, table, [answer([y])])
    for route in (session.run, session.map, functools.partial(score_table, session)):
        with pytest.raises(ortkit.InputError, match="'extar'.*Did you mean 'extra'"):
            route(pa.table({"x": [5], "extar": [0]}))


def test_a_step_of_a_stream_takes_its_inputs_from_a_frame():
    stream = ortkit.Session(models.sum_and_difference([2])).stateful({"b": "sum"})
    assert stream.run(pandas.DataFrame({"a": [1, 2]}))["difference"].tolist() == [1, 2]
