"""No step in the shell makes many more rows than the job has, whichever order of joins the planner picks."""

import json

import duckdb
import pyarrow.parquet as pq
import pytest
from routes import Study, shell_call
from support import shell

N_SUBJECTS, N_LANDMARKS, MODELS = 2000, 24, ["a", "b", "c"]
METRICS = ["auc", "brier"]
N_RISKS = N_SUBJECTS * N_LANDMARKS * len(MODELS)


def study(**keys):
    with duckdb.connect() as connection:
        followup = connection.sql(
            f"select i as subject_id, 20 + i % 97 as time, i % 3 as event from range({N_SUBJECTS}) subjects(i)"
        )
        risks = connection.sql(
            f"select i as subject_id, t as landmark, 30 as horizon, model, hash(i, t, model) % 1000 / 1000 as risk "
            f"from range({N_SUBJECTS}) subjects(i), range({N_LANDMARKS}) landmarks(t), unnest({MODELS}) models(model)"
        )
        tables = {"followup": followup.to_arrow_table(), "predictions": risks.to_arrow_table()}
        if "max_age" in keys:
            del tables["predictions"]
            tables["scores"] = risks.select("subject_id, landmark as time, model, risk").to_arrow_table()
    return Study(tables, {"target": {"event": 1}, "metrics": METRICS} | keys)


def row_counts(plan):
    """DuckDB 1.5 and 2 name these differently."""
    yield plan.get("operator_cardinality", 0) + plan.get("intermediate_rows", 0)
    for child in plan.get("children", []) + plan.get("operator", []):
        yield from row_counts(child)


LOG = {"max_age": 5, "landmarks": list(range(N_LANDMARKS)), "horizons": [30]}
CONTRASTS = {"report": "contrasts", "reference": "a"}


@pytest.mark.parametrize("in_files", [False, True], ids=["tables", "files"])
@pytest.mark.parametrize("keys", [CONTRASTS, LOG], ids=["contrasts", "log"])
def test_no_step_in_the_shell_multiplies_the_rows_by_the_landmarks(tmp_path, keys, in_files):
    job = study(**keys)
    call = shell_call(job)
    for name, data in job.tables.items() if in_files else ():
        pq.write_table(data, path := tmp_path / f"{name}.parquet")
        call = call.replace(f"'{name}'", f"'{path}'")
    with job.load(shell()) as connection:
        ((_, plan),) = connection.execute(f"explain (analyze, format json) {call}").fetchall()
    assert N_RISKS <= max(row_counts(json.loads(plan))) <= N_RISKS * len(METRICS)
