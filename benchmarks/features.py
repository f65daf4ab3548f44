"""Seconds for every feature through every interface: `python benchmarks/features.py`."""

import argparse
import gzip
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import generate
import pandas as pd
import polars as pl
from generate import Shape
from timing import best_of, command_for, header, hourly_job, main_job, row, ward_job

import lmduck

Keys = dict[str, Any]
INPUTS = ("followup", "predictions")
COX = {"model": "cox", "covariates": [f"x{i}" for i in range(5)]}
BOOTSTRAP = {"method": "bootstrap", "replicates": 200}
SHELL_MACROS = {"followup": "lm_validate_followup", "stays": "lm_validate", "subjects": "lm_validate_subjects"}
ONLY_IN_PYTHON = {"measurements", "alerts", "model", "method", "across_landmarks", "report"}
MOST_IN_A_SHEET = 100_000


def converted(folder: Path, suffix: str) -> Keys:
    """The main job on a copy of the inputs in another format."""
    for name in INPUTS:
        source, copy = folder / f"{name}.parquet", folder / f"{name}{suffix}"
        if copy.exists():
            continue
        if suffix == ".xlsx":
            pd.read_parquet(source).to_excel(copy, index=False)
        elif suffix == ".de.csv":
            pl.read_parquet(source).write_csv(copy, separator=";", decimal_comma=True)
        elif suffix == ".csv.gz":
            copy.write_bytes(gzip.compress(pl.read_parquet(source).write_csv().encode(), 1))
        else:
            pl.read_parquet(source).write_csv(copy)
    return main_job(folder, **{name: str(folder / f"{name}{suffix}") for name in INPUTS})


def in_database(folder: Path) -> Keys:
    with duckdb.connect(folder / "inputs.duckdb") as connection:
        for name in INPUTS:
            connection.execute(f"create table if not exists {name} as from '{folder}/{name}.parquet'")
    return main_job(folder, database=str(folder / "inputs.duckdb"), **dict(zip(INPUTS, INPUTS, strict=True)))


def features(n: int) -> dict[str, Callable[[], Keys | None]]:
    def shaped(**changes: Any) -> Callable[[], Keys]:
        return lambda: main_job(generate.cohort(replace(Shape(n), **changes)))

    def asking(**keys: Any) -> Callable[[], Keys]:
        return lambda: main_job(generate.cohort(Shape(n)), **keys)

    def on_stays(**target: Any) -> Callable[[], Keys]:
        return lambda: main_job(
            generate.cohort(Shape(n)), "stays", target={"from_state": "well", "to_state": "ill"} | target
        )

    def on_ward(**keys: Any) -> Callable[[], Keys]:
        def job() -> Keys:
            folder = generate.ward(n)
            return ward_job(
                folder,
                **keys | {name: str(folder / f"{name}.parquet") for name in ("events", "measurements") if name in keys},
            )

        return job

    def read_with(reader: Callable[[Path], Any]) -> Callable[[], Keys]:
        return lambda: asking(**{name: reader(generate.cohort(Shape(n)) / f"{name}.parquet") for name in INPUTS})()

    return {
        "Main job": shaped(),
        "Text ids": shaped(text_ids=True),
        "All-distinct times": shaped(distinct_times=True),
        "Tied risks": shaped(tied_risks=True),
        "0.5% events": shaped(event_rate=0.005),
        "50% events": shaped(event_rate=0.5),
        "72 landmarks": shaped(landmarks=72),
        "5 models, contrasts": lambda: shaped(models=5)() | {"reference": "model 0"},
        "CSV": lambda: converted(generate.cohort(Shape(n)), ".csv"),
        "CSV, decimal commas": lambda: converted(generate.cohort(Shape(n)), ".de.csv"),
        "CSV, gzip": lambda: converted(generate.cohort(Shape(n)), ".csv.gz"),
        "xlsx": lambda: converted(generate.cohort(Shape(n)), ".xlsx") if n <= MOST_IN_A_SHEET else None,
        "DuckDB file": lambda: in_database(generate.cohort(Shape(n))),
        "pandas": read_with(pd.read_parquet),
        "Polars": read_with(pl.read_parquet),
        "Stays, direct": on_stays(),
        "Stays, reach": on_stays(kind="reach"),
        "Stays, occupy": on_stays(kind="occupy"),
        "Stays, state clock": on_stays(clock="state"),
        "Score log": on_ward(),
        "Score log, events": on_ward(events=True, target={"from_state": "ward", "to_state": ["icu", "death"]}),
        "Score log, measurements": on_ward(measurements=True, by=["lactate"], bands={"lactate": [0.05]}),
        "Score log, every score pooled": on_ward(landmarks="scores"),
        "Score log, pooled every 6 hours": on_ward(landmarks={"every": 6}),
        "Hourly scores, alerts": lambda: hourly_job(generate.hourly(n // 10)),
        "200 strata": asking(censoring={"strata": ["site"]}),
        "Cox, 5 covariates": asking(censoring=COX),
        "Every default metric, 3 thresholds": asking(metrics=None, thresholds=[0.05, 0.1, 0.2]),
        "Smooth curve (`ici`)": asking(metrics=["ici"]),
        "10 subgroups": asking(by=["region"]),
        "200 subgroups": asking(by=["site"]),
        "Clusters": asking(uncertainty={"cluster": "family"}),
        "Across landmarks": asking(uncertainty={"across_landmarks": True}),
        "200 replicates": asking(uncertainty=BOOTSTRAP),
        "200 replicates, strata": asking(uncertainty=BOOTSTRAP | {"strata": ["region"]}),
        "20 replicates, default metrics": asking(uncertainty=BOOTSTRAP | {"replicates": 20}, metrics=None),
        "20 replicates, Cox": asking(uncertainty=BOOTSTRAP | {"replicates": 20}, censoring=COX),
        "Curves and report": asking(metrics=None, report={}),
    }


def in_python(keys: Keys, out: str) -> Callable[[], Any]:
    return lambda: lmduck.validate(**keys).write(out) if "report" in keys else lmduck.validate(**keys)


def on_command_line(keys: Keys, out: str) -> Callable[[], Any] | None:
    if not isinstance(keys.get("predictions", ""), str):
        return None
    command = [*command_for(keys), *["--out", out] * ("report" in keys)]
    return lambda: subprocess.run(command, check=True, capture_output=True)


def shell_call(keys: Keys) -> str | None:
    """The same job as a whole-job macro, or None if SQL lacks a setting or a kind of file."""
    options = {"subgroups" if key == "by" else key: value for key, value in keys.items() if value is not None}
    for section in ("target", "censoring", "uncertainty", *["landmarks"] * isinstance(keys.get("landmarks"), dict)):
        options |= options.pop(section, {})
    history = next(name for name in SHELL_MACROS if name in keys)
    sources = []
    for name in (history, "scores" if "scores" in keys else "predictions"):
        given = options.pop(name)
        options |= given if isinstance(given, dict) else {"source": given}
        sources.append(options.pop("source"))
    is_readable = isinstance(sources[1], str) and sources[1].endswith(("s.parquet", "s.csv", "s.csv.gz"))
    if not is_readable or options.keys() & ONLY_IN_PYTHON or keys["metrics"] == ["ici"]:
        return None
    options |= {"report": "contrasts"} if "reference" in keys else {}
    arguments = [*map(repr, sources), *(f"{key} := {value!r}" for key, value in options.items())]
    return f"from {SHELL_MACROS[history]}({', '.join(arguments)});"


def in_shell(keys: Keys, out: str) -> Callable[[], Any] | None:
    if not (call := shell_call(keys)):
        return None
    script = f"{lmduck.sql_script()}\nset temp_directory = '{out}'; {call}"
    program = str(shutil.which("duckdb", path=Path(sys.executable).parent))
    return lambda: subprocess.run([program, "-bail"], input=script, text=True, check=True, capture_output=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--only", default="", help="run the features whose name holds this text")
    arguments = parser.parse_args()
    header(["Feature", *(f"{n:,}: Python / command / SQL" for n in arguments.subjects)])
    for name in (name for name in features(0) if arguments.only in name):
        cells = []
        for n in arguments.subjects:
            keys = features(n)[name]()
            with tempfile.TemporaryDirectory() as out:
                ways = [
                    (keys and way(keys, out), runs)
                    for way, runs in ((in_python, 3), (on_command_line, 1), (in_shell, 1))
                ]
                cells.append(
                    " / ".join(f"{best_of(work, runs, budget=3)[0]:.2f}" if work else "-" for work, runs in ways)
                )
        row(name, *cells)
