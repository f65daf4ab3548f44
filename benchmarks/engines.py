"""Times a run in PostgreSQL and Spark, and the printed query, beside pulling the tables out and validating locally.

python benchmarks/engines.py --engine postgres --subjects 20000 200000
"""

import argparse
import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import generate
import pyarrow.parquet as pq
from timing import best_of, header, main_job, row, ward_job

import lmduck
from lmduck.protocol import INPUTS

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import servers

Keys = dict[str, Any]
JOBS: dict[str, Callable[[int], Keys]] = {
    "main": lambda n: main_job(generate.cohort(generate.Shape(n=n))),
    "log": lambda n: ward_job(generate.ward(n)),
}
SERVERS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "postgres": servers.running_postgres,
    "spark": servers.running_spark,
}


def with_sources(keys: Keys, source: Callable[[str, Any], Any]) -> Keys:
    """The same protocol, with source(label, its present source) for each input."""
    inputs = {label: keys[label] for label in INPUTS if label in keys}
    inputs = {label: given if isinstance(given, dict) else {"source": given} for label, given in inputs.items()}
    return keys | {label: given | {"source": source(label, given["source"])} for label, given in inputs.items()}


def seconds(server: Any, keys: Keys, budget: float) -> dict[str, float]:
    def uploaded(label: str, path: str) -> str:
        server.put(label, pq.read_table(path))
        return label

    def pulled() -> lmduck.Result:
        return lmduck.validate(**with_sources(there, lambda _, name: server.connection.table(name).to_pyarrow()))

    there = with_sources(keys, uploaded)
    run = partial(lmduck.validate, **there, connection=server.connection)
    ways = {"pulled": pulled, "run": run}
    if server.dialect != "spark":  # There the printed script takes minutes to plan, whatever the data.
        ways["printed"] = partial(server.rows, lmduck.sql_script(**keys, dialect=server.dialect))
    return dict.fromkeys(["pulled", "run", "printed"], math.nan) | {
        way: best_of(work, runs=5, budget=budget)[0] for way, work in ways.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--engine", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--subjects", nargs="+", type=int, default=[20_000, 200_000])
    parser.add_argument("--budget", type=float, default=30, help="seconds after which a job is not repeated")
    options = parser.parse_args()

    times = ["pulled, s", "run, s", "printed, s"]
    header(["engine", "job", "subjects", *times, "run / pulled", "printed / pulled", "run growth", "printed growth"])
    for engine in options.engine:
        with SERVERS[engine]() as server:
            for job in options.job:
                before: dict[str, float] = {}
                for n in options.subjects:
                    now = seconds(server, JOBS[job](n), options.budget)
                    ratios = [f"{now[way] / now['pulled']:.2f}" for way in ("run", "printed")]
                    growth = [f"{now[way] / before[way]:.1f}" if before else "" for way in ("run", "printed")]
                    cells = [*(f"{each:.2f}" for each in now.values()), *ratios, *growth]
                    row(engine, job, f"{n:,}", *(cell.replace("nan", "-") for cell in cells))
                    before = now


if __name__ == "__main__":
    main()
