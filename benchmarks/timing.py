"""What the benchmarks share."""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import lmduck

MAIN_METRICS = ["observed", "auc", "brier"]
WARD_LANDMARKS = [12.0, 24.0, 48.0, 72.0, 96.0]

warnings.simplefilter("ignore", lmduck.DataWarning)


def best_of(work: Callable[[], Any], runs: int = 7, budget: float = 4) -> tuple[float, Any]:
    """The fastest of a few runs, and the answer. A slow job runs only once."""
    times: list[float] = []
    while len(times) < runs and sum(times) < budget:
        started = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - started)
    return min(times), answer


def main_job(folder: Path, history: str = "followup", **keys: Any) -> dict[str, Any]:
    files = {name: str(folder / f"{name}.parquet") for name in (history, "predictions")}
    return files | {"target": {"event": 1}, "metrics": MAIN_METRICS} | keys


def ward_job(folder: Path, **keys: Any) -> dict[str, Any]:
    return {
        "subjects": {"source": str(folder / "subjects.parquet"), "exits": {"death": "death", "discharge": "discharge"}},
        "scores": {"source": str(folder / "scores.parquet"), "max_age": 12},
        "time_unit": "hours",
        "landmarks": WARD_LANDMARKS,
        "horizons": [72],
        "target": {"to_state": "death"},
        "metrics": MAIN_METRICS,
    } | keys


def hourly_job(folder: Path, **keys: Any) -> dict[str, Any]:
    return (
        ward_job(
            folder,
            landmarks="scores",
            horizons=[12],
            thresholds=[0.03],
            alerts={"snooze": 8},
            metrics=["auc", "brier", "alert_ppv", "events_caught", "alerts_per_100_days", "stay_auc"],
        )
        | keys
    )


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def command_for(keys: dict[str, Any]) -> list[str]:
    settings = [f"--set={key}={_toml(value)}" for key, value in keys.items() if value is not None]
    return [sys.executable, "-m", "lmduck", "validate", *settings]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(names: Iterable[str]) -> None:
    names = list(names)
    print()
    row(*names)
    row(*["---"] * len(names))
