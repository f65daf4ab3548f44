"""The shell's macros against Python, which is itself held to the twin and to reference answers."""

import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import ward
from support import cohort, paths, rows_of, shell, table

import lmduck
from lmduck.catalogue import METRICS
from lmduck.engines import macros

LABELS = ("landmark", "horizon", "model", "group", "level", "metric", "threshold", "risk_group", "status", "reference")
UNCERTAINTY = ("se", "lower", "upper", "p_value")
REPORTS = ("metrics", "contrasts", "calibration", "flow")
FOLLOWUP = "lm_validate_followup('followup', 'predictions', event := 1"


@pytest.fixture(scope="module")
def connection():
    return shell()


def load(connection, data):
    for name, given in data.items():
        given = given["source"] if isinstance(given, dict) and "source" in given else given
        if isinstance(given, pa.Table):
            connection.from_arrow(given).query("given", f"create or replace table {name} as from given")


def ask(connection, query):
    return connection.sql(query).to_arrow_table()


def assert_agrees(in_sql, in_python, names):
    """Both have the same rows, apart from the metrics that only Python gives."""
    labels = [name for name in LABELS if name in in_sql.column_names]
    found = {tuple(row[name] for name in labels): row for row in in_sql.to_pylist()}
    expected = {
        tuple(row[name] for name in labels): row
        for row in in_python.to_pylist()
        if "metric" not in row or row["metric"] in names or row["metric"].startswith("n_")
    }
    assert len(found) == len(in_sql) and found.keys() == expected.keys()
    for key, row in found.items():
        for name in row.keys() - {*labels, "note"}:
            tolerance = 1e-6 if name in UNCERTAINTY else 1e-9
            value = expected[key][name]
            assert row[name] == (None if value is None else pytest.approx(value, abs=tolerance, rel=0)), (key, name)
        if "note" in row and row["metric"] != "n_eligible":
            assert (row["note"] is None) == (expected[key]["note"] is None), key


def sql_metrics(connection):
    return ask(connection, "from lm_metric_list()")["metric"].to_pylist()


def with_column(data, name, column, values):
    given = data[name]
    return data | {name: given.set_column(given.column_names.index(column), column, pa.array(values))}


def tied():
    return cohort(1, n=150, landmarks=(0, 2))


def untied():
    data, rng = tied(), np.random.default_rng(2)
    data = with_column(data, "followup", "time", data["followup"]["time"].to_numpy() - rng.random(150))
    data = with_column(data, "followup", "site", [[None, "a", "b"][i % 3] for i in range(150)])
    return with_column(data, "predictions", "risk", data["predictions"]["risk"].to_numpy() + rng.random(600) / 20)


def running_out():
    """Follow-up ends early in the south, so its stratum cannot be weighted at the first landmark."""
    data = cohort(3, n=90, landmarks=(0, 2), horizon=6)
    time, event = (data["followup"][name].to_numpy() for name in ("time", "event"))
    is_cut = (np.array(data["followup"]["site"]) == "south") & (time > 7)
    data = with_column(data, "followup", "time", np.where(is_cut, 7, time))
    return with_column(data, "followup", "event", np.where(is_cut, 0, event))


def sparse():
    """Subgroups with no target, and a landmark at which nobody is left."""
    return cohort(4, n=14, landmarks=(0, 3, 500))


def patchy():
    """Float32 risks, some of them missing."""
    data = tied()
    risks = [None if i % 11 == 0 else risk for i, risk in enumerate(data["predictions"]["risk"].to_pylist())]
    return with_column(data, "predictions", "risk", pa.array(risks, pa.float32()))


OPTIONS = {
    "plain": ("", {}),
    "subgroups": (
        ", subgroups := ['site'], eligible := 'x > -1'",
        {"by": ["site"], "target": {"event": 1, "eligible": "x > -1"}},
    ),
    "everything": (
        ", subgroups := ['site'], strata := ['site'], cluster := 'family', confidence := 0.9",
        {"by": ["site"], "censoring": {"strata": ["site"]}, "uncertainty": {"cluster": "family", "level": 0.9}},
    ),
    "strata": (", strata := ['site']", {"censoring": {"strata": ["site"]}}),
}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (tied, "plain"),
        (tied, "everything"),
        (untied, "subgroups"),
        (untied, "strata"),
        (running_out, "everything"),
        (running_out, "subgroups"),
        (sparse, "subgroups"),
        (sparse, "everything"),
        (patchy, "subgroups"),
    ],
)
def test_the_whole_job_and_stored_rows_equal_python(connection, make, options):
    data, (arguments, keys), names = make(), OPTIONS[options], sql_metrics(connection)
    load(connection, data)
    result = lmduck.validate(**data | keys, thresholds=[0, 0.3, 0.7], reference="a", calibration={"groups": 4})
    connection.execute(f"create or replace table coded as from {FOLLOWUP}, report := 'rows')")
    for report in REPORTS:
        own = {
            "metrics": arguments + ", thresholds := [0, 0.3, 0.7]",
            "contrasts": arguments + ", thresholds := [0, 0.3, 0.7], reference := 'a'",
            "calibration": arguments + ", groups := 4",
            "flow": arguments.split(", strata")[0],
        }[report]
        for query in (f"from {FOLLOWUP}{own}, report := '{report}')", f"from lm_report_{report}('coded'{own})"):
            assert_agrees(ask(connection, query), getattr(result, report), names)


@pytest.mark.parametrize("make", [tied, patchy])
def test_prespecified_risk_groups(connection, make):
    load(connection, data := make())
    expected = lmduck.validate(**data, calibration={"cuts": [0.3, 0.7]}).calibration
    connection.execute(f"create or replace table coded as from {FOLLOWUP}, report := 'rows')")
    for call in (f"{FOLLOWUP}, report := 'calibration'", "lm_report_calibration('coded'"):
        assert_agrees(ask(connection, f"from {call}, cuts := [0.3, 0.7])"), expected, [])


def test_point_scores(connection):
    data = tied()
    risks, is_points = data["predictions"]["risk"].to_numpy(), np.array(data["predictions"]["model"]) == "b"
    data = with_column(data, "predictions", "risk", np.where(is_points, (risks * 10).round(), risks))
    load(connection, data)
    data["predictions"] = {"source": data["predictions"], "points": ["b"]}
    result = lmduck.validate(**data, thresholds=[0.5, 4], reference="a")
    connection.execute(f"create or replace table coded as from {FOLLOWUP}, points := ['b'], report := 'rows')")
    for report, own in [("metrics", ""), ("contrasts", ", reference := 'a'")]:
        for call in (f"{FOLLOWUP}, points := ['b'], report := '{report}'", f"lm_report_{report}('coded'"):
            found = ask(connection, f"from {call}{own}, thresholds := [0.5, 4])")
            assert_agrees(found, getattr(result, report), sql_metrics(connection))


@pytest.mark.parametrize(("kind", "clock"), [("direct", "state"), ("reach", "origin"), ("occupy", "origin")])
def test_stays(connection, kind, clock):
    load(connection, data := paths(1)[1])
    result = lmduck.validate(**data, target={"from_state": "A", "to_state": "B", "kind": kind, "clock": clock})
    call = (
        f"lm_validate('stays', 'predictions', from_state := 'A', to_state := 'B', kind := '{kind}', clock := '{clock}'"
    )
    for report in ("metrics", "flow"):
        found = ask(connection, f"from {call}, report := '{report}')")
        assert_agrees(found, getattr(result, report), sql_metrics(connection))


WARD = """lm_validate_subjects('subjects{0}', 'scores{0}', events := 'events{0}',
    exits := {{'death': 'died', 'discharge': 'left'}},
    ties := ['death', 'discharge'], from_state := 'ward', to_state := ['icu', 'death'],
    landmarks := 24, horizons := 48, max_age := 24, time_unit := 'hours'"""


@pytest.mark.parametrize("stamp", [ward.naive, ward.zoned, ward.berlin_text])
def test_raw_tables_and_a_score_log(connection, stamp):
    load(connection, keys := ward.protocol(stamp))
    result = lmduck.validate(**keys)
    rows = (
        f"select status, risk, score_age, outcome, time from {WARD.format('')}, report := 'rows') order by subject_id"
    )
    assert connection.sql(rows).fetchall() == ward.EXPECTED
    for report in ("metrics", "flow"):
        found = ask(connection, f"from {WARD.format('')}, report := '{report}')")
        assert_agrees(found, getattr(result, report), sql_metrics(connection))
    checks = ask(connection, f"from {WARD.format('')}, report := 'checks')")
    assert set(checks["rule"].to_pylist()) == {finding.rule for finding in result.findings}
    assert [row["example"] for row in checks.to_pylist() if row["rule"] == "absorbing"] == [", ".join(result.absorbing)]


@pytest.mark.parametrize(
    ("available", "is_noted"), [("", True), (", 0 as available", True), (", 0.5 as available", False)]
)
def test_a_log_without_delays_is_noted(connection, available, is_noted):
    load(connection, {"followup": table("subject_id time event", [(1, 2.0, 1), (2, 5.0, 0)])})
    connection.execute(
        f"create or replace table scores as select subject_id, 0 as time, 0.5 as risk {available} from followup"
    )
    call = "lm_validate_followup('followup', 'scores', event := 1, landmarks := 1, horizons := 2, max_age := 9"
    tables = {name: ask(connection, f"from {name}") for name in ("followup", "scores")}
    tables["scores"] = {"source": tables["scores"], "max_age": 9}
    result = lmduck.validate(**tables, target={"event": 1}, landmarks=[1], horizons=[2])
    for checks in (ask(connection, f"from {call}, report := 'checks')"), result.checks):
        assert ("no_available" in checks["rule"].to_pylist()) == is_noted


def test_the_real_shell_reads_raw_files(tmp_path):
    for name in ("subjects", "events", "scores"):
        pyarrow.csv.write_csv(ward.protocol()[name]["source"], tmp_path / f"{name}.csv")
    query = f"select estimate from {WARD.format('.csv')}) where metric = 'observed';"
    printed = subprocess.run(
        [Path(sys.executable).with_name("duckdb"), "-bail", "-csv", "-noheader"],
        input=f"{macros.script()}\n{query}",
        cwd=tmp_path,
        text=True,
        capture_output=True,
        check=True,
    )
    assert float(printed.stdout) == pytest.approx(4 / 7, abs=1e-12)


def test_strata_with_odd_levels_stay_apart(connection):
    data = tied()
    is_north = np.array(data["followup"]["site"]) == "north"
    for name, levels in {"first": ("a|b", "a"), "second": ("c", "b|c")}.items():
        data["followup"] = data["followup"].append_column(name, pa.array(np.where(is_north, *levels)))
    load(connection, data)
    expected = lmduck.validate(**data, censoring={"strata": ["site"]}).metrics
    assert_agrees(
        ask(connection, f"from {FOLLOWUP}, strata := ['first', 'second'])"), expected, sql_metrics(connection)
    )


def test_warnings_come_back_as_rows(connection):
    load(connection, running_out())
    checks = ask(connection, f"from {FOLLOWUP}, strata := 'site', report := 'checks')")
    assert [row["landmark"] for row in rows_of(checks, rule="followup_runs_out", severity="warning")] == [2]
    assert rows_of(checks, rule="ineligible", severity="note")
    (row,) = rows_of(ask(connection, f"from {FOLLOWUP}, strata := 'site')"), metric="n_eligible", landmark=2, model="a")
    assert row["note"].startswith("Warning: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("subgroup := 'site'", "subgroup"),
        ("subgroups := 'sight'", "sight"),
        ("subgroups := ['site', 'site']", "`subgroups`.*twice"),
        ("subgroups := 'event'", "event"),
        ("strata := 'sight'", "sight"),
        ("cluster := 'famly'", "famly"),
        ("time_unit := 'hour'", "time_unit.*'hour'.*hours"),
        ("dates := 'noon'", "dates.*'noon'"),
        ("clock := 'State'", "clock.*'State'"),
        ("report := 'flows'", "report.*'flows'"),
        ("metrics := ['auroc']", "metrics.*'auroc'"),
        ("metrics := ['auroc'], report := 'flow'", "metrics.*'auroc'"),
        ("metrics := ['ppv']", "needs `thresholds`"),
        ("thresholds := [20]", r"`thresholds` must lie in \[0, 1\]"),
        ("thresholds := [0.2, null]", "`thresholds`"),
        ("confidence := 95", "`confidence`"),
        ("report := 'contrasts'", "need a `reference`"),
        ("report := 'contrasts', reference := 'c'", "`c`|'c'"),
        ("report := 'calibration', groups := 0", "`groups`"),
        ("report := 'calibration', groups := 2.5", "`groups`"),
        ("report := 'calibration', cuts := [10, 20]", "`cuts`"),
        ("report := 'calibration', cuts := [0.2, 0.2]", "`cuts`"),
        ("horizons := -6", "`horizons`"),
        ("landmarks := [2, null]", "`landmarks`"),
        ("max_age := -1", "`max_age`|scores.time"),
        ("points := 'c'", "`c`|'c'"),
    ],
)
def test_a_bad_option_is_refused(connection, arguments, message):
    load(connection, tied())
    with pytest.raises(duckdb.Error, match=message):
        connection.sql(f"select count(*) from {FOLLOWUP}, {arguments})").fetchall()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("alter table followup drop column time", "followup.time is a missing column. Give"),
        ("alter table predictions drop column landmark", "predictions.landmark is a missing column.*`max_age`"),
        ("update predictions set risk = risk * 100", "predictions.risk.*100"),
        ("update followup set family = null where subject_id = 3", "followup.family"),
        ("insert into followup from followup limit 1", "followup.subject_id"),
    ],
)
def test_an_error_names_the_input_and_column(connection, change, message):
    load(connection, tied())
    connection.execute(change)
    with pytest.raises(duckdb.Error, match=message):
        connection.sql(f"from {FOLLOWUP}, cluster := 'family') where metric = 'auc'").fetchall()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("insert into coded from coded limit 1", "rows.subject_id"),
        ("delete from coded where model = 'b' and subject_id = 3", "rows.model"),
        ("delete from coded", "no rows"),
    ],
)
@pytest.mark.parametrize("report", ["metrics", "flow"])
def test_stored_rows_that_no_longer_pair_up_are_refused(connection, change, message, report):
    load(connection, tied())
    connection.execute(f"create or replace table coded as from {FOLLOWUP}, report := 'rows'); {change}")
    with pytest.raises(duckdb.Error, match=message):
        connection.sql(f"from lm_report_{report}('coded')").fetchall()


@pytest.mark.parametrize("sojourn", ["2", "[3, 1]", "[1, 2, 3]"])
def test_a_bad_sojourn_is_refused(connection, sojourn):
    load(connection, paths(1)[1])
    with pytest.raises(duckdb.Error, match="`sojourn`"):
        ask(
            connection,
            f"from lm_validate('stays', 'predictions', from_state := 'A', to_state := 'B', sojourn := {sojourn})",
        )


def test_the_landmark_table(connection):
    stays = table("subject_id state start stop to_state", [(1, "well", 0, 3, "dead"), (2, "well", 0, 9, None)])
    measurements = table("subject_id time name value", [(1, 0, "bun", 5), (1, 1, "bun", 6), (1, 2.5, "bun", 7)])
    load(connection, {"stays": stays, "measurements": measurements})
    call = "lm_landmark_table('stays', 'measurements', [2], 4, from_state := 'well', to_state := 'dead')"
    found = connection.sql(
        f"select subject_id::integer, outcome, name, value::double from {call} order by all"
    ).fetchall()
    assert found == [(1, "target", "bun", 6), (2, "event_free", None, None)]


def test_sql_knows_the_catalogue_and_the_version(connection):
    names = sql_metrics(connection)
    assert set(names) <= METRICS.keys()
    at_thresholds = [row["metric"] for row in rows_of(ask(connection, "from lm_metric_list()"), family="threshold")]
    found = connection.sql("select lm_metric_names(), lm_threshold_metric_names(), lm_version()").fetchall()
    assert found == [(names, at_thresholds, lmduck.__version__)]
