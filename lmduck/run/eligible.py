"""The observed risk among all the eligible, with a prediction or without, for the `sensitivity` table."""

from typing import Any

import numpy as np
import pyarrow as pa

from lmduck import tables
from lmduck.numeric.arrays import TARGET, Blocks, Floats, Ints, block_order
from lmduck.numeric.kaplan_meier import KaplanMeier
from lmduck.numeric.parts import whole
from lmduck.numeric.spells import Spells
from lmduck.numeric.steps import find_steps
from lmduck.plan import Cell
from lmduck.protocol import Protocol
from lmduck.study.tally import Tally

_PLACE = ("target", "landmark", "horizon", "group", "level")


def places_with_loss(protocol: Protocol, flow: pa.Table) -> list[tuple[Any, ...]]:
    """Where somebody eligible is left out. Nowhere in a sampled design, as those left out need have no weight."""
    lost = (row for row in flow.to_pylist() if row["n_target"] is not None and row["status"] != "evaluable")
    return [] if protocol.sampling_weight else list(dict.fromkeys(tuple(map(row.get, _PLACE)) for row in lost))


def _observed(cell: Cell, outcome: Ints, elapsed: Floats, n_alike: Ints) -> float | None:
    codes = np.array(outcome, np.int8)
    order = block_order(codes)
    codes, times, counts = codes[order], np.array(elapsed, float)[order], np.array(n_alike, float)[order]
    curve = KaplanMeier(
        Spells(*find_steps(whole(times), whole(Blocks.of(codes)), cell.horizon, cell.tolerance)), whole(counts)
    )
    return None if curve.runs_out() else float(np.average(codes == TARGET, weights=curve.weights.whole * counts))


def among_eligible(tallies: list[Tally], places: list[tuple[Any, ...]]) -> pa.Table:
    """Only counts of like outcomes are fetched. A place that no tally holds gets a null."""
    found: dict[tuple[Any, ...], float | None] = dict.fromkeys(places)
    for cohort in (each.cohort for each in tallies if any(each.cohort.target.label == place[0] for place in places)):
        chain, levels = cohort.chain, [f"level_{i}" for i in range(len(cohort.groupings))]
        keys = ", ".join(["cell", *levels[1:], "outcome", "elapsed"])
        # In a pooled run `position` is the number of the pool.
        numbered_by = "position" if cohort.protocol.is_pooled else "cell"
        listed = ", ".join([f"{numbered_by} as cell", *levels[1:], "outcome", "elapsed"])
        eligible = f"(select {listed} from {chain['lm_everyone']} where lm_is_eligible(status)) as eligible"
        alike = chain.engine.fetch(f"select {keys}, count(*) as n_alike from {eligible} group by {keys}")
        alike = alike.append_column("level_0", pa.repeat("all", len(alike)))
        columns = ("outcome", "elapsed", "n_alike")
        for grouping, level in zip(cohort.groupings, levels, strict=True):
            lists = alike.group_by(["cell", level], use_threads=False).aggregate([(name, "list") for name in columns])
            for i, (number, label) in enumerate(zip(lists["cell"].to_pylist(), lists[level].to_pylist(), strict=True)):
                cell = cohort.cells[number]
                if (place := (cohort.target.label, cell.landmark, cell.horizon, grouping.name, label)) in found:
                    found[place] = _observed(cell, *(lists[f"{name}_list"][i].values.to_numpy() for name in columns))
    labels = {"method": "all_eligible", "metric": "observed"}
    rows = [dict(zip(_PLACE, place, strict=True)) | labels | {"estimate": value} for place, value in found.items()]
    return tables.from_rows("sensitivity", rows)
