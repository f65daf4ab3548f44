"""Python, the DuckDB shell and the printed query give the same numbers and the same refusals."""

import math
import os
import subprocess
import sys

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from routes import SQL_ROUTES, Study, assert_same_numbers, in_python, in_shell, run_script, staged
from support import cohort, paths, table

import lmduck

ORIGIN = "timestamp '2024-02-27 09:30' + to_hours(subject_id)"


def moment(column):
    return f"{ORIGIN} + to_minutes(cast(60 * {column} as bigint))"


def followup(models=("a",)):
    data = cohort(1, 120, (0, 2), models=models)
    return Study({name: data[name] for name in ("followup", "predictions")}, {"target": {"event": 1}})


def stays(**target):
    return Study(paths(2, 150)[1], {"target": {"from_state": "A", "to_state": "B"} | target})


def long_stays():
    return stays(to_state="D").changed(
        "stays",
        """select subject_id, 'A' as state, start, 3 * stop as stop, possible as to_state,
            cast(subject_id % 3 = if(possible = 'D', 0, 1) as integer) as status
        from given, unnest(['D', 'E']) as moves (possible) where start = 0 and state = 'A'""",
    )


def subjects(n=120):
    rng = np.random.default_rng(3)
    left, fate = rng.integers(3, 20, n).astype(float), rng.choice(["died", "home", "end"], n)
    columns = {name: pa.array(left, mask=fate != name) for name in ("died", "home", "end")}
    moves = [(i, 0.0, "ward") for i in range(n)] + [(i, left[i] - 1.5, "icu") for i in range(0, n, 3)]
    tables = {
        "subjects": pa.table({"subject_id": range(n), "site": rng.choice(["north", "south"], n)} | columns),
        "events": table("subject_id time state", moves),
        "predictions": table(
            "subject_id landmark horizon risk", [(i, s, 6, rng.integers(1, 20) / 20) for i in range(n) for s in (1, 4)]
        ),
    }
    target = {"from_state": "ward", "to_state": ["icu", "death"]}
    return Study(tables, {"target": target}, {"subjects": {"exits": {"death": "died", "discharge": "home"}}})


def logged(study, models=("a", "b"), n=120):
    """A score log in place of the predictions. Some scores arrive late, and some go stale."""
    rng = np.random.default_rng(4)
    rows = [
        (i, model, time, time + rng.choice([0, 0, 1.5]), rng.integers(1, 20) / 20)
        for i in range(n)
        for model in models
        for time in (0.0, 0.5, 2.0, 3.5)
        if rng.random() < 0.8
    ]
    tables = {name: data for name, data in study.tables.items() if name != "predictions"}
    tables["scores"] = table("subject_id model time available risk", rows)
    keys = study.keys | {"landmarks": [1, 4], "horizons": [3, 6]}
    return Study(tables, keys, study.input_keys | {"scores": {"max_age": 2}})


def timestamped():
    times = ", ".join(f'{moment(f"given.{name}")} as "{name}"' for name in ("died", "home", "end"))
    return (
        logged(subjects(), ["a"])
        .changed("subjects", f"select * replace ({times}), {ORIGIN} as origin from given")
        .changed("events", f"select * replace ({moment('time')} as time) from given")
        .changed(
            "scores", f"select * replace ({moment('time')} as time, {moment('available')} as available) from given"
        )
        .stating(time_unit="hours")
    )


def with_dates():
    query = "select * replace (date_trunc('day', died) + interval 1 day as died) from given"
    return timestamped().changed("subjects", query)


SOUND = {
    "followup, models, subgroups, strata, thresholds, clusters": lambda: (
        followup(("a", "b"))
        .changed("predictions", "from given where not (model = 'b' and subject_id % 11 = 0)")
        .stating(
            target={"eligible": "x > -1"},
            by=["site"],
            censoring={"strata": ["site"]},
            thresholds=[0.3, 0.5],
            uncertainty={"cluster": "family"},
        )
    ),
    "stays, reach, sojourn": lambda: stays(kind="reach", sojourn=[0, 3]),
    "stays, occupy, state clock": lambda: stays(from_state="B", to_state="C", kind="occupy", clock="state"),
    "long stays": long_stays,
    "subjects and events, scores": lambda: logged(subjects()).stating(by=["site"]),
    "timestamps and dates": lambda: with_dates().stating(dates="end_of_day"),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_input_gives_the_same_numbers(name):
    study = SOUND[name]()
    expected = in_python(study)
    for route in SQL_ROUTES:
        assert_same_numbers(route(study), expected, route.__name__)
    assert any(row["metric"] == "auc" and row["se"] for row in expected)


def first(column, value):
    """Subject 1 has another value."""
    return f"select * replace (if(subject_id = 1, {value}, {column}) as {column}) from given"


REPEATED = "from given union all from given where subject_id = 1"
FAULTY = {
    followup: [
        ("followup", REPEATED, "followup.subject_id"),
        ("predictions", first("risk", "'nan'::double"), "predictions.risk must lie in [0, 1]"),
        ("predictions", REPEATED, "predictions.subject_id"),
    ],
    stays: [("stays", REPEATED, "has stays that overlap")],
    timestamped: [
        ("subjects", first("origin", "null"), "subjects.origin is missing"),
        ("scores", "from given union all select * replace (risk / 2 as risk) from given", "scores.risk"),
    ],
}


@pytest.mark.parametrize("sound", FAULTY)
def test_faulty_input_gets_the_same_refusal(sound):
    study = sound()
    scripts = [lmduck.sql_script(**study.protocol(), stages=stages) for stages in (False, True)]
    for name, query, words in FAULTY[sound]:
        faulty = study.changed(name, query)
        with pytest.raises(lmduck.InputError) as refusal:
            lmduck.validate(**faulty.protocol())
        errors = [each for each in refusal.value.findings if each.severity == "error"]
        assert errors and words in str(refusal.value)
        for message in (in_shell(faulty), *(run_script(faulty, script) for script in scripts)):
            assert message.count(" found, such as ") == len(errors)
            for error in errors:
                assert f"{error.input}.{error.column} {error.problem} ({error.count} found" in message


def test_dates_among_timestamps_must_be_stated_in_sql():
    for route in (in_shell, staged):
        assert "subjects.died holds dates while other times are timestamps" in route(with_dates())


def six_subjects(**covariates):
    history = {"subject_id": range(6), "time": [2.0, 4, 6, 12, 13, 8], "event": [1, 0, 1, 0, 0, 1]}
    risks = {"subject_id": range(6), "landmark": [1] * 6, "horizon": [10] * 6, "risk": [0.8, 0.5, 0.3, 0.4, 0.2, 0.1]}
    return Study({"followup": pa.table(history | covariates), "predictions": pa.table(risks)})


def figures(rows):
    found = {row["metric"]: row["estimate"] for row in rows}
    return found["n_eligible"], found["observed"]


# Without the last subject: events at 2 (of 5 at risk) and at 6 (of 3), so the risk is 1 - 4/5 * 2/3.
FIRST_FIVE = (5, pytest.approx(7 / 15))


@pytest.mark.parametrize("ages", [[70] * 5, [66, 67, 68, 69, 70]])
@pytest.mark.parametrize("width", [pa.float32(), pa.float64()])
def test_nan_in_parquet_is_a_missing_covariate(tmp_path, ages, width):
    study = six_subjects(age=pa.array([*ages, math.nan], width)).stating(target={"eligible": "age >= 65"})
    pq.write_table(study.tables["followup"], path := tmp_path / "followup.parquet")
    study.tables["followup"] = path
    assert figures(in_python(study)) == FIRST_FIVE


def test_a_covariate_is_the_users_whatever_its_name_and_empty_text_is_missing():
    study = six_subjects(meets_rule=[True] * 6, weight=[80] * 6, outcome=["a"] * 5 + [""])
    study = study.stating(target={"eligible": "outcome <> 'b' and weight > 50"})
    for route in (in_python, in_shell, staged):
        assert figures(route(study)) == FIRST_FIVE


@pytest.mark.parametrize("quote", ["'", "$$"])
@pytest.mark.parametrize("ward", ["a,\n  b", "(  x,  )", "a\r\nFROM b", "-- END"])
def test_setting_out_a_query_leaves_the_users_text_alone(ward, quote):
    study = six_subjects(ward=[ward] * 5 + [" ".join(ward.split()) + "."])
    study = study.stating(target={"eligible": f"ward in ({quote}{ward}{quote}, 'other')"})
    assert figures(staged(study)) == FIRST_FIVE


@pytest.mark.parametrize("stages", [False, True])
def test_a_printed_query_lists_the_rules_once(stages):
    script = lmduck.sql_script(followup="followup", predictions="predictions", stages=stages)
    assert script.count("A subject is in one state at a time.") == 1


def test_a_query_written_unseen_refuses_a_column_that_it_would_miss():
    script = lmduck.sql_script(followup="followup", predictions="predictions", stages=True)
    study = six_subjects(entry=[0, 0, 0, 0, 0, 5.0])
    assert "followup.entry exists" in run_script(study, script)
    mapped = {"source": "followup", "columns": {"entry": "entry"}}
    assert figures(run_script(study, lmduck.sql_script(followup=mapped, predictions="predictions"))) == FIRST_FIVE


def test_a_connections_default_order_changes_nothing():
    study = stays()
    with duckdb.connect() as connection:
        connection.execute("set default_order = 'desc'; set default_null_order = 'nulls_first'")
        found = study.load(connection).sql(lmduck.sql_script(**study.protocol(), stages=True)).to_arrow_table()
        lent = lmduck.validate(**study.protocol(), connection=connection).metrics
    for rows in (found, lent):
        own = [row for row in rows.to_pylist() if not row["metric"].startswith("calibration_")]
        assert_same_numbers(own, in_python(study), "descending")


def test_a_run_does_not_depend_on_the_one_before():
    program = """
import datetime, warnings
from test_routes import figures, in_python, pa, six_subjects
warnings.simplefilter("ignore")
seen = list(map(datetime.datetime.fromisoformat, ["2021-03-01T02:00Z"] * 5 + ["2021-02-28T22:00Z"]))
study = six_subjects(seen=seen).stating(target={"eligible": "seen >= timestamptz '2021-03-01 00:00:00+00'"})
print(figures(in_python(study))[0])
study.input_keys = {"followup": {"where": "time > 0"}}
in_python(study)
study.input_keys = {}
print(figures(in_python(study))[0])
"""
    environment = os.environ | {"TZ": "America/New_York", "PYTHONPATH": os.path.dirname(__file__)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["5.0", "5.0"]


def test_printed_contrasts_are_pythons():
    study = followup(("a", "b")).stating(reference="a", by=["x"], bands={"x": [0]}, uncertainty={"level": 0.9})
    found = [row for row in staged(study) if row["reference"]]
    assert_same_numbers(found, lmduck.validate(**study.protocol()).contrasts.to_pylist(), "contrasts")
    assert len(found) > 20
