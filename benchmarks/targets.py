"""The speed and memory that lmduck aims for, each measured beside its yardstick: `python benchmarks/targets.py`."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import compare
import generate
import peers
import scale
from features import COX, in_python, in_shell, on_command_line
from generate import Shape
from timing import best_of, header, hourly_job, main_job, row

import lmduck

HERE = Path(__file__).parent
FIRST_RELEASE = "5e40056"
PEER_REPLICATES = 20
MILLION = 1_000_000
# Prints the CPU seconds of one replicate, from two runs that differ only in their number.
_ONE_REPLICATE = """
import time, warnings, lmduck
warnings.simplefilter("ignore")
def seconds(n):
    started = time.process_time()
    lmduck.validate(**{keys!r}, uncertainty=dict(method="bootstrap", replicates=n))
    return time.process_time() - started
seconds(4)
print((seconds(68) - seconds(4)) / 64)
"""


def show(job: str, yardstick: str, own: float, theirs: float, target: float, unit: str = "s") -> None:
    row(job, yardstick, f"{own:.3g} {unit}", f"{theirs:.3g} {unit}", f"{theirs / own:.2f}x", f"{target:g}x")


def python(*arguments: Any, code_in: Path) -> str:
    environment = os.environ | {"PYTHONPATH": str(code_in), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment, cwd=code_in).stdout


def against_comprisk(job: str, shape: Shape, target: float, within: float) -> None:
    folder = generate.cohort(shape)
    own, theirs = compare.ours(main_job(folder)), best_of(lambda: peers.comprisk(folder))
    compare.largest_difference(own[1], theirs[1], within)
    show(job, "pandas + comprisk", own[0], theirs[0], target)


def hourly() -> None:
    keys = hourly_job(folder := generate.hourly(MILLION // 10))
    seconds, result = best_of(lambda: lmduck.validate(**keys), budget=15)
    theirs, answers = best_of(
        lambda: peers.hourly(folder, 12, *keys["thresholds"], keys["alerts"]["snooze"]), budget=15
    )
    found = {each["metric"]: each["estimate"] for each in result.metrics.to_pylist()}
    assert all(abs(found[metric] - value) < 1e-4 for metric, value in answers.items())
    job = f"{found['n_evaluable'] / MILLION:.1f} million hourly scores, pooled, with alerts"
    show(job, "pandas + scikit-learn", seconds, theirs, 3)


def bootstrap(release: Path) -> None:
    folder = generate.cohort(Shape(MILLION, landmarks=1))
    own = compare.ours(main_job(folder, uncertainty={"method": "bootstrap"}))
    plain, drawn = (best_of(lambda n=n: peers.comprisk(folder, n), runs=2) for n in (0, PEER_REPLICATES))
    compare.largest_difference(own[1], drawn[1], 1e-3)
    # All of lmduck's time counts, but only the replicates of the peer's.
    theirs = (drawn[0] - plain[0]) * 1000 / PEER_REPLICATES
    show("1,000 replicates of a million rows", f"comprisk, from {PEER_REPLICATES}", own[0], theirs, 150)
    for job, keys in (("Cox weights", {"censoring": COX}), ("every default metric", {"metrics": None})):
        program = _ONE_REPLICATE.format(keys=main_job(folder, **keys))
        now, before = (1000 * float(python("-c", program, code_in=code)) for code in (HERE.parent, release))
        show(f"One replicate with {job}, CPU time", "lmduck 0.1", now, before, 2, "ms")


def shell(out: str) -> None:
    def seconds(work: Callable[[], Any] | None) -> float:
        assert work
        return best_of(work, runs=3, budget=8)[0]

    folder = generate.cohort(Shape(MILLION, shuffled=True))
    peer = f"import pathlib, peers; peers.comprisk(pathlib.Path({str(folder)!r}))"
    theirs = seconds(lambda: python("-c", peer, code_in=HERE))
    show(
        "Main job in the shell", "pandas + comprisk, as a command", seconds(in_shell(main_job(folder), out)), theirs, 1
    )
    keys = main_job(generate.cohort(Shape(MILLION // 10, landmarks=72)))
    own = seconds(in_shell(keys, out))
    for yardstick, way in (("lmduck, as a command", on_command_line), ("lmduck, in a warm process", in_python)):
        show("100,000 subjects at 72 landmarks in the shell", yardstick, own, seconds(way(keys, out)), 0.5)


def demo(release: Path, out: str) -> None:
    def seconds(code: Path) -> float:
        protocol = code / "lmduck" / "examples" / "pbc" / "protocol.toml"
        arguments = "-m", "lmduck", "validate", protocol, "--out", Path(out, f"results-{code.name}")
        return best_of(lambda: python(*arguments, code_in=code), budget=10)[0]

    show("The PBC demo with its report, as a command", "lmduck 0.1", seconds(HERE.parent), seconds(release), 2)


if __name__ == "__main__":
    header(["Job", "Yardstick", "lmduck", "Yardstick's", "As fast", "Target"])
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=HERE.parent, check=True, capture_output=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(old, filter="data")
        Path(old, "sql").rename(Path(old, "lmduck", "sql"))  # As in an install.
        against_comprisk("Main job", Shape(MILLION, shuffled=True), 3, 1e-3)
        hourly()
        bootstrap(Path(old))
        against_comprisk("10,000 subjects", Shape(10_000), 1.5, 1e-2)
        shell(scratch)
        demo(Path(old), scratch)
    scale.main()
