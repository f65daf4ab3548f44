"""Sizes past which a run is refused, since they point to a mistake. Listed in docs/performance.md."""

from lmduck.findings import InputError

LANDMARK_PAIRS = 5_000
CELLS = 200_000
LEVELS = 1_000
MODELS = 100
THRESHOLDS = 200
REPLICATES = 100_000
STRATA = 10_000
COX_TERMS = 100
LANDMARKS_COMPARED = 200
MEASUREMENT_NAMES = 1_000


def require_at_most(limit: int, found: int, what: str, remedy: str) -> None:
    if found > limit:
        raise InputError(f"There are more than {limit:,} {what}, which is the limit. {remedy}")
