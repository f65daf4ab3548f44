"""The share of the eligible who have a score, in the baseline and in each period."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmduck.compare.horizons import FlowCounts
from lmduck.compare.monitor import Share
from lmduck.estimate.columns import codes_of
from lmduck.estimate.support import effective_number
from lmduck.protocol import BASELINE, PERIODS
from lmduck.study import row_keys
from lmduck.study.covariates import unit_key
from lmduck.study.tally import Tally


def _by_unit(tally: Tally) -> pa.Table:
    """`n_alike` by `cell`, `status`, `unit` and `period`, for the eligible."""
    cohort, level = tally.cohort, f"level_{len(tally.cohort.groupings) - 1}"
    if cohort.protocol.is_pooled:
        counts = tally.coded_counts
        cell, status, *_ = row_keys.decoded(counts["row_key"].to_numpy().astype(np.int32))
        table = pa.table({"cell": cell, "status": status, "period": counts[level]})
        table = table.append_column(
            "unit", counts["unit" if "unit" in counts.column_names else "member"]
        ).append_column("n_alike", counts["n_alike"])
        return table.filter(np.isin(status, [code for code, (_, is_in) in row_keys.statuses().items() if is_in]))
    # At a single landmark, those without a prediction have no coded row.
    chain, key = cohort.chain, unit_key(cohort.protocol, cohort.covariates)
    return chain.engine.fetch(
        f"select cell, status, {level} as period, unit, count(*) as n_alike from {chain['lm_everyone']} "
        f"left join {chain['lm_units']} on unit_key = {key} where lm_is_eligible(status) "
        f"group by cell, status, {level}, unit"
    )


def _of_units(rows: pa.Table, n_units: int) -> Iterator[tuple[str, Share]]:
    """Each share is a ratio of two sums over units, and a unit may add to those of several periods."""
    levels = sorted(rows["period"].unique().to_pylist())
    codes = codes_of(rows["period"], levels)
    n_alike = rows["n_alike"].to_numpy()
    n_scored = n_alike * (rows["status"].to_numpy() == row_keys.evaluable())
    # Those left out need have no cluster. Each such row is then a unit.
    unit = pc.fill_null(rows["unit"], -1).to_numpy().astype(np.intp)
    is_alone = unit < 0
    unit[is_alone] = n_units + np.arange(is_alone.sum())
    size, of_baseline = n_units + int(is_alone.sum()), None
    for level in sorted(levels, key=lambda level: level != BASELINE):
        own = np.flatnonzero(codes == levels.index(level))
        eligible, scored = (np.bincount(unit[own], counts[own], size) for counts in (n_alike, n_scored))
        value = scored.sum() / eligible.sum()
        influence = (scored - value * eligible) / eligible.sum()
        of_baseline = influence if level == BASELINE else of_baseline
        shared = 0 if of_baseline is None else influence @ of_baseline
        yield level, Share(value, influence @ influence, shared, effective_number(eligible.astype(float)))


def shares_scored(tally: Tally, counts: FlowCounts) -> dict[tuple[int, str], Share]:
    """By cell number and period."""
    protocol, units = tally.cohort.protocol, tally.rows.units.get("unit")
    if units and (protocol.is_pooled or protocol.uncertainty.cluster):
        rows = _by_unit(tally)
        return {
            (cell, level): share
            for cell in rows["cell"].unique().to_pylist()
            for level, share in _of_units(rows.filter(pc.field("cell") == cell), units.n)
        }
    return {
        (cell, subgroup.level): Share(value := n_scored / n, value * (1 - value) / n, 0, n)
        for (cell, subgroup), (n, n_scored, *_) in counts.items()
        if subgroup.group == PERIODS and n
    }
