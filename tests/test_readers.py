"""Nothing is lost on the way in: each reader gives every value and row, or refuses."""

import hashlib
import json
import sys
import zipfile
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
import xlwt
from support import one

import lmduck
from lmduck.engines.duck import DuckEngine
from lmduck.findings import refuse_errors
from lmduck.inputs import delimited
from lmduck.inputs.columnar import READ_AS_STORED
from lmduck.inputs.kinds import kind_of
from lmduck.inputs.queries import open_query
from lmduck.inputs.sources import open_source
from lmduck.protocol import Input, Protocol

FOLLOWUP = pa.table({"subject_id": [1, 2, 3, 4], "time": [2.0, 4.0, 20.0, 30.0], "event": [1, 0, 1, 0]})
PREDICTIONS = pa.table({"subject_id": [1, 2, 3, 4], "landmark": [0] * 4, "horizon": [10] * 4, "risk": [0.5] * 4})


def load(source, select="*", options=None, **roles):
    """The loaded columns, and the source that gave them."""
    with DuckEngine(Protocol.model_construct()) as engine:
        opened = open_source(engine, Input(source=source, **options or {}), "followup", " ".join(roles), False)
        relation = opened.load(roles)
        refuse_errors(opened.findings)
        return engine.fetch(f"select {select} from {relation}").to_pydict(), opened


def values(source, role, select="x", **options):
    return next(iter(load(source, select, options, x=role)[0].values()))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | pa.Table):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(folder, clock="yyyy-mm-dd hh:mm", **columns):
    """A cell is a value, or a formula with its stored result."""
    with xlsxwriter.Workbook(folder / "book.xlsx") as book:
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("Data")
        shown = {datetime: clock, date: "yyyy-mm-dd", timedelta: "[h]:mm:ss"}
        for position, (name, cells) in enumerate(columns.items(), 27):
            sheet.write(1, position, name)
            for number, cell in enumerate(cells, 2):
                if isinstance(cell, tuple):
                    sheet.write_formula(number, position, cell[0], None, cell[1])
                else:
                    sheet.write(number, position, cell, book.add_format({"num_format": shown.get(type(cell), 0)}))
    return folder / "book.xlsx"


@pytest.mark.parametrize("block", [256, 1 << 22])
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    "notes", [{5: '"tall'}, {98: '"tall'}, {5: '"tall', 6: "5'11\""}, {5: '"tall', 70: '6"'}, {5: '"a', 9: '"b'}]
)
def test_quotes_that_swallow_rows_are_refused(notes, position, block, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", block)
    rows = [["x", "y"], *([str(i), "0.5"] for i in range(100))]
    for i, row in enumerate(rows):
        row.insert(position, notes.get(i - 1, "note"))
    path = write(tmp_path / "f.csv", "".join(",".join(row) + "\r\n" for row in rows))
    with pytest.raises(lmduck.InputError, match=f"has a quote on line {min(notes) + 2} "):
        load(path, x="key", y="number")


def test_notes_may_span_lines_and_hold_quotes(tmp_path):
    path = write(tmp_path / "f.csv", 'x,y,note\n1,2,"fever\nrash, cough, pain"\n2,3,5\'11"\n3,4,"a ""b""\n\nc"\n')
    assert load(path, x="key", y="number")[0] == {"x": [1, 2, 3], "y": [2, 3, 4]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_stated_encodings_and_no_break_spaces(encoding, tmp_path):
    path = write(tmp_path / "f.csv", "x,y\nÄ,1\nSt\u00a0Mary\u00a0,2\nSt Mary,3\n".encode(encoding))
    assert values(path, "label", encoding=encoding) == ["Ä", "St Mary", "St Mary"]


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["x,y\nŁódź,1\n", "x,płeć\nLublin,1\n"])
def test_an_encoding_is_not_guessed(text, encoding, tmp_path):
    with pytest.raises(lmduck.InputError, match=r"not utf-8 text throughout.*`encoding`"):
        values(write(tmp_path / "f.csv", text.encode(encoding)), "label")


def test_two_encodings_in_one_file_are_refused(tmp_path):
    with pytest.raises(lmduck.InputError, match=r"not utf-8 text throughout.*`encoding`"):
        values(write(tmp_path / "f.csv", "x,y\nKöln,1\n".encode() + "Köln,2\n".encode("cp1252")), "label")


def test_rows_above_the_header_are_counted(tmp_path):
    _, source = load(write(tmp_path / "f.csv", "Extract\n\nMay\nid,age\n1,2\n"), id="key", age="number")
    assert [(finding.rule, finding.count) for finding in source.findings] == [("title_rows", 2)]


@pytest.mark.parametrize(
    ("cells", "role", "message"),
    [
        ([1, ("=1/0", "#DIV/0!")], "any", "holds the error #DIV/0! in row 4"),
        ([1, ("=1+1", "")], "time", "formula with no stored result in row 4"),
        ([("=1+1", 0), ("=1+2", 0)], "time", "formula with no stored result in row 3"),
        ([1, 12345678901234567], "key", "rounded to 15 digits"),
        ([timedelta(hours=30), 5], "time", "durations beside other values, such as '5'"),
        ([1.5, "1.200"], "number", "is ambiguous.*1.200"),
        ([1.5, "soon"], "number", "not a number.*soon"),
    ],
)
def test_damaged_cells_are_refused_only_in_a_column_in_use(cells, role, message, tmp_path):
    path = workbook(tmp_path, x=cells, y=[1, 2])
    with pytest.raises(lmduck.InputError, match=message):
        values(path, role)
    assert load(path, y="number")[0] == {"y": [1, 2]}


@pytest.mark.parametrize("name", ["Données", "Данные"])
def test_an_xls_formula_that_was_never_calculated_is_refused(name, tmp_path, monkeypatch):
    book, path = xlwt.Workbook(), tmp_path / "f.xls"
    book.add_sheet("Other").write(1, 0, xlwt.Formula("1+1"))
    sheet = book.add_sheet(name)
    for number, row in enumerate([["y", "x"], [1, 5], [2, xlwt.Formula("A3+1")]]):
        for position, cell in enumerate(row):
            sheet.write(number, position, cell)
    book.save(path)
    with pytest.raises(lmduck.InputError, match="formula with no stored result in row 3"):
        values(path, "time", sheet=name)
    assert load(path, options={"sheet": name}, y="number")[0] == {"y": [1, 2]}

    # In a workbook that a spreadsheet program has calculated, empty text is the formula's result.
    recalc_id = bytes.fromhex("c1010800 c1010000 548d0100")
    monkeypatch.setattr(xlwt.BIFFRecords.UseSelfsRecord, "get", lambda _: recalc_id)
    book.save(path)
    assert values(path, "time", sheet=name) == [5, None]


def test_cells_merged_across_rows_are_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "f.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["y", 1, 2])
        sheet.write(0, 1, "x")
        sheet.merge_range("B2:B3", 5)
    with pytest.raises(lmduck.InputError, match="merged down to row 3"):
        values(tmp_path / "f.xlsx", "time")
    assert load(tmp_path / "f.xlsx", y="key")[0] == {"y": [1, 2]}


def ods(folder, cell):
    """Columns y and x from cell B2 on. The given cell is C5, below two equal rows, in the second sheet."""
    spaces = {name: f"urn:oasis:names:tc:opendocument:xmlns:{name}:1.0" for name in ("office", "table", "text")}
    spaces["calcext"] = "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"
    declared = " ".join(f'xmlns:{name}="{space}"' for name, space in spaces.items())

    def row(*cells, repeats=1):
        listed = "".join(f"<table:table-cell {each}</table:table-cell>" for each in (">", *cells))
        return f'<table:table-row table:number-rows-repeated="{repeats}">{listed}</table:table-row>'

    five = 'office:value-type="float" office:value="5">'
    header = row(*(f'office:value-type="string"><text:p>{name}</text:p>' for name in "yx"))
    rows = row() + header + row('table:number-columns-repeated="2" ' + five, repeats=2) + row(five, cell) + row(five)
    with zipfile.ZipFile(folder / "f.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {declared}><office:body><office:spreadsheet>"
            f'<table:table table:name="Notes">{row(five, repeats=3)}</table:table>'
            f'<table:table table:name="Data">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return folder / "f.ods"


FORMULA = 'table:formula="of:=[.A1]" '


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (
            FORMULA + 'office:value-type="string" office:string-value="" calcext:value-type="error">'
            "<text:p>#NV</text:p>",
            "error #NV in row 5",
        ),
        (FORMULA + 'office:value-type="float" office:value="0"><text:p>#DIV/0!</text:p>', "error #DIV/0! in row 5"),
        (FORMULA + ">", "no stored result in row 5"),
        ('table:number-rows-spanned="2" office:value-type="float" office:value="1">', "merged down to row 6"),
    ],
)
def test_damaged_cells_of_an_ods_file(cell, message, tmp_path):
    with pytest.raises(lmduck.InputError, match=message):
        values(ods(tmp_path, cell), "time", sheet="Data")
    assert load(tmp_path / "f.ods", options={"sheet": "Data"}, y="time")[0] == {"y": [5] * 4}


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('office:value-type="float" office:value="0"><text:p>#N/A</text:p>', None),
        ('office:value-type="float" office:value="0.25"><text:p>0.3</text:p>', 0.25),
        ("><text:p/>", None),
    ],
)
def test_formulas_of_an_ods_file(cell, value, tmp_path):
    assert values(ods(tmp_path, FORMULA + cell), "time", sheet="Data") == [5, 5, value, None]


def test_cells_keep_their_values(tmp_path):
    path = workbook(
        tmp_path,
        stored=[1.234, 2.345, 3.456],
        typed=["1.200", 1.234, "2.500"],
        commas=["0,618", "0,5", 0.25],
        computed=[("=1+1", 2), ("=1-1", 0), ("=NA()", "#N/A")],
    )
    assert load(path, stored="number", typed="time", commas="number", computed="time")[0] == {
        "stored": [1.234, 2.345, 3.456],
        "typed": [1200, 1.234, 2500],
        "commas": [0.618, 0.5, 0.25],
        "computed": [2, 0, None],
    }


@pytest.mark.parametrize("clock", ["yyyy-mm-dd hh:mm", 22])
def test_a_cells_format_tells_midnight_from_a_date(clock, tmp_path):
    morning, midnight = datetime(2020, 1, 1, 8), datetime(2020, 1, 2)
    path = workbook(tmp_path, clock, x=[morning, midnight], y=[morning, midnight.date()])
    columns, source = load(path, x="time", y="time")
    assert columns["x"] == [morning, midnight] and source.partly_dates == {"y"}


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_arrive_as_intervals(unit, tmp_path):
    spans = [timedelta(hours=30), None, timedelta(seconds=90)]
    table = pa.table({"x": pa.array(spans, pa.duration(unit)), "y": [1, 2, 3]})
    sources = [table, table.to_pandas(), pl.from_arrow(table), write(tmp_path / "f.parquet", table)]
    for source in [*sources, workbook(tmp_path, x=spans, y=[1, 2, 3])]:
        assert values(source, "time", "epoch(x)") == [108_000, None, 90]


@pytest.mark.parametrize("stored", sorted(READ_AS_STORED, key=str), ids=str)
def test_a_type_that_is_taken_from_the_file_is_the_one_that_duckdb_reads(stored, tmp_path):
    path = write(tmp_path / "f.parquet", {"x": pa.array([1], pa.int32()).cast(stored)})
    with DuckEngine(Protocol.model_construct()) as engine:
        source = open_source(engine, Input(source=path), "followup", "x", False)
        read = engine.schema(source.load({"x": "any"}))
    assert kind_of(source.schema.field("x").type) == kind_of(read.field("x").type)


def test_zoned_nanoseconds(tmp_path):
    table = pa.table({"x": pa.array([datetime(1970, 1, 1, 1, tzinfo=UTC)], pa.timestamp("ns", "Asia/Tokyo"))})
    for source in (table, write(tmp_path / "f.parquet", table)):
        assert values(source, "time", "epoch_us(x)") == [3_600_000_000]


def test_categories_of_numbers_are_text_only_as_covariates(tmp_path):
    frame = pd.DataFrame({"x": pd.Categorical([10.0, 2.5, None])})
    frame.to_parquet(tmp_path / "f.parquet")
    for source in (frame, tmp_path / "f.parquet"):
        assert values(source, "any") == values(source, "quantity") == ["10", "2.5", None]
        assert values(source, "time") == [10, 2.5, None]


def test_a_date_object_does_not_cut_the_hours_off_others():
    frame = pd.DataFrame({"x": [date(2020, 1, 1), datetime(2020, 1, 2, 15)]})
    assert values(frame, "time") == ["2020-01-01", "2020-01-02 15:00:00"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_only_some_files_have(suffix, tmp_path):
    for name, columns in (("a", {"x": [1], "z": [0]}), ("b", {"y": [5], "X": [2]})):
        getattr(pd.DataFrame(columns), f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    columns, source = load(tmp_path, x="key")
    assert sorted(columns["x"]) == [1, 2] and source.names == ["x", "z", "y"]
    with pytest.raises(lmduck.InputError, match=f"a.{suffix} has no column `y`"):
        load(tmp_path, x="key", y="time")


@pytest.mark.parametrize(
    ("first", "second", "role", "expected"),
    [
        ([2**60 + 1], [2.0], "key", [2**60 + 1, 2]),
        ([1], [0.4], "number", [1, 0.4]),
        ([7], ["007"], "key", ["7", "007"]),
        ([True], [2], "label", ["1", "2"]),
        (pa.array([0.1], pa.float32()), [0.2], "time", [0.1, 0.2]),
        (pa.nulls(1), ["a"], "label", [None, "a"]),
        (pa.nulls(1, pa.float64()), [date(2020, 1, 2)], "time", [None, date(2020, 1, 2)]),
        ([date(2020, 1, 1)], [datetime(2020, 1, 2, 3)], "time", [datetime(2020, 1, 1), datetime(2020, 1, 2, 3)]),
        ([timedelta(1)], [5], "time", "duration in a.parquet but integer in b.parquet"),
        ([datetime(2020, 1, 1, tzinfo=UTC)], [datetime(2020, 1, 2, 3)], "time", "zone"),
    ],
)
def test_types_that_differ_between_files(first, second, role, expected, tmp_path):
    write(tmp_path / "a.parquet", {"x": first})
    write(tmp_path / "b.parquet", {"x": second})
    if isinstance(expected, str):
        with pytest.raises(lmduck.InputError, match=expected):
            values(tmp_path, role)
    else:
        assert Counter(values(tmp_path, role)) == Counter(expected)


@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
def test_only_live_files_are_read(pattern, tmp_path):
    folder = tmp_path / ".cache" / "_extract"
    for i, name in enumerate(["a", "more/b", ".c", "_temporary/0/d", "~$e", ".ipynb_checkpoints/f"]):
        write(folder / f"{name}.parquet", {"x": [i]})
    write(folder / "_SUCCESS", "")
    columns, source = load(folder / pattern, x="key")
    assert sorted(columns["x"]) == [0, 1] and source.findings[0].example.startswith("4 in all")
    assert values(folder / "_temp*" / "*" / "*.parquet", "key") == [3]


@pytest.mark.parametrize("pattern", ["", "data", "*/*.parquet"])
@pytest.mark.parametrize(
    ("name", "log"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/a")]
)
def test_tables_with_a_log_are_refused_by_name(name, log, pattern, tmp_path):
    write(tmp_path / "data" / "a.parquet", {"x": [1]})
    write(tmp_path / log, json.dumps({}))
    with pytest.raises(lmduck.InputError, match=f"in {name} format"):
        values(tmp_path / pattern, "key")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_partitions(suffix, tmp_path):
    root = tmp_path / "outer=1"
    for i, folder in enumerate(["year=2019/site=007/ward=a%20b", "year=__HIVE_DEFAULT_PARTITION__/site=7/ward=c"]):
        write(root / f"x={i}" / folder / f"0.{suffix}", {"x": [i + 5]} if suffix == "parquet" else f"x\n{i + 5}\n")
    columns, source = load(root, x="key", year="any", site="any", ward="any")
    assert sorted(zip(*columns.values(), strict=True)) == [(5, 2019, "007", "a b"), (6, None, "7", "c")]
    assert source.names == ["x", "year", "site", "ward"]


def test_a_glob_reads_folders_that_are_named_as_files(tmp_path):
    write(tmp_path / "a.parquet", {"x": [1]})
    write(tmp_path / "b.parquet" / "part-0.parquet", {"x": [2]})
    assert sorted(values(tmp_path / "*.parquet", "key")) == [1, 2]


def test_a_range_index(tmp_path):
    for name, ids in (("a", range(10, 16, 2)), ("b", range(3, 1, -1))):
        frame = pd.DataFrame({"y": [i * 10 for i in ids]}, index=pd.RangeIndex.from_range(ids, name="x"))
        frame.to_parquet(tmp_path / f"{name}.parquet", row_group_size=2)
    columns, _ = load(tmp_path, x="key", y="number")
    assert sorted(zip(*columns.values(), strict=True)) == [(2, 20), (3, 30), (10, 100), (12, 120), (14, 140)]


def test_dates_among_timestamps_are_known_through_a_query(tmp_path):
    write(tmp_path / "f.csv", "x,y\n2020-01-01,2020-01-01\n2020-01-02 08:00,2020-01-02 08:00\n")
    with DuckEngine(Protocol.model_construct()) as engine:
        given = Input(query="select x, y::date as y from 'f.csv'", folder=tmp_path)
        assert open_query(engine, given, "followup").partly_dates == {"x"}


def test_ids_survive_a_query(tmp_path):
    ids = {"a": ["-9223372036854775807", "-1"], "b": ["-12345678901234567890123", "1"], "c": ["250.10", "250.1"]}
    pd.DataFrame(ids).to_csv(tmp_path / "f.csv", index=False)
    with DuckEngine(Protocol.model_construct()) as engine:
        source = open_query(engine, Input(query="select * from 'f.csv'", folder=tmp_path), "followup")
        found = engine.fetch(f"select columns(*)::varchar from {source.load(dict.fromkeys('abc', 'key'))}")
    assert [column.to_pylist() for column in found.columns] == list(ids.values())


@pytest.mark.parametrize(
    ("suffix", "writer", "shown"),
    [("dta", "write_dta", "%tdCCYY-NN-DD"), ("sav", "write_sav", "ADATE10"), ("xpt", "write_xport", "DDMMYY10.")],
)
def test_statistical_files(suffix, writer, shown, tmp_path):
    days, moments = [date(2020, 1, 31), None], [datetime(2020, 1, 31, 15, 30), datetime(2021, 2, 1)]
    frame = pd.DataFrame({"id": ["007", ""], "day": days, "moment": moments, "x": [1.5, None]})
    getattr(pyreadstat, writer)(frame, tmp_path / f"f.{suffix}", variable_format={"day": shown})
    columns, _ = load(tmp_path / f"f.{suffix}", x="number", id="key", day="time", moment="time")
    assert columns == {"x": [1.5, None], "id": ["007", None], "day": days, "moment": moments}


@pytest.mark.parametrize(
    ("suffix", "shown", "stored", "expected"),
    [
        *(("xpt", shown, -1, date(1959, 12, 31)) for shown in ("MONYY7.", "NLDATE.", "JULIAN7.", "WEEKDATX.")),
        *(("xpt", shown, 90_000.5, datetime(1960, 1, 2, 1, 0, 0, 500_000)) for shown in ("DTDATE9.", "NLDATM.")),
        *(("xpt", shown, 108_000, "30:00:00") for shown in ("TOD8.", "E8601TM.", "HOUR5.")),
        ("dta", "%tcHH:MM", 90_000_000, datetime(1960, 1, 2, 1)),
        ("dta", "%td", -0.5, date(1959, 12, 31)),
        ("sav", "DATETIME23.2", 13_799_808_000.25, datetime(2020, 1, 31, 0, 0, 0, 250_000)),
    ],
)
def test_display_formats_mark_times(suffix, shown, stored, expected, tmp_path):
    write_file = {"xpt": pyreadstat.write_xport, "dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav}[suffix]
    write_file(pd.DataFrame({"x": [float(stored), None]}), tmp_path / f"f.{suffix}", variable_format={"x": shown})
    select = "x::varchar" if isinstance(expected, str) else "x"
    assert values(tmp_path / f"f.{suffix}", "time", select) == [expected, None]


def test_seconds_under_a_format_for_days_are_refused(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"x": [1.9e9]}), tmp_path / "f.xpt", variable_format={"x": "DATE9."})
    with pytest.raises(lmduck.InputError, match=r"`x` of f\.xpt has the format DATE9"):
        values(tmp_path / "f.xpt", "time")


def test_declared_missing_values_labels_and_durations(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"x": [1.0, -9.0], "site": [1.0, 2.0], "stay": [108_000.0, None]}),
        tmp_path / "f.zsav",
        compress=True,
        missing_ranges={"x": [-9]},
        variable_value_labels={"site": {1: "North", 2: "South"}},
        variable_format={"stay": "TIME8"},
    )
    columns, _ = load(tmp_path / "f.zsav", "x, site, epoch(stay) as stay", x="number", site="any", stay="time")
    assert columns == {"x": [1, None], "site": ["1", "2"], "stay": [108_000, None]}


def test_statas_small_types(tmp_path):
    frame = pd.DataFrame({"x": pd.array([7, None], "Int16"), "y": pd.array([0.1, 0.7], "float32")})
    frame.to_stata(tmp_path / "f.dta", write_index=False)
    columns, _ = load(tmp_path / "f.dta", "x, y::varchar as y", x="key", y="time")
    assert columns == {"x": [7, None], "y": ["0.1", "0.7"]}


def test_feather(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5]}).to_feather(tmp_path / "f.feather")
    assert values(tmp_path / "f.feather", "number") == [1.5, 2.5]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *(("f.RData", "an R data file"), ("f.csv.zip", "an archive"), ("f.json.gz", "a JSON file")),
        *(("f.dta", "Stata file.*`stats` extra"), ("f.csv", "is not text"), ("f.parquet", "as Parquet")),
    ],
)
def test_other_formats_are_named(name, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(lmduck.InputError, match=message):
        values(write(tmp_path / name, b"PK\x03\x04\xff\x81"), "key")


def digest(followup, predictions=PREDICTIONS, **keys):
    return lmduck.validate(followup=followup, predictions=predictions, **keys).provenance["inputs"]["followup"][
        "sha256"
    ]


def test_the_hash_covers_categories_and_partitions(tmp_path):
    found = set()
    for labels in ("fm", "mf"):
        sex = pa.DictionaryArray.from_arrays([0, 1, 0, 1], list(labels))
        found.add(digest(FOLLOWUP.append_column("sex", sex), by=["sex"]))
        found.add(digest(write(tmp_path / labels / f"sex={labels}" / "0.parquet", FOLLOWUP).parents[1], by=["sex"]))
    assert len(found - {None}) == 4


def test_the_hash_is_of_the_file_that_was_read(tmp_path):
    path = tmp_path / "f.csv"
    FOLLOWUP.to_pandas().to_csv(path, index=False)
    assert digest(path) == hashlib.sha256(path.read_bytes()).hexdigest()

    def export_again(frame):
        FOLLOWUP.to_pandas().assign(event=10).to_csv(path, index=False)
        return frame

    lazy = pl.from_arrow(PREDICTIONS).lazy()
    assert digest(path, lazy.map_batches(export_again, schema=lazy.collect_schema())) is None


def test_the_hash_is_of_the_frame_as_it_was():
    frame = FOLLOWUP.to_pandas().copy()
    result, before = lmduck.validate(followup=frame, predictions=PREDICTIONS), digest(frame.copy())
    frame.loc[0, "time"] = 3.0
    assert result.provenance["inputs"]["followup"]["sha256"] == before != digest(frame)


def test_files_left_out_of_a_query_are_noted(tmp_path):
    write(tmp_path / "a.parquet", FOLLOWUP)
    write(tmp_path / ".a.parquet", FOLLOWUP)
    result = lmduck.validate(followup={"query": f"from '{tmp_path}/*.parquet'"}, predictions=PREDICTIONS)
    assert one(result.checks, rule="skipped_files")["example"] == "1 in all, the first being .a.parquet"


def queried(query, folder):
    with DuckEngine(Protocol.model_construct()) as engine:
        source = open_query(engine, Input(query=query, folder=folder), "followup")
        return engine.fetch(f"from {source.load(dict.fromkeys(source.names, 'any'))}").to_pydict()


def test_a_query_may_spell_out_the_whole_header(tmp_path):
    write(tmp_path / "f.csv", "id,d\n1,2\n")
    assert queried("select id,d from 'f.csv'", tmp_path) == {"id": [1], "d": [2]}


@pytest.mark.parametrize(
    "query",
    [
        """select id, 1 as "patient's" from 'f.csv'""",
        "select id /* it's */ from 'f.csv'",
        "select id, $$it's$$ as note, 'Köln' as town from 'f.csv'",
        'select id from "f.csv"',
        "select id from f.csv",
        "from $$f.csv$$",
        "select id from (values (1)) a(x) join (values (1)) b(y) on x in (y, 2), 'f.csv'",
        "select id from query_table('f.csv')",
        "with kept as (from 'f.csv' where id is distinct from 'f.csv') select id from kept",
    ],
)
def test_no_way_of_naming_a_file_leaves_it_to_duckdbs_guesses(query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "f.csv", "id,n\n1,5\n#2,6\n")
    assert queried(query, tmp_path)["id"] == ["1", "#2"]


def test_text_that_only_looks_like_a_file_stays_text(tmp_path):
    write(tmp_path / "a.csv", "id,origin\n1,a.csv\n2,b.csv\n")
    query = "select id, 'a.csv' as own from 'a.csv' where origin like '%.csv' and origin not in ('x', 'a.csv')"
    assert queried(query, tmp_path) == {"id": [2], "own": ["a.csv"]}


def test_a_list_of_files_is_left_to_its_reader(tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        write(tmp_path / f"{name}.parquet", {"id": [value]})
    assert queried("from read_parquet(['a.parquet', 'b.parquet']) order by id", tmp_path) == {"id": [1, 2]}


@pytest.mark.parametrize(
    ("where", "message"),
    [("time = 'a;b", "quote or a comment that is not closed"), ("$$'$$ = ''; select 1 --'", "semicolon")],
)
def test_sql_that_is_not_one_whole_piece_is_refused(where, message):
    with pytest.raises(lmduck.InputError, match=message):
        lmduck.validate(followup={"source": FOLLOWUP, "where": where}, predictions=PREDICTIONS)


def test_a_plain_name_never_picks_one_of_two_columns():
    followup = FOLLOWUP.append_column("Age Y", [[1, 9, 9, 9]]).append_column("age-y", [[9, 1, 9, 9]])
    with pytest.raises(lmduck.InputError, match="age_y"):
        lmduck.validate(followup={"source": followup, "where": "age_y > 5"}, predictions=PREDICTIONS)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([FOLLOWUP, FOLLOWUP], "a list must hold paths, not Table"),
        ("", "`source` is empty"),
        (pd.Series([1, 2]), "not a single column"),
        (pl.Series([1, 2]), "not a single column"),
        (FOLLOWUP["time"], "not a single column"),
    ],
)
def test_what_is_no_source_is_refused(source, message):
    with pytest.raises(lmduck.InputError, match=message):
        lmduck.validate(followup=source, predictions=PREDICTIONS)


def test_a_table_is_not_a_protocol():
    with pytest.raises(lmduck.InputError, match="Give tables by keyword"):
        lmduck.validate(FOLLOWUP)
