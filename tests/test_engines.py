"""The same SQL on PostgreSQL and Spark. Both are started here, on loopback."""

import re
import tomllib
from collections import Counter

import pyarrow as pa
import pyarrow.csv
import pytest
import ward
from servers import PASSWORD, running_postgres, running_spark
from support import FIXTURES, assert_same, cohort, paths, table
from test_extracts import MEASURED, measurements
from test_weighting_in_sql import STUDIES, rounds

import lmduck
import lmduck.run.feed
from lmduck.engines.postgres import PostgresEngine
from lmduck.protocol import INPUTS

pytestmark = pytest.mark.engines

TABLES = ("metrics", "contrasts", "flow", "diagnostics", "bands", "landmark_differences", "subgroup_differences")


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module")
def spark():
    with running_spark() as server:
        yield server


@pytest.fixture(params=["postgres", "spark"])
def engine(request):
    return request.getfixturevalue(request.param)


def case(name):
    path = FIXTURES / name
    keys = tomllib.loads(path.read_text())
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    return keys | {
        name: pyarrow.csv.read_csv(path.parent / keys[name], convert_options=options)
        for name in ("followup", "stays", "predictions")
        if name in keys
    }


def uploaded(engine, keys):
    named = {}
    for name in keys.keys() & set(INPUTS):
        given = keys[name] if isinstance(keys[name], dict) else {"source": keys[name]}
        engine.put(name, given["source"])
        named[name] = given | {"source": name}
    return keys | named


def with_measurements():
    keys = ward.protocol() | {
        "measurements": {"source": measurements([(*row[:4], float(row[4])) for row in MEASURED if row[3] == "bili"])}
    }
    return keys | {"by": ["bili", "origin"], "bands": {"bili": [2], "origin": "month"}}


def test_people_are_counted_alike(engine):
    keys = cohort(1, n=200, landmarks=(2, 4)) | {"by": ["site", "x"], "bands": {"x": [0]}}
    keys |= {"uncertainty": {"cluster": "family"}, "subgroup_curves": False}
    here, there = lmduck.validate(**keys), lmduck.validate(**uploaded(engine, keys), connection=engine.connection)
    assert there.cohort == here.cohort and len(here.cohort) == 7
    found, expected = (sorted(map(str, each._description["people"].to_pylist())) for each in (there, here))
    assert found == expected and len(expected) > 4


def sojourn_paths():
    target = {
        "from_state": "A",
        "to_state": ["B", "D"],
        "kind": "reach",
        "clock": "state",
        "eligible": "sojourn < 4 or subject_id % 2 = 0",
    }
    return paths(2, n=200)[1] | {"target": target}


WEIGHTED = {
    "followed and sampled": lambda: STUDIES["sampled"]().protocol(),
    "pooled scores": lambda: STUDIES["scores"]().protocol(),
    "pooled rounds": lambda: rounds(by=["calendar"], bands={"calendar": "month"}).protocol(),
}
CASES = WEIGHTED | {
    "direct": lambda: case("ebmt4/direct_km.toml") | {"by": ["proph"], "uncertainty": {"across_landmarks": True}},
    "reach": lambda: case("ebmt4/reach_transient_km_year.toml"),
    "occupy with cox": lambda: case("ebmt4/occupy_cox.toml"),
    "bootstrap": lambda: case("mgus2/death_km.toml") | {"uncertainty": {"method": "bootstrap", "replicates": 40}},
    "score log": with_measurements,
    "zoned times": lambda: ward.protocol(ward.zoned),
    "chains and the state clock": sojourn_paths,
    "clusters": lambda: (
        cohort(1, n=200) | {"uncertainty": {"method": "bootstrap", "replicates": 20, "cluster": "family"}}
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_duckdb(engine, name):
    keys = CASES[name]()
    local = lmduck.validate(**keys)
    remote = lmduck.validate(**uploaded(engine, keys), connection=engine.connection)
    assert remote.provenance["engine"].lower().startswith(engine.dialect)
    for each in TABLES:
        assert_same(getattr(local, each), getattr(remote, each))
    assert local.checks["rule"].equals(remote.checks["rule"])
    if name == "score log":
        assert_same(local.rows(), remote.rows())
        assert_same(local.curves, remote.curves)


def test_ibis_tables_queries_and_awkward_text(engine):
    data = cohort(1)
    awkward = ["it's \\n" if site == "north" else '%s "x"' for site in data["followup"]["site"].to_pylist()]
    data["followup"] = data["followup"].drop_columns("site").append_column("site", pa.array(awkward))
    data["target"] |= {"eligible": "site = 'it''s \\n' or x > 0"}
    uploaded(engine, data)
    sources = {
        "followup": engine.connection.table("followup"),
        "predictions": {"query": "select * from predictions", "where": "risk > 0"},
    }
    assert_same(lmduck.validate(**data, by=["site"]).metrics, lmduck.validate(**data | sources, by=["site"]).metrics)
    with pytest.raises(lmduck.InputError, match="`predictions` is not in"):
        lmduck.validate(**data | {"followup": sources["followup"]})


def test_bad_input_is_refused(engine):
    stays = table("subject_id state start stop to_state", [(1, "A", 0, 5, "B"), (1, "B", 4, 9, None)])
    predictions = table("subject_id landmark horizon risk", [(1, 0, 5, float("nan")), (1, 0, 5, 0.5)])
    keys = uploaded(
        engine, {"stays": stays, "predictions": predictions, "target": {"from_state": "A", "to_state": "B"}}
    )
    audit = lmduck.check(**keys, connection=engine.connection)
    assert set(audit.checks["rule"].to_pylist()) == {"overlap", "risk_range", "duplicate_prediction"}
    with pytest.raises(lmduck.InputError, match="could not run a step"):
        lmduck.validate(**keys | {"stays": "nowhere"}, connection=engine.connection)


PRINTED = WEIGHTED | {
    "occupy": lambda: case("ebmt4/occupy_km.toml"),
    "two models by subgroup": lambda: cohort(1) | {"by": ["site"]},
    "zoned log": lambda: ward.protocol(ward.zoned),
}
KEY = ("landmark", "horizon", "group", "level", "model", "metric")
FORMS = {"whole": False, "stages": True}
# Each takes Spark about a minute.
ON_SPARK = [("two models by subgroup", "whole"), ("occupy", "stages"), ("zoned log", "stages")]


@pytest.mark.parametrize(
    ("engine", "name", "form"),
    [("postgres", name, form) for name in PRINTED for form in FORMS] + [("spark", *each) for each in ON_SPARK],
    indirect=["engine"],
)
def test_the_printed_query_runs(engine, name, form):
    keys = PRINTED[name]() | {"metrics": ["observed", "predicted", "auc", "brier"]}
    uploaded(engine, keys)
    expected = {tuple(map(row.get, KEY)): row for row in lmduck.validate(**keys).metrics.to_pylist()}
    rows = engine.rows(lmduck.sql_script(**keys, dialect=engine.dialect, stages=FORMS[form]))
    assert [row["problem"] for row in rows] == [None] * len(rows)
    rows = [row for row in rows if row["reference"] is None]
    assert Counter(tuple(map(row.get, KEY)) for row in rows) == Counter(list(expected))
    assert any(row["se"] for row in rows)
    for row in rows:
        own = expected[tuple(map(row.get, KEY))]
        for column, tolerance in (("estimate", 1e-9), ("se", 1e-6), ("lower", 1e-6), ("upper", 1e-6)):
            assert row[column] == pytest.approx(own[column], abs=tolerance), (column, row)


@pytest.mark.parametrize("form", FORMS)
def test_a_spark_script_names_a_problem_and_leaves_only_its_result(spark, form):
    followup = table("subject_id time event", [(1, 5.0, 1), (2, 7.0, 0)])
    predictions = table("subject_id landmark horizon risk", [(1, 0, 6, 1.5), (2, 0, 6, 0.5)])
    keys = {"followup": followup, "predictions": predictions, "target": {"event": 1}}
    uploaded(spark, keys)
    (row,) = spark.rows(lmduck.sql_script(**keys, dialect="spark", stages=FORMS[form]))
    assert row["estimate"] is None and "predictions.risk" in row["problem"]
    catalog = spark.session.catalog
    assert [each.name for each in catalog.listTables() if each.name.startswith("lm_")] == ["lm_result"]
    assert not catalog.databaseExists("lm_scratch")


@pytest.mark.parametrize(
    "followup",
    [
        "CDM.FollowUp",
        'Cdm."Ward.Stays"',
        {"query": "select * from CDM.FollowUp where Subject_ID is not null"},
        {"query": "select * from lm_as_large('CDM.FollowUp', 1000) as Stays"},
    ],
)
def test_the_printed_query_reads_the_table_that_a_run_reads(postgres, followup):
    keys = uploaded(postgres, cohort(1)) | {"followup": followup, "metrics": ["auc"]}
    postgres.owner.con.execute(
        """
        drop schema if exists cdm cascade; create schema cdm; grant usage on schema cdm to reader;
        create table cdm.followup as table followup; create table cdm."Ward.Stays" as table followup
        """
    )
    expected = lmduck.validate(**cohort(1), metrics=["auc"]).metrics["estimate"].to_pylist()
    rows = postgres.rows(lmduck.sql_script(**keys, connection=postgres.connection, dialect="postgres"))
    assert sorted(row["estimate"] for row in rows) == pytest.approx(sorted(expected), abs=1e-9)
    with pytest.raises(lmduck.InputError, match="cannot honour `pull`"):
        lmduck.sql_script(**keys, connection=postgres.connection, dialect="postgres", pull=True)


def many_cells(n_landmarks):
    return cohort(1, n=200, landmarks=[i / 8 for i in range(n_landmarks)], models=("a",))


def scans_in_postgres(postgres, keys):
    """By the server's own count, under the role that can only read."""

    def so_far():
        postgres.connection.con.execute("select pg_stat_force_next_flush()")
        scans = "select relname, seq_scan from pg_stat_user_tables where schemaname = 'public'"
        return Counter(dict(postgres.connection.con.execute(scans)))

    keys = uploaded(postgres, keys)
    postgres.owner.con.execute("select pg_stat_force_next_flush()")
    before = so_far()
    lmduck.validate(**keys, connection=postgres.connection)
    return so_far() - before


def test_postgres_reads_each_input_a_few_times(postgres, monkeypatch):
    few = scans_in_postgres(postgres, many_cells(2))
    assert few == {"followup": 6, "predictions": 2}
    # Each cell is now a batch of its own.
    monkeypatch.setattr(lmduck.run.feed, "_ROWS_IN_FLIGHT", 1)
    assert scans_in_postgres(postgres, many_cells(12)) == few
    assert scans_in_postgres(postgres, ward.protocol()) == {"subjects": 16, "events": 6, "scores": 9}


def test_postgres_values_arrive_unchanged(postgres):
    texts = ["", None, "NULL", 'a,"b"\n\\ {é}', "it's %s"]
    data = pa.table({"text": texts, "number": [0.1 + 0.2, None, float("inf"), 5e-324, -1e308]})
    postgres.put("awkward", data)
    with PostgresEngine(postgres.connection) as engine:
        for query, expected in [
            ("select * from awkward", data),
            ("select text from awkward", data.select(["text"])),
            ("select * from awkward where number > 1", data.slice(2, 1)),
            ("select * from awkward where false", data.slice(0, 0)),
        ]:
            pinned = engine.define("pinned", query, keep=True, is_small=True)
            assert engine.fetch(f"select * from {pinned}").equals(expected)


@pytest.mark.parametrize("make", [lambda: many_cells(2), ward.protocol], ids=["predictions", "log"])
def test_no_spark_job_scans_an_input_more_than_three_times(spark, make):
    keys = uploaded(spark, make())
    store = spark.session._jsparkSession.sharedState().statusStore()
    last = max(each.executionId() for each in listed(store.executionsList()))
    lmduck.validate(**keys, connection=spark.connection)
    spark.session.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    most = Counter()
    for execution in listed(store.executionsList()):
        if execution.executionId() > last:
            most |= Counter(files_scanned(store, execution.executionId()))
    assert most.keys() == keys.keys() & set(INPUTS) and max(most.values()) <= 3, most


def listed(sequence):
    return [sequence.apply(i) for i in range(sequence.size())]


def files_scanned(store, number):
    """The inputs whose scans gave rows during one of Spark's executions. A cached scan gives none."""
    counted, found = re.findall(r"(\d+) -> [1-9]", store.executionMetrics(number).mkString(" ")), {}
    for node in listed(store.planGraph(number).allNodes()):
        if node.name().startswith("Scan parquet"):
            (rows,) = (
                each.accumulatorId() for each in listed(node.metrics()) if each.name() == "number of output rows"
            )
            if str(rows) in counted:
                found[rows] = re.search(r"/(\w+)\.parquet", node.desc())[1]
    return found.values()


def test_credentials_stay_secret(postgres, tmp_path):
    keys = uploaded(postgres, cohort(1))
    lmduck.validate(**keys, connection=postgres.url).write(tmp_path)
    assert not [path for path in tmp_path.iterdir() if PASSWORD in path.read_text()]
    for url in (postgres.url.replace(PASSWORD, f"{PASSWORD}x"), postgres.url.replace(PASSWORD, f"1/{PASSWORD}")):
        with pytest.raises(lmduck.InputError, match="Cannot open `connection`") as refusal:
            lmduck.validate(**keys, connection=url.replace(":1/", ":x/"))
        assert PASSWORD not in str(refusal.value) and refusal.value.__context__ is None


def test_spark_failures_are_refusals(spark):
    keys = uploaded(spark, cohort(1))
    frame = spark.session.table("followup")
    for connection in (None, spark.connection):
        with pytest.raises(lmduck.InputError, match=r"`followup` is (an object of Spark's|not in Spark)"):
            lmduck.validate(**cohort(1) | {"followup": frame}, connection=connection)
    failing = {"query": "select * from followup where assert_true(subject_id is null, 'out of order') is null"}
    with pytest.raises(lmduck.InputError, match=r"could not run a step.*out of order"):
        lmduck.validate(**keys | {"followup": failing}, connection=spark.connection)
    spark.put("followup", cohort(1)["followup"]).unlink()
    with pytest.raises(lmduck.InputError, match=r"could not run a step.*followup\.parquet"):
        lmduck.validate(**keys, connection=spark.connection)
    assert not [each for each in spark.session.catalog.listTables() if re.match(r"lm[0-9a-f]{6}_", each.name)]
