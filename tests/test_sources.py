"""Every kind of input gives the same answer."""

import duckdb
import ibis
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same, by_metric, cohort, one, table

import lmduck

DATA = cohort(1)
NAMES = ("followup", "predictions")


@pytest.fixture(scope="module")
def expected():
    return lmduck.validate(**DATA, by=["site"]).metrics


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: data.to_pandas(),
        lambda data: data.to_pandas().set_index("subject_id"),
        lambda data: data.to_pandas().astype({"subject_id": "category"}),
        lambda data: data.to_pandas().astype(str),
        lambda data: data.to_pandas().astype(object).assign(junk=[object()] * len(data)),
        lambda data: data.to_reader(),
        pl.from_arrow,
        lambda data: pl.from_arrow(data).lazy(),
        ibis.memtable,
        lambda data: duckdb.connect().from_arrow(data),
    ],
)
def test_tables_in_memory(convert, expected):
    result = lmduck.validate(**DATA | {name: convert(DATA[name]) for name in NAMES}, by=["site"])
    assert_same(result.metrics, expected)


def test_parquet_globs_and_partitions(tmp_path, expected):
    pq.write_to_dataset(DATA["followup"], tmp_path / "it's [here]", partition_cols=["site"])
    pq.write_to_dataset(DATA["predictions"], tmp_path / "risks", partition_cols=["landmark", "model"])
    sources = {"followup": tmp_path / "it's [here]", "predictions": str(tmp_path / "risks" / "**" / "*.parquet")}
    assert_same(lmduck.validate(**DATA | sources, by=["site"]).metrics, expected)


def test_a_database_is_only_read(tmp_path, expected):
    path = tmp_path / "ehr.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute("create schema study")
        for name in NAMES:
            connection.from_arrow(DATA[name]).create(f"study.{name}")
    before = path.read_bytes()
    sources = {"followup": "study.followup", "predictions": {"query": "from study.predictions -- all of them"}}
    assert_same(lmduck.validate(**DATA | sources, database=path, by=["site"]).metrics, expected)
    assert_same(lmduck.validate(**DATA | sources, connection=f"duckdb://{path}", by=["site"]).metrics, expected)
    with pytest.raises(lmduck.InputError, match="single piece of SQL"):
        lmduck.validate(
            **DATA | sources | {"predictions": {"query": "select 1); drop table study.followup; --"}}, database=path
        )
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("wrap", [lambda connection: connection, ibis.duckdb.from_connection])
def test_a_connection_is_left_as_it_was(wrap, expected):
    connection = duckdb.connect()
    connection.register("followup", DATA["followup"])
    result = lmduck.validate(**DATA | {"followup": "followup"}, connection=wrap(connection), by=["site"])
    assert_same(result.metrics, expected)
    assert connection.execute("show tables").fetchall() == [("followup",)]


def test_mappings_apply_at_once_and_where_is_counted(expected):
    swapped = DATA["followup"].rename_columns({"time": "event", "event": "time", "site": 'the "site"; --'})
    extra = pa.concat_tables([swapped, swapped.slice(0, 3).set_column(0, "subject_id", pa.array([-1, -2, -3]))])
    followup = {
        "source": extra,
        "columns": {"time": "event", "event": "time", "site": 'the "site"; --'},
        "where": "subject_id >= 0",
    }
    result = lmduck.validate(**DATA | {"followup": followup}, by=["site"])
    assert_same(result.metrics, expected)
    assert one(result.checks, rule="where")["count"] == 3


@pytest.mark.parametrize(
    "ids",
    [
        [1.0, 2.0, 3.0],
        ["1", "2.00", "3.0"],
        pa.array([1, 2, 3]).cast(pa.decimal128(38, 0)),
        pa.array([1, 2, 3], pa.uint64()),
    ],
)
@pytest.mark.parametrize("events", [[1.0, 0.0, 1.0], ["1", "0", "1.0"], [True, False, True]])
def test_ids_and_codes_match_across_types(ids, events):
    followup = pa.table({"subject_id": ids, "time": [1, 20, 30], "event": events})
    predictions = table("subject_id landmark horizon risk", [(i, 0, 10, 0.5) for i in (1, 2, 3)])
    counts = by_metric(lmduck.validate(followup=followup, predictions=predictions).metrics)
    assert (counts["n_evaluable"], counts["n_target"]) == (3, 1)


def test_float32_values_mean_what_they_say():
    followup = pd.DataFrame({"subject_id": [1, 2, 3], "time": np.float32([0.1, 0.8, 5]), "event": [1, 1, 0]})
    predictions = pd.DataFrame(
        {"subject_id": [1, 2, 3], "landmark": 0.1, "horizon": 0.7, "risk": np.float32([0.5, 0.7, 0.1])}
    )
    found = by_metric(lmduck.validate(followup=followup, predictions=predictions, thresholds=[0.7]).metrics)
    assert (found["n_eligible"], found["n_target"], found["sensitivity"]) == (2, 1, 1)


def test_a_missing_value_is_a_level_and_periods_are_subgroups():
    frame = DATA["followup"].to_pandas()
    frame["site"] = frame.site.where(frame.subject_id >= 10)
    frame["seen"] = pd.Timestamp("2020-12-02") + pd.to_timedelta(frame.subject_id, "D")
    keys = DATA | {"followup": frame, "by": ["site", "seen"]}

    def sizes(bands):
        flow = lmduck.check(**keys, bands={"seen": bands}).flow.to_pandas()
        return flow[flow.group != "all"].groupby("level").n.sum().to_dict()

    assert sizes("year").items() >= {"(missing)": 10, "2020": 30, "2021": 30}.items()
    assert sizes("quarter")["2021-Q1"] == sizes("month")["2020-12"] == 30
    assert sizes([pd.Timestamp("2020-12-12").date()])["< 2020-12-12"] == 10
