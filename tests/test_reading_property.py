"""One cohort, saved in many ways. Each reads as the clean one does; with a damaged value, it may be refused instead."""

import csv
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from support import assert_same, by_metric, table

import lmduck

N, LANDMARK, HORIZON = 40, 12, 72
ZONE = "America/New_York"
STATUSES = ["censored", "death", "discharge"]
SETTINGS = {"time_unit": "hours", "metrics": ["observed", "auc", "brier"]}


def _cohort():
    """Stays that span the end of summer time, with ids that a double would round."""
    rng = random.Random(0)
    return [
        {
            "id": (-1) ** i * (8_090_189_584_974_691_216 + i),
            "origin": datetime(2021, 11, 4, tzinfo=UTC) + timedelta(minutes=15 * rng.randrange(240)),
            # The first stays end after the 12th of the month, which tells the day from the month.
            "hours": 400 if i < 3 else rng.randrange(8, 480) / 4,
            "status": i % 3,
            "risks": {"a": rng.randrange(1, 100), "b": rng.randrange(1, 100)},
        }
        for i in range(N)
    ]


COHORT = _cohort()


def _local(moment):
    return moment.astimezone(ZoneInfo(ZONE))


def _naive(form):
    return lambda moment: _local(moment).strftime(form), {"timezone": ZONE}


# How a moment is written, and the keys that it needs.
TIMES = {
    "typed": (lambda moment: moment.replace(tzinfo=None), {}),
    "typed and local": (lambda moment: _local(moment).replace(tzinfo=None), {"timezone": ZONE}),
    "iso": (lambda moment: _local(moment).isoformat(), {}),
    "utc": (lambda moment: f"{moment:%Y-%m-%d %H:%M:%S} UTC", {}),
    "offset after a space": (lambda moment: f"{_local(moment):%Y-%m-%d %H:%M:%S.0000000 %z}", {}),
    "hl7": (lambda moment: f"{_local(moment):%Y%m%d%H%M%S%z}", {}),
    "region": (lambda moment: f"{_local(moment):%d-%b-%y %I.%M.%S.%f %p} {ZONE}".upper(), {}),
    "abbreviation": _naive("%Y-%m-%d %H:%M:%S %Z"),
    "year first with pm": _naive("%Y-%m-%d %I:%M:%S %p"),
    "month first": _naive("%m/%d/%Y %H%M"),
    "day first": _naive("%d/%m/%Y %H:%M"),
    "sql server": _naive("%b %d %Y %I:%M%p"),
    "sas": _naive("%d%b%Y:%H:%M:%S"),
}


def _end(subject):
    return subject["origin"] + timedelta(hours=subject["hours"])


def followup(when, visits=1):
    rows = [
        {"subject_id": s["id"], "origin": when(s["origin"]), "time": when(_end(s)), "event": STATUSES[s["status"]]}
        for s in COHORT * visits
    ]
    return "followup", rows, {"distinct": visits > 1}, {"event": "death", "censored": "censored"}


def visits(when):
    return followup(when, visits=2)


def durations(when):
    rows = [{"subject_id": s["id"], "time": str(timedelta(hours=s["hours"])), "event": s["status"]} for s in COHORT]
    return "followup", rows, {}, {"event": 1}


def exits(when):
    rows = [
        {"subject_id": s["id"], "origin": when(s["origin"])}
        | {name: when(_end(s)) if s["status"] == code else None for code, name in enumerate(("seen", "died", "left"))}
        for s in COHORT
    ]
    layout = {"columns": {"end": "seen"}, "exits": {"death": "died", "discharge": "left"}}
    return "subjects", rows, layout, {"to_state": "death"}


def intervals(when):
    rows = [
        {"subject_id": s["id"], "start": start, "stop": stop, "to_state": status}
        for s in COHORT
        for start, stop, status in ((0.0, 1.5, 0), (1.5, float(s["hours"]), s["status"]))
    ]
    return "stays", rows, {}, {"to_state": 1, "censored": 0}


def long_risks():
    rows = [
        {"subject_id": s["id"], "model": model, "landmark": LANDMARK, "horizon": HORIZON, "risk": risk / 100}
        for s in COHORT
        for model, risk in s["risks"].items()
    ]
    return rows, {}


def wide_percentages():
    rows = [{"subject_id": s["id"], "risk_a": s["risks"]["a"], "risk_b": s["risks"]["b"]} for s in COHORT]
    wide = {"risk_a": {"model": "a"}, "risk_b": {"model": "b"}}
    return rows, {"wide": wide, "percent": True, "constants": {"landmark": LANDMARK, "horizon": HORIZON}}


def _typed(rows):
    """As typed formats must hold it: a column with any text is all text."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    for name, values in columns.items():
        if any(isinstance(value, str) for value in values):
            columns[name] = [None if value is None else str(value) for value in values]
    return pa.table(columns)


def as_csv(rows, path, rng, damage):
    delimiter, encoding = rng.choice(",;\t|"), rng.choice(["utf-8", "utf-8-sig"])
    mark, missing = rng.choice(".," if delimiter != "," else "."), rng.choice(["", "NA", "NULL"])

    def text(value):
        return missing if value is None else str(value).replace(".", mark if isinstance(value, float) else ".")

    lines = [[*rows[0], "note"], *([*map(text, row.values()), "Nîmes"] for row in rows)]
    if damage == "stray quote":
        line = rng.choice(lines[1:])
        line[rng.choice([-1, rng.randrange(len(line))])] = "<quote>"
    with open(path := path.with_suffix(".csv"), "w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(lines)
    path.write_text(path.read_text(encoding).replace("<quote>", '"5 ft'), encoding)
    return path


def as_parquet(rows, path, rng, damage):
    pq.write_table(_typed(rows), path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


def as_folder(rows, path, rng, damage):
    path.mkdir()
    whole = _typed(rows)
    parts = [whole[: len(rows) // 2], whole[len(rows) // 2 :]]
    if damage == "lost column":
        which = rng.randrange(2)
        parts[which] = parts[which].drop_columns(rng.choice(whole.column_names))
    for number, part in enumerate(parts):
        pq.write_table(part, path / f"part-{number}.parquet")
    return path


def as_xlsx(rows, path, rng, damage):
    with xlsxwriter.Workbook(path.with_suffix(".xlsx"), {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, rows[0])
        for number, row in enumerate(rows, 1):
            sheet.write_row(number, 0, (row | {"subject_id": str(row["subject_id"])}).values())
        if damage == "error cell":
            sheet.write_formula(rng.randint(1, len(rows)), rng.randrange(len(rows[0])), "=1/0", None, "#DIV/0!")
    return path.with_suffix(".xlsx")


def as_stata(rows, path, rng, damage):
    pytest.importorskip("pyreadstat")
    frame = _typed(rows).to_pandas().astype({"subject_id": str})
    texts = [name for name in frame if pd.api.types.is_string_dtype(frame[name].dropna())]
    frame.fillna(dict.fromkeys(texts, "")).to_stata(path.with_suffix(".dta"), write_index=False, version=118)
    return path.with_suffix(".dta")


def as_frame(rows, path, rng, damage):
    return rng.choice([pa.table, pl.from_arrow, pa.Table.to_pandas])(_typed(rows))


FORMATS = [as_csv, as_csv, as_parquet, as_folder, as_xlsx, as_stata, as_frame]
HISTORIES = [followup, exits, visits, durations, exits, intervals]
# Each kind of damage, with the formats that can have it.
DAMAGE = {
    "junk in a time": FORMATS,
    "unknown status": FORMATS,
    "error cell": [as_xlsx],
    "stray quote": [as_csv],
    "lost column": [as_folder],
}


def run(seed, folder, damage=None):
    rng = random.Random(seed)
    when, keys = list(TIMES.values())[seed % len(TIMES)]
    history = rng.choice([followup, visits, durations, intervals]) if damage == "unknown status" else None
    label, rows, layout, target = (history or HISTORIES[seed % len(HISTORIES)])(when)
    row = rng.choice(rows)
    if damage == "junk in a time":
        name = rng.choice([name for name in ("origin", "time", "seen", "died", "left", "stop") if row.get(name)])
        row[name] = rng.choice(["{} ?", "{} XYZ", "~{}", "{}:", "unknown", "{} 1"]).format(row[name])
    elif damage == "unknown status":
        row["event" if "event" in row else "to_state"] = rng.choice(["UNK", "Unknown", "-999", "Lost to follow-up"])
    formats = DAMAGE[damage] if damage else FORMATS
    source = formats[seed % len(formats)](rows, folder / "history", rng, damage)
    risks, risk_layout = rng.choice([long_risks, wide_percentages])()
    predictions = rng.choice(FORMATS)(risks, folder / "risks", rng, None)
    inputs = {label: {"source": source, **layout}, "predictions": {"source": predictions, **risk_layout}}
    return lmduck.validate(**inputs, **keys, **SETTINGS, target=target).metrics.drop_columns("target")


@pytest.fixture(scope="module")
def clean():
    history = table("subject_id time event", [(s["id"], s["hours"], s["status"]) for s in COHORT])
    risks = pa.Table.from_pylist(long_risks()[0])
    metrics = lmduck.validate(followup=history, predictions=risks, target={"event": 1}, **SETTINGS).metrics
    deaths = sum(s["status"] == 1 and LANDMARK < s["hours"] <= LANDMARK + HORIZON for s in COHORT)
    assert by_metric(metrics, model="a")["n_target"] == deaths > 5
    return metrics.drop_columns("target")


@pytest.mark.parametrize("seed", range(39))
def test_every_way_of_saving_gives_the_clean_result(seed, clean, tmp_path):
    assert_same(run(seed, tmp_path), clean)


@pytest.mark.parametrize("seed", range(100, 107))
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_harmless_or_refused(damage, seed, clean, tmp_path):
    try:
        metrics = run(seed, tmp_path, damage)
    except lmduck.InputError as error:
        assert "could not be run" not in str(error), "a refusal names its cause"
    else:
        assert_same(metrics, clean)
