"""The independent units of a cohort, where the intervals need them numbered, and the joins that number each row's."""

from typing import NamedTuple

import numpy as np

from lmduck import limits
from lmduck.engines.macros import call
from lmduck.numeric.units import Units
from lmduck.protocol import Uncertainty
from lmduck.study.cohort import Cohort
from lmduck.study.covariates import unit_columns, unit_key


class Numbering(NamedTuple):
    units: Units
    join: str  # Gives coded rows a column of those units' numbers. Empty where `member` numbers them.


def numberings(cohort: Cohort) -> dict[str, Numbering]:
    """By that column: `unit`; and `centre_unit`, the subjects, where each centre is one cluster."""
    protocol, chain, found = cohort.protocol, cohort.chain, {}
    stated = protocol.uncertainty
    is_shared = stated.cluster or stated.across_landmarks or protocol.is_pooled
    has_own_thresholds = isinstance(protocol.thresholds, dict) and protocol.reference
    if protocol.is_pooled and not (stated.cluster or stated.strata or stated.method == "bootstrap"):
        # Only resampling needs the units in an order of their own.
        found["unit"] = Numbering(Units(np.array([0, cohort.n_members]), False), "")
    elif is_shared or has_own_thresholds or stated.strata or stated.method == "bootstrap":
        sizes = chain.engine.rows(f"{call('lm_stratum_sizes', chain['lm_units'])} limit {limits.STRATA + 1}")
        limits.require_at_most(limits.STRATA, len(sizes), "resampling strata", "Use centres, not ids, as `strata`.")
        units = Units(np.array([0, *sorted(row["first_unit"] + row["n_units"] for row in sizes)]), bool(stated.strata))
        found["unit"] = Numbering(
            units, f"left join {chain['lm_units']} on unit_key = {unit_key(protocol, cohort.covariates)}"
        )
    if protocol.centres and protocol.centres == stated.cluster:
        unclustered = protocol.model_copy(update={"uncertainty": Uncertainty()})
        subjects = chain.given(unit_columns=unit_columns(unclustered, cohort.covariates))["lm_units"]
        n_subjects = sum(row["n_units"] for row in chain.engine.rows(call("lm_stratum_sizes", subjects)))
        numbered = f"(select unit_key as centre_member, unit as centre_unit from {subjects}) as lm_centre_units"
        join = f"left join {numbered} on centre_member = subject_id"
        found["centre_unit"] = Numbering(Units(np.array([0, n_subjects]), False), join)
    return found
