"""Bootstrap replicates of every metric in one risk set, each with the censoring model refitted.

Its loops pass over all the rows at once, so the risk set is a single part.
"""

from itertools import chain

import numpy as np

from lmduck.estimate.finished import Estimates
from lmduck.estimate.fit import Resample
from lmduck.estimate.fitted import fits_of
from lmduck.estimate.formulas import Formula
from lmduck.estimate.over_subjects import resample_over_subjects, statistics
from lmduck.estimate.risk_set import RiskSet
from lmduck.estimate.sharing import Threads
from lmduck.numeric import kernels
from lmduck.numeric.arrays import Floats

_BLOCK_BYTES = 1 << 27


class _Resampler:
    """Gives, for a block of replicates, each model's weighted sums and then its fitted metrics."""

    def __init__(self, risk_set: RiskSet, formulas: list[Formula]) -> None:
        self._risk_set, self._plan = risk_set, risk_set.plan
        self.sums = [(formula, name) for formula in formulas for name in formula.needed]
        self._is_weighted = np.array([formula.terms[name].is_weighted for formula, name in self.sums], bool)
        self._terms = {
            model: (self._term_table(model, True), self._term_table(model, False)) for model in risk_set.risks
        }
        self._fits = {model: fits_of(risk_set, model) for model in risk_set.risks}
        self._statistics = {model: statistics(risk_set, model) for model in risk_set.risks}
        for fit in chain(*self._fits.values()):
            fit.prepare_resampling()

    def _term_table(self, model: int, weighted: bool) -> Floats:
        risk_set = self._risk_set
        chosen = [
            entry for entry, is_weighted in zip(self.sums, self._is_weighted, strict=True) if is_weighted == weighted
        ]
        table = np.empty((risk_set.n, len(chosen)))
        for column, (formula, name) in enumerate(chosen):
            cutoff = self._plan.cutoff(formula.threshold or 0)
            table[:, column] = formula.terms[name].values(risk_set.is_target.whole, risk_set.risks[model].whole, cutoff)
        if weighted:
            table[risk_set.blocks.whole.censored] = 0
        elif risk_set.sampling is not None:
            table *= risk_set.sampling.whole[:, None]
        return table

    def __call__(self, replicates: range) -> Floats:
        risk_set, plan = self._risk_set, self._plan
        assert plan.units and risk_set.unit is not None
        counts = plan.units.draw(risk_set.unit.whole, plan.uncertainty.seed, replicates)
        table, row = risk_set.censoring.resampled(counts)
        undefined = np.isnan(table[0])
        if risk_set.censoring is not risk_set.kaplan_meier:
            undefined |= np.isnan(risk_set.kaplan_meier.resampled_by_step(counts)[0][0])
        table[:, undefined] = 0

        block = np.full((len(risk_set.risks), len(self.sums) + len(plan.quantities), len(replicates)), np.nan)
        for values, model in zip(block, risk_set.risks, strict=True):
            sums, others = values[: len(self.sums)], values[len(self.sums) :]
            weighted, plain = self._terms[model]
            sums[self._is_weighted] = kernels.term_sums(counts, table, row, weighted)
            sums[~self._is_weighted] = kernels.term_sums(
                counts, np.ones((1, len(replicates))), np.zeros_like(row), plain
            )
            for fit in self._fits[model]:
                fit.resample(Resample(counts, table, row), others)
            resample_over_subjects(risk_set, self._statistics[model], Resample(counts, table, row), others)
        return block


def add_replicates(risk_set: RiskSet, into: Estimates, formulas: list[Formula], threads: Threads) -> None:
    wanted, models = risk_set.plan.replicates, list(risk_set.risks)
    assert into.replicates is not None
    bytes_each = risk_set.n + 24 * risk_set.censoring.table_rows()
    width = int(np.clip(_BLOCK_BYTES // bytes_each // 16 * 16, 4, 128))
    # At least four blocks, so that few replicates are still shared between threads.
    width = min(width, -(-len(wanted) // 16) * 4)
    resampler = _Resampler(risk_set, formulas)
    blocks = [wanted[first : first + width] for first in range(0, len(wanted), width)]
    parts = []
    for part in threads.map(resampler, blocks):
        parts.append(part)
        threads.count_replicates(risk_set.n * part.shape[-1])
    values = np.concatenate(parts, axis=-1)

    into.replicates[models] = values[:, len(resampler.sums) :]
    for formula in formulas:
        sums = np.zeros((len(models), len(wanted), len(formula.terms)))
        for row, (owner, name) in enumerate(resampler.sums):
            if owner is formula:
                sums[..., list(formula.terms).index(name)] = values[:, row]
        into.replicates[np.ix_(models, list(formula.indices.values()))] = formula.evaluate(sums).swapaxes(1, 2)
