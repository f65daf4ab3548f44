"""Time and peak memory of the command on large extracts: `python benchmarks/scale.py`. Needs 15 GB of disk."""

import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import generate
from generate import Shape
from timing import command_for, header, hourly_job, main_job, row


def measured(command: list[str]) -> tuple[float, float]:
    """Seconds and peak resident gigabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """A child's peak memory starts from its parent's, so the parent must be small."""
    with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:
        return elsewhere.submit(work, *arguments).result()


def main() -> None:
    def cohort(shape: Shape, **keys: Any) -> dict[str, Any]:
        return main_job(in_new_process(generate.cohort, shape), **keys)

    scores: Path = in_new_process(generate.hourly, 1_220_000)
    jobs = {
        "4 million predictions": cohort(Shape(1_000_000), metrics=None),
        "106 million predictions": cohort(Shape(10_000_000, landmarks=13), metrics=None),
        "101 million hourly scores, with alerts": hourly_job(scores, metrics=None),
        'The same with `memory_limit = "2GB"`': hourly_job(scores, metrics=None, memory_limit="2GB"),
    }
    header(["Job", "Seconds", "Peak GB"])
    for job, keys in jobs.items():
        seconds, peak = in_new_process(measured, command_for(keys))
        row(job, f"{seconds:.3g}", f"{peak:.2f}")


if __name__ == "__main__":
    main()
