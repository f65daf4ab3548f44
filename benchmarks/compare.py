"""lmduck, with checks and intervals, against peers that have neither: `python benchmarks/compare.py`."""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import generate
import peers
from generate import Shape
from timing import MAIN_METRICS, WARD_LANDMARKS, best_of, header, hourly_job, main_job, row, ward_job

import lmduck
from lmduck.catalogue import METRICS


def ours(keys: dict[str, Any]) -> tuple[float, peers.Answers]:
    seconds, result = best_of(lambda: lmduck.validate(**keys))
    found = {(each["landmark"], each["metric"]): each["estimate"] for each in result.metrics.to_pylist()}
    return seconds, {landmark: (found[landmark, "auc"], found[landmark, "brier"]) for landmark, _ in found}


def largest_difference(own: peers.Answers, theirs: peers.Answers, within: float) -> float:
    gap = max(abs(a - b) for landmark in own for a, b in zip(own[landmark], theirs[landmark], strict=True))
    assert gap < within, f"The peer disagrees by {gap}"
    return gap


def report(
    job: str, peer: str, own: tuple[float, peers.Answers], theirs: tuple[float, peers.Answers], within: float
) -> None:
    gap = largest_difference(own[1], theirs[1], within)
    row(job, peer, f"{own[0]:.3g}", f"{theirs[0]:.3g}", f"{theirs[0] / own[0]:.1f}x", f"{gap:.0e}")


def against_peers(base: Shape, rscript: str | None) -> None:
    header(["Job", "Peer", "lmduck (s)", "Peer (s)", "As fast", "Largest difference"])
    folder = generate.cohort(replace(base, shuffled=True))
    own = ours(main_job(folder))
    report("Main job", "scikit-survival", own, best_of(partial(peers.scikit_survival, folder)), 1e-2)
    if rscript:
        report("Main job", "riskRegression", own, peers.risk_regression(folder, rscript), 1e-3)
    seconds = best_of(partial(peers.floor, folder))[0]
    row("Main job", "Scan and join only", f"{own[0]:.3g}", f"{seconds:.3g}", f"{seconds / own[0]:.2f}x", "")

    # Peers treat a censoring at exactly the horizon as a loss, so they agree exactly only without ties.
    jobs = [
        ("Rows in order, dense ids", base, {}, 1e-3),
        ("All-distinct times", replace(base, distinct_times=True), {}, 1e-6),
        ("Text ids", replace(base, text_ids=True), {}, 1e-3),
        ("Every default metric", base, {"metrics": None}, 1e-3),
    ]
    for job, shape, keys, within in jobs:
        folder = generate.cohort(shape)
        own = ours(main_job(folder, **keys))
        report(job, "pandas + comprisk", own, best_of(lambda folder=folder: peers.comprisk(folder)), within)

    folder = generate.ward(base.n // 5)
    theirs = best_of(lambda: peers.merge_asof(folder, WARD_LANDMARKS, 72, 12))
    report("Log of 20 scores an encounter", "merge_asof + comprisk", ours(ward_job(folder)), theirs, 1e-2)


def against_itself(base: Shape) -> None:
    header(["Job", "Compared with", "Seconds", "Times as long"])
    folder = generate.cohort(base)

    def occupy(**keys: Any) -> dict[str, Any]:
        return main_job(folder, "stays", target={"from_state": "well", "to_state": "ill", "kind": "occupy"}, **keys)

    pairs: list[tuple[str, dict[str, Any], dict[str, Callable[[], dict[str, Any]]]]] = [
        ("Frozen weights", occupy(censoring={"updated": False}), {"`occupy`, weights by state": occupy}),
        (
            "Rows in order",
            main_job(folder),
            {
                "Cox, five covariates": lambda: main_job(
                    folder, censoring={"model": "cox", "covariates": [f"x{i}" for i in range(5)]}
                ),
                "`c_index`": lambda: main_job(folder, metrics=[*MAIN_METRICS, "c_index"]),
            },
        ),
    ]
    hourly = hourly_job(generate.hourly(base.n // 10))
    monitor = {"every": "month", "baseline": [date(2024, 1, 1), date(2024, 4, 1)]}
    late = "select *, time + to_seconds(hash(subject_id, time) % 600) as available"
    two = "select *, unnest(['a', 'b']) as model"

    def reading(columns: str) -> dict[str, Any]:
        return hourly | {"scores": {"query": f"{columns} from '{hourly['scores']['source']}'", "max_age": 12}}

    variants = {
        "Monitoring 24 months": lambda: hourly | {"monitor": monitor},
        "Each score available up to 10 minutes later": partial(reading, late),
        "Two models": partial(reading, two),
        "An hourly grid of landmarks": lambda: hourly | {"landmarks": {"every": 1}},
    }
    pairs.append(("Hourly scores", hourly, variants))
    for name, keys, others in pairs:
        reference = best_of(partial(lmduck.validate, **keys))[0]
        for job, make in others.items():
            seconds = best_of(partial(lmduck.validate, **make()))[0]
            row(job, name, f"{seconds:.3g}", f"{seconds / reference:.2f}")


def demo_bootstrap() -> None:
    header(["PBC demo, 1,000 replicates", "Seconds"])
    protocol = Path(lmduck.__file__).parent / "examples" / "pbc" / "protocol.toml"
    on_request = [name for name, metric in METRICS.items() if not metric.needs]
    for name, metrics in (("Default metrics", None), ("With those on request", on_request)):
        work = partial(lmduck.validate, protocol, metrics=metrics, uncertainty={"method": "bootstrap"})
        row(name, f"{best_of(work, runs=2)[0]:.2g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=1_000_000)
    parser.add_argument(
        "--rscript", default=shutil.which("Rscript"), help="an Rscript with riskRegression and nanoparquet"
    )
    arguments = parser.parse_args()
    against_peers(Shape(arguments.subjects), arguments.rscript)
    against_itself(Shape(arguments.subjects))
    demo_bootstrap()
