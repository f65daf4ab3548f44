"""Data flows one way through the package, and each metric is computed by its own entry."""

import ast
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

import lmduck
from lmduck.catalogue import METRICS, Estimator

PACKAGE = Path(lmduck.__file__).parent
SHARED = {"catalogue", "findings", "limits", "protocol", "tables"}
# What each room or file may import, beside itself: whole rooms, or single modules.
MAY_IMPORT = {
    "numeric": set(),
    "catalogue.py": set(),
    "tables.py": {"catalogue", "findings", "numeric"},
    "plan.py": {"catalogue", "protocol", "numeric"},
    "estimate": SHARED | {"plan", "numeric", "engines.calculator"},
    "compare": SHARED | {"plan", "numeric", "estimate.finished"},
    "output": SHARED | {"scratch", "numeric.arrays", "compare.widening"},
    "run": SHARED
    | {"plan", "progress", "numeric", "estimate", "compare", "study", "engines", "inputs.fingerprints", "inputs.kinds"},
    "protocol.py": {"catalogue", "findings", "limits"},
    "protocol_reader.py": {"findings", "protocol"},
    "recalibration.py": SHARED | {"protocol_reader", "numeric", "engines", "inputs", "run"},
    "result.py": SHARED | {"run", "recalibration", "compare", "output"},
    "saved.py": SHARED | {"output.files", "output.provenance"},
    "combination.py": SHARED | {"saved", "compare", "output"},
    "api.py": SHARED
    | {"protocol_reader", "run", "result", "saved", "combination", "output", "handover", "engines.macros"},
}


def imports(room):
    paths = [PACKAGE / room] if room.endswith(".py") else list((PACKAGE / room).rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("room", MAY_IMPORT)
def test_a_room_imports_only_what_lies_upstream(room):
    allowed = tuple(f"lmduck.{name}." for name in {room, *MAY_IMPORT[room]})
    assert [name for name in imports(room) if name.startswith("lmduck") and not f"{name}.".startswith(allowed)] == []


@pytest.mark.parametrize("room", ["numeric", "estimate", "compare", "output"])
def test_threads_and_drivers_stay_out_of_the_later_rooms(room):
    barred = {"threading", "concurrent", "multiprocessing", "duckdb", "ibis", "pyspark"}
    assert not barred & {name.partition(".")[0] for name in imports(room)}


def small_cohort(n=300):
    ids = range(n)
    return {
        "followup": pa.table(
            {
                "subject_id": ids,
                "time": [1.0 + i % 17 for i in ids],
                "event": [i % 3 for i in ids],
                "chart": [f"{i}x" for i in ids],
            }
        ),
        "predictions": pa.table(
            {"subject_id": ids, "landmark": [0] * n, "horizon": [10] * n, "risk": [(1 + i % 7) / 9 for i in ids]}
        ),
        "target": {"event": 1},
    }


def test_a_metric_follows_its_entry_and_not_its_name(monkeypatch):
    monkeypatch.setitem(METRICS, "renamed", METRICS["auc"])
    rows = lmduck.validate(**small_cohort(), metrics=["auc", "auc_event_free", "renamed"]).metrics.to_pylist()
    found = {row["metric"]: (row["estimate"], row["se"]) for row in rows}
    assert found["renamed"] == found["auc"] != found["auc_event_free"]


def test_an_estimator_without_code_fails(monkeypatch):
    class Unwritten(Estimator):
        family = "rank"

    monkeypatch.setitem(METRICS, "unwritten", replace(METRICS["auc"], estimator=Unwritten()))
    with pytest.raises(KeyError, match="Unwritten"):
        lmduck.validate(**small_cohort(), metrics=["unwritten"])


@pytest.mark.parametrize(
    ("censoring", "message"),
    [({"model": "cox", "covariates": ["chart"]}, "Group the levels of `chart`"), ({"strata": ["chart"]}, "strata")],
)
def test_an_id_in_the_censoring_model_is_refused(censoring, message):
    with pytest.raises(lmduck.InputError, match=message):
        lmduck.validate(**small_cohort(10_500), censoring=censoring)
