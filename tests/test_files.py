"""Files as people save them."""

import gzip
from datetime import datetime, timedelta

import pytest
import xlsxwriter
from support import assert_same, by_metric, one

import lmduck

FOLLOWUP = "subject_id,time,event,town\n007,2.5,1,Köln\n7,4,0,Köln\n3,6.25,1,\n4,1200.5,0,Nîmes €\n5,13,0,Köln\n"
PREDICTIONS = "subject_id,landmark,horizon,risk\n007,0,10,0.8\n7,0,10,0.5\n3,0,10,0.123\n4,0,10,0.4\n5,0,10,0.2\n"


def run(folder, followup=FOLLOWUP, predictions=PREDICTIONS, suffix=".csv", options=None):
    paths = {}
    for name, content in (("followup", followup), ("predictions", predictions)):
        paths[name] = folder / f"{name}{suffix}"
        paths[name].write_bytes(content.encode() if isinstance(content, str) else content)
    return lmduck.validate(
        **{name: {"source": path, **(options or {})} for name, path in paths.items()}, by=["town"]
    ).metrics


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    metrics = run(tmp_path_factory.mktemp("clean"))
    assert by_metric(metrics, group="all")["observed"] == pytest.approx(7 / 15)
    assert set(metrics["level"].to_pylist()) == {"all", "Köln", "Nîmes €", "(missing)"}
    return metrics


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


VARIANTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons and decimal points": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bom": lambda text: "\ufeff" + text,
    "windows": lambda text: text.replace("\n", "\r\n"),
    "header case and spaces": header(lambda line: line.title().replace("_", " ").replace(",", " , ")),
    "padded values": lambda text: text.replace(",", ", "),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    **{f"missing as {mark}": lambda text, mark=mark: text.replace(",\n", f",{mark}\n") for mark in ("NA", "NULL", ".")},
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n  \n"),
    "title": lambda text: "Extract of 3 May, event and risk data\n\n" + text,
    "padded title": lambda text: "Extract,,,\n,,,\n" + text,
    "percent": lambda text: text.replace("0.123", "12.3%").replace("0.8", "80 %"),
    "thousands": lambda text: text.replace("1200.5", '"1,200.5"'),
    "combining accents": lambda text: text.replace("ö", "o\u0308", 1),
    "row names": lambda text: "".join(f"{i or ''},{line}\n" for i, line in enumerate(text.splitlines())),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(variant, clean, tmp_path):
    assert_same(run(tmp_path, *map(VARIANTS[variant], (FOLLOWUP, PREDICTIONS))), clean, 0)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_stated_encoding(encoding, clean, tmp_path):
    contents = (text.replace(",", "\t").encode(encoding) for text in (FOLLOWUP, PREDICTIONS))
    assert_same(run(tmp_path, *contents, options={"encoding": encoding}), clean, 0)


def test_gzip(clean, tmp_path):
    assert_same(run(tmp_path, *(gzip.compress(text.encode()) for text in (FOLLOWUP, PREDICTIONS)), ".csv.gz"), clean, 0)


def test_xlsx(clean, tmp_path):
    for name, text in (("followup", FOLLOWUP), ("predictions", PREDICTIONS)):
        with xlsxwriter.Workbook(tmp_path / f"{name}.xlsx") as book:
            book.add_worksheet("Notes").write(0, 0, "Read me first")
            sheet = book.add_worksheet("Data")
            sheet.write(0, 0, "Extract")
            for i, line in enumerate(text.splitlines()):
                sheet.write_row(
                    i + 2,
                    1,
                    [float(cell) if cell[:1].isdigit() and cell != "007" else cell for cell in line.split(",")],
                )
    sources = {name: tmp_path / f"{name}.xlsx" for name in ("followup", "predictions")}
    assert_same(lmduck.validate(**sources, by=["town"]).metrics, clean, 0)


def test_types_and_encodings_that_change_after_a_million_rows(clean, tmp_path):
    filler = "".join(f"{i},0,0,Bonn\n" for i in range(100, 1_000_200))
    late = FOLLOWUP.replace("\n", "\n" + filler, 1).encode("cp1252")
    assert_same(run(tmp_path, late, options={"encoding": "cp1252"}), clean, 0)
    with pytest.raises(lmduck.InputError, match="not utf-8 text"):
        run(tmp_path, late)


@pytest.mark.parametrize(
    ("followup", "message"),
    [
        (FOLLOWUP.replace("6.25", "about 6"), r"followup.time is not a number in every row \(1 row, such as 'about 6'"),
        (FOLLOWUP + "9,3\n", "Expected 4 columns, got 2"),
        (FOLLOWUP + "#9,,1,Bonn\n", "time is missing.*#9"),
        (FOLLOWUP + ",,,Bonn\n", "subject_id is missing"),
        ("subject_id,time,Time,event,town\n1,2,3,1,a\n", "Several columns could be `time`"),
        ("", "is empty"),
        (FOLLOWUP + "Total,1226.25,2,\n", "ends with a row of totals"),
        (FOLLOWUP + "Total,1226.25,2,\n,,,\n ,,,\n", "ends with a row of totals"),
    ],
)
def test_faults_are_named(followup, message, tmp_path):
    with pytest.raises(lmduck.InputError, match=message):
        run(tmp_path, followup)


@pytest.mark.parametrize("mark", [",", "."])
def test_an_ambiguous_mark_is_refused_until_stated(mark, tmp_path):
    followup = f"subject_id;time;event;town\n3;1{mark}250;1;a\n4;20;0;a\n"
    with pytest.raises(lmduck.InputError, match=r"time is ambiguous.*`decimal ="):
        run(tmp_path, followup)
    for decimal in ",.":
        predictions = PREDICTIONS.replace(",", ";").replace(".", decimal)
        found = by_metric(run(tmp_path, followup, predictions, options={"decimal": decimal}), group="all")
        assert found["n_target"] == (decimal == mark)


def dated(folder, spelling, first_day, **options):
    origin = datetime(2020, 1, first_day, 15, 30)
    rows = [
        f'{i},"{origin:{spelling}}","{origin + timedelta(days):{spelling}}",{event}'
        for i, days, event in ((3, 1, 1), (4, 4, 0))
    ]
    (folder / "followup.csv").write_text("\n".join(["subject_id,origin,time,event", *rows]))
    (folder / "predictions.csv").write_text(PREDICTIONS.replace(",10,", ",3,"))
    followup = {"source": folder / "followup.csv", **options}
    return (
        lmduck.validate(followup=followup, predictions=folder / "predictions.csv", time_unit="days")
        .rows()["time"]
        .to_pylist()
    )


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S-05:00", "%Y-%m-%d %I:%M %p"),
        *(
            "%d/%m/%Y",
            "%m/%d/%Y %I:%M %p",
            "%d.%m.%Y %H:%M",
            "%m/%d/%y",
            "%d-%b-%Y",
            "%d-%b-%y",
            "%d %B %Y",
            "%b %d, %Y",
            "%d%b%Y:%H:%M:%S",
        ),
    ],
)
def test_date_spellings(spelling, tmp_path):
    # Only the later date shows which is the day, and that settles the origin too.
    assert dated(tmp_path, spelling, 11) == [1, 3]


def test_ambiguous_dates_are_refused_until_stated(tmp_path):
    with pytest.raises(lmduck.InputError, match=r"Day and month could be either way round. State `date_format`"):
        dated(tmp_path, "%d/%m/%Y", 2)
    assert dated(tmp_path, "%d/%m/%Y %H:%M", 2, date_format="%d/%m/%Y") == [1, 3]
    assert dated(tmp_path, "%Y%m%d", 2, date_format="%Y%m%d") == [1, 3]


def test_files_in_a_query_are_read_as_carefully_and_from_the_protocols_folder(clean, tmp_path):
    (tmp_path / "f.csv").write_text(
        "Title\n" + FOLLOWUP.replace(",", ";").replace(".", ",").replace("subject_id", "Subject Id")
    )
    (tmp_path / "p.csv").write_text(PREDICTIONS + "9,0,10,pending\n")
    (tmp_path / "protocol.toml").write_text(
        """by = ["town"]
        followup = { query = "select subject_id, f.time, event, town from 'f.csv' where time > 0" }
        predictions = { source = "p.csv", where = "risk <> 'pending'" }"""
    )
    result = lmduck.validate(tmp_path / "protocol.toml")
    assert_same(result.metrics, clean, 0)
    assert one(result.checks, rule="where")["count"] == 1
