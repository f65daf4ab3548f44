"""The same SQL on PostgreSQL and Spark. Both are started here, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import ibis
import pyarrow as pa
import pyarrow.csv
import pytest
import ward
from support import FIXTURES, assert_same, cohort, paths, table
from test_extracts import MEASURED, measurements

import lmduck
from lmduck.protocol import INPUTS

pytestmark = pytest.mark.engines

PASSWORD = "Tr0ub4dor"
TABLES = ("metrics", "contrasts", "flow", "diagnostics", "bands", "landmark_differences", "subgroup_differences")


class Postgres:
    dialect = "postgres"

    def __init__(self, port):
        self.owner = ibis.postgres.connect(
            host="127.0.0.1", port=port, user="owner", password=PASSWORD, database="postgres"
        )
        self.owner.con.execute(
            f"""
            create role reader login password '{PASSWORD}';
            alter role reader set default_transaction_read_only = on;
            alter role reader set timezone = 'Pacific/Auckland';
            revoke temporary on database postgres from public;
            alter default privileges grant select on tables to reader
            """
        )
        self.url = f"postgres://reader:{PASSWORD}@127.0.0.1:{port}/postgres"
        self.connection = ibis.connect(self.url)

    def put(self, name, data):
        self.owner.create_table(name, schema=ibis.Schema.from_pyarrow(data.schema), overwrite=True)
        with self.owner.con.cursor().copy(f"copy {name} from stdin") as copy:
            for row in data.to_pylist():
                copy.write_row(list(row.values()))

    def rows(self, sql):
        cursor = self.owner.con.execute(sql)
        while cursor.nextset():
            pass
        return cursor.fetchall()


class Spark:
    dialect = "spark"

    def __init__(self, session):
        self.session, self.connection = session, ibis.pyspark.connect(session)
        session.conf.set("spark.sql.session.timeZone", "Europe/Berlin")

    def put(self, name, data):
        from pyspark.sql.pandas.types import from_arrow_schema

        schema = from_arrow_schema(data.schema, prefer_timestamp_ntz=True)
        self.session.createDataFrame(data.to_pylist(), schema).coalesce(2).createOrReplaceTempView(name)

    def rows(self, sql):
        return self.session.sql(sql).collect()


@pytest.fixture(scope="module")
def postgres():
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    # PostgreSQL refuses to run as root.
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        if user:
            shutil.chown(folder, **user)
        Path(folder, "password").write_text(PASSWORD)

        def run(program, *arguments):
            subprocess.run(
                [programs / program, "-D", f"{folder}/data", *arguments],
                check=True,
                cwd=folder,
                stdout=subprocess.DEVNULL,
                **user,
            )

        run(
            "initdb",
            "-U",
            "owner",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "--no-sync",
            "-E",
            "UTF8",
            "--no-locale",
        )
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "start")
        try:
            yield Postgres(port)
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(scope="module")
def spark():
    import pyspark
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_HOME=pyspark.__path__[0], PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "2g",
    }
    session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    yield Spark(session)
    session.stop()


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


def sojourn_paths():
    target = {
        "from_state": "A",
        "to_state": ["B", "D"],
        "kind": "reach",
        "clock": "state",
        "eligible": "sojourn < 4 or subject_id % 2 = 0",
    }
    return paths(2, n=200)[1] | {"target": target}


CASES = {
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


@pytest.mark.parametrize(
    "make", [lambda: case("ebmt4/occupy_km.toml"), lambda: cohort(1), lambda: ward.protocol(ward.zoned)]
)
def test_the_printed_query_runs(engine, make):
    keys = make()
    uploaded(engine, keys)
    expected = {
        (row["landmark"], row["horizon"], row["model"], row["metric"]): row["estimate"]
        for row in lmduck.validate(**keys).metrics.to_pylist()
    }
    rows = engine.rows(lmduck.sql_script(**keys, dialect=engine.dialect))
    assert len(rows) >= 17
    for *key, estimate, problem in rows:
        assert problem is None and estimate == pytest.approx(expected[tuple(key)], abs=1e-9)


def test_credentials_stay_secret(postgres, tmp_path):
    keys = uploaded(postgres, cohort(1))
    lmduck.validate(**keys, connection=postgres.url).write(tmp_path)
    assert not [path for path in tmp_path.iterdir() if PASSWORD in path.read_text()]
    for url in (postgres.url.replace(PASSWORD, f"{PASSWORD}x"), postgres.url.replace(PASSWORD, f"1/{PASSWORD}")):
        with pytest.raises(lmduck.InputError, match="Cannot open `connection`") as refusal:
            lmduck.validate(**keys, connection=url.replace(":1/", ":x/"))
        assert PASSWORD not in str(refusal.value) and refusal.value.__context__ is None
