"""The strata and the design matrix of a censoring model."""

import numpy as np

from lmduck import limits
from lmduck.estimate.columns import Columns, Factor
from lmduck.findings import InputError
from lmduck.numeric.arrays import Floats, Ints
from lmduck.numeric.parts import Parts
from lmduck.tables import MISSING_LEVEL


def strata_of(variables: dict[str, Factor]) -> tuple[Parts[Ints] | None, list[str]]:
    """Each row's stratum, and the label of each stratum."""
    stratum: Parts[Ints] | None = None
    labels = [""]
    for name, (codes, levels) in variables.items():
        combined = codes if stratum is None else stratum * len(levels) + codes
        remedy = "Use coarser `strata`, or a Cox model for numeric covariates."
        limits.require_at_most(limits.STRATA, len(levels), "censoring strata", remedy)
        is_present = combined.bincount(None, len(labels) * len(levels)) > 0
        present = np.flatnonzero(is_present)
        limits.require_at_most(limits.STRATA, len(present), "censoring strata", remedy)
        stratum = combined.look_up(np.cumsum(is_present) - 1).kept()
        labels = [
            f"{labels[code // len(levels)]} {name} = {levels[code % len(levels)]}".strip() for code in present.tolist()
        ]
    return stratum, [] if stratum is None else labels


def _looks_numeric(levels: list[str]) -> bool:
    return any("." in level for level in levels) and (
        sum(level.replace(".", "", 1).lstrip("-").isdigit() for level in levels) > 10
    )


def _lacking(name: str) -> InputError:
    return InputError(
        f"The Cox covariate `{name}` is empty or no number for an evaluable subject, at the landmark or after it. "
        "Fill it in, or set `censoring.updated = false` to use only its value at the landmark."
    )


def cox_design(columns: Columns, covariates: list[str]) -> tuple[list[str], Parts[Floats]]:
    """Each term's covariate, and a row of values for each term. A factor's reference is its commonest level."""
    names, rows = [], []
    for i, name in enumerate(covariates):
        if f"term_{i}" not in columns.levels:
            if not columns[f"term_{i}"].map(np.isfinite).all():
                raise _lacking(name)
            names.append(name)
            rows.append(columns[f"term_{i}"])
            continue
        codes, levels = columns.factor(f"term_{i}")
        if _looks_numeric(levels):
            raise InputError(
                f"The Cox covariate `{name}` is text but looks numeric. Correct its stray values, or cast it."
            )
        sizes = codes.bincount(None, len(levels))
        present = np.flatnonzero(sizes)
        if any(levels[code] == MISSING_LEVEL for code in present):
            raise _lacking(name)
        # A lone level stays, to be reported as constant.
        indicated = present[present != sizes.argmax()] if len(present) > 1 else present
        limits.require_at_most(
            limits.COX_TERMS, len(names) + len(indicated), "terms in the Cox model", f"Group the levels of `{name}`."
        )
        names += [name] * len(indicated)
        rows += [codes == code for code in indicated]
    return names, rows[0].map(lambda *terms: np.array(terms, float), *rows[1:])
