import csv
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
import ward
from click.testing import CliRunner
from support import FIXTURES, PBC, ROOT, one, table

import lmduck
from lmduck.cli import commands

SMALL = FIXTURES / "edge" / "zero_followup"


def invoke(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_demo(tmp_path):
    printed = invoke("demo", tmp_path).stdout
    assert "365    full  287      37  0.129 (0.095, 0.173)" in printed and "1825  simple" in printed
    with (tmp_path / "results" / "metrics.csv").open() as file:
        assert next(csv.reader(file)) == [
            "target",
            "landmark",
            "horizon",
            "model",
            "group",
            "level",
            "metric",
            "threshold",
            "estimate",
            "se",
            "lower",
            "upper",
            "note",
        ]
    assert (tmp_path / "results" / "report.html").stat().st_size < 3_000_000
    (tmp_path / "protocol.toml").write_text("# Edited.")
    assert invoke("demo", tmp_path).exit_code == 2 and (tmp_path / "protocol.toml").read_text() == "# Edited."


def test_a_failed_run_leaves_earlier_results(tmp_path, monkeypatch):
    assert invoke("validate", SMALL / "protocol.toml", "--out", tmp_path, "--rows").exit_code == 0
    before = contents(tmp_path)
    refused = invoke("validate", FIXTURES / "edge" / "risk_in_percent" / "protocol.toml", "--out", tmp_path)
    assert refused.exit_code == 2 and refused.stderr.startswith("error: predictions.risk must lie in [0, 1]")

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", lambda *_, **__: full_disk())
        assert (
            "Free some space"
            in invoke("validate", FIXTURES / "edge" / "no_events" / "protocol.toml", "--out", tmp_path).stderr
        )
    assert contents(tmp_path) == before
    # Rows from an earlier run must not pass for this one's.
    invoke("validate", SMALL / "protocol.toml", "--out", tmp_path, "--set", "report=false")
    assert before.keys() - contents(tmp_path).keys() == {"rows.csv", "report.html"}


def test_an_input_is_never_replaced(tmp_path):
    source = shutil.copy(SMALL / "followup.csv", tmp_path / "flow.csv")
    refused = invoke("validate", "--followup", source, "--predictions", SMALL / "predictions.csv", "--out", tmp_path)
    assert refused.exit_code == 2 and contents(tmp_path) == {"flow.csv": (SMALL / "followup.csv").read_bytes()}


def test_check_and_explain():
    checked = invoke("check", PBC, "--set", "target.eligible=sex = 'f'")
    assert checked.exit_code == 0 and "rule not met" in checked.stdout and "AUC" not in checked.stdout
    assert invoke("check", FIXTURES / "edge" / "duplicate_prediction" / "protocol.toml").exit_code == 2
    assert (
        "evaluable        0   0.3   target     6    1.25"
        in invoke("explain", SMALL / "protocol.toml", "--subject", 3).stdout
    )


def test_init_drafts_a_protocol_that_runs(tmp_path):
    (tmp_path / "patients.csv").write_text(
        (SMALL / "followup.csv").read_text().replace("subject_id,time,event", "Patient ID,futime,status")
    )
    shutil.copy(SMALL / "predictions.csv", tmp_path)
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    assert 'Not used: "notes.csv"' in invoke("init", tmp_path).stdout
    assert one(lmduck.validate(tmp_path / "protocol.toml").metrics, metric="observed")["estimate"] == pytest.approx(
        0.375
    )


def test_help_and_import_load_nothing_heavy():
    script = "import sys, lmduck.cli; lmduck.cli.commands(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "validate" in loaded and not {"ibis", "matplotlib", "numba", "duckdb", "pyarrow", "numpy"} & set(loaded)


def test_numbers_alone_load_nothing_for_plots_or_resampling():
    script = f"import sys, lmduck; print(lmduck.validate({str(PBC)!r}), *sys.modules)"
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"ibis", "matplotlib", "numba", "sqlglot"} & set(finished.stdout.split()) and finished.stderr == ""


def duckdb_shell(query):
    script = "".join(f".read '{path}'\n" for path in sorted((ROOT / "sql").glob("*.sql"))) + query
    program = shutil.which("duckdb", path=Path(sys.executable).parent)
    return subprocess.run(
        [program, "-csv", "-noheader", "-bail"], input=script, capture_output=True, text=True, cwd=FIXTURES
    )


def test_the_sql_files_run_in_the_duckdb_shell():
    call = (
        "lm_validate('ebmt4/stays.csv', 'ebmt4/predictions_occupy_km.csv', from_state := 'Tx', to_state := "
        "'RecAE', kind := 'occupy', landmarks := [14], horizons := [371])"
    )
    printed = duckdb_shell(f"select estimate from {call} where model = 'full' and metric = 'auc';")
    assert float(printed.stdout) == pytest.approx(0.562166102938, abs=1e-10), printed.stderr
    refused = duckdb_shell(
        "from lm_validate_followup('edge/risk_in_percent/followup.csv', 'edge/risk_in_percent/predictions.csv');"
    )
    assert refused.returncode and "must lie in [0, 1]" in refused.stderr


def test_sql_prints_every_macro():
    assert duckdb.connect().execute(invoke("sql").stdout).sql("select lm_outcome_name(2)").fetchall() == [
        ("competing",)
    ]


@pytest.mark.parametrize(
    ("events", "absorbing", "message"),
    [
        ([(1, 1.0, "icu"), (1, 2.0, "ward")], ["icu", "death"], "absorbing state, yet the history goes on"),
        ([(1, 1.0, "icu"), (2, float("nan"), "ward")], None, "time is missing"),
    ],
)
def test_one_query_refuses_what_python_does(events, absorbing, message):
    tables = {
        "subjects": table("subject_id died end", [(1, 3.0, None), (2, None, 9.0)]),
        "events": table("subject_id time state", events),
        "predictions": table("subject_id landmark horizon risk", [(1, 0, 5, 0.5), (2, 0, 5, 0.4)]),
    }
    keys = tables | {
        "subjects": {"source": tables["subjects"], "exits": {"death": "died"}},
        "target": {"from_state": "start", "to_state": "icu", "absorbing": absorbing},
    }
    with pytest.raises(lmduck.InputError, match=message):
        lmduck.validate(**keys)
    connection = duckdb.connect()
    for name, data in tables.items():
        connection.register(name, data)
    assert message in connection.sql(lmduck.sql_script(**keys, dialect="duckdb")).fetchall()[0][5]


def test_a_protocol_as_one_query():
    connection, keys = duckdb.connect(), ward.protocol()
    for name in ("subjects", "events", "scores"):
        connection.register(name, keys[name]["source"])
    found = {row[3]: row[4] for row in connection.sql(lmduck.sql_script(**keys, dialect="duckdb")).fetchall()}
    assert (found["observed"], found["n_eligible"]) == (pytest.approx(4 / 7), 9)

    connection.execute(
        f"create table f as from '{SMALL}/followup.csv'; create table p as from '{SMALL}/predictions.csv'"
    )
    query = invoke("sql", "--followup", "f", "--predictions", "p", "--dialect", "duckdb").stdout
    assert {row[3]: row[4] for row in connection.sql(query).fetchall()}["observed"] == pytest.approx(0.375)
    connection.execute("update p set risk = 100 * risk")
    (row,) = connection.sql(query).fetchall()
    assert row[:5] == (None,) * 5 and "must lie in [0, 1]" in row[5]
    assert (
        "cannot honour `censoring.model`"
        in invoke("sql", FIXTURES / "pbcseq" / "cox.toml", "--dialect", "spark").stderr
    )


def test_stages_are_commented_and_leave_only_the_result():
    connection = duckdb.connect()
    connection.execute(
        f"create table f as from '{SMALL}/followup.csv'; create table p as from '{SMALL}/predictions.csv'"
    )
    script = invoke("sql", "--followup", "f", "--predictions", "p", "--stages").stdout
    assert script.count("\n-- Stage ") == script.count("create or replace temporary table") > 10
    for _ in range(2):
        assert {row[3]: row[4] for row in connection.sql(script).fetchall()}["observed"] == pytest.approx(0.375)
        assert connection.sql("select table_name from duckdb_tables() where temporary").fetchall() == [("lm_result",)]
        assert connection.sql("from duckdb_views() where not internal").fetchall() == []


def test_options_of_sql_that_do_not_go_together():
    assert "needs a protocol" in invoke("sql", "--stages").stderr
    assert "one or the other" in invoke("sql", "--followup", "f", "--predictions", "p", "--persistent").stderr


def test_a_path_and_other_keys_of_its_input_go_together(tmp_path):
    (tmp_path / "protocol.toml").write_text('followup = "old.csv"\npredictions = "risks.csv"\n')
    (tmp_path / "risks.csv").write_text("subject_id,landmark,horizon,risk\n1,0,10,0.1\n2,0,10,0.2\n3,0,10,0.3\n")
    for name, second in (("old", 20), ("new", 4)):
        (tmp_path / f"{name}.csv").write_text(f"subject_id,time,event,who\n1,2,1,a\n2,{second},1,a\n3,20,0,a\n")
    options = ["--followup", tmp_path / "new.csv", "--set", "followup.where=who <> 'b'''", "--out", tmp_path / "out"]
    assert invoke("validate", tmp_path / "protocol.toml", *options).exit_code == 0
    with (tmp_path / "out" / "metrics.csv").open() as file:
        (observed,) = (row["estimate"] for row in csv.DictReader(file) if row["metric"] == "observed")
    assert float(observed) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["validate", PBC, "--followup", "a.csv", "--set", "followup=b.csv"], "both give the source"),
        (["validate", PBC, "--followup", ""], "`source` is empty"),
        (["sql", PBC, "--set", "dialect=spark"], "not a key of the protocol"),
    ],
)
def test_options_are_never_dropped(arguments, message):
    refused = invoke(*arguments)
    assert refused.exit_code == 2 and message in refused.stderr
