"""Replicates of every metric in one sample, each with the censoring model refitted."""

from collections.abc import Iterator

import numpy as np

from lmduck.analysis.estimates import Estimates
from lmduck.analysis.formulas import Formula
from lmduck.analysis.sample import Sample
from lmduck.analysis.threads import Threads
from lmduck.numeric import kernels
from lmduck.numeric.arrays import COMPETING, Counts, Floats, Ints
from lmduck.numeric.logistic import Recalibration
from lmduck.numeric.smooth import fit_curve

_BLOCK_BYTES = 1 << 27
_FITS_BYTES = 1 << 20


class _Resampler:
    """Gives, for a block of replicates, each model's needed sums and then its other quantities."""

    def __init__(self, sample: Sample, formulas: list[Formula]) -> None:
        self._sample, self._plan = sample, sample.plan
        self.sums = [(formula, name) for formula in formulas for name in formula.needed]
        self._is_weighted = np.array([formula.terms[name].is_weighted for formula, name in self.sums], bool)
        self._terms = {model: (self._term_table(model, True), self._term_table(model, False)) for model in sample.risks}
        self._walks = {
            (model, name): self._walk(model, name) for model in sample.risks for name in self._plan.places("rank")
        }
        known = sample.blocks.known
        self._recalibrations = {
            model: Recalibration(risk[known], sample.is_target[known])
            for model, risk in sample.risks.items()
            if self._plan.places("logistic") and not self._plan.is_points[model]
        }
        self._starts = {
            (model, name): recalibration.coefficients(name, sample.weights[None, known])[0]
            for model, recalibration in self._recalibrations.items()
            for name in self._plan.places("logistic")
        }

    def _term_table(self, model: int, weighted: bool) -> Floats:
        sample = self._sample
        chosen = [
            entry for entry, is_weighted in zip(self.sums, self._is_weighted, strict=True) if is_weighted == weighted
        ]
        table = np.empty((sample.n, len(chosen)))
        for column, (formula, name) in enumerate(chosen):
            cutoff = self._plan.cutoff(formula.threshold or 0)
            table[:, column] = formula.terms[name].values(sample.is_target, sample.risks[model], cutoff)
        if weighted:
            table[sample.blocks.censored] = 0
        return table

    def _walk(self, model: int, metric: str) -> tuple[Ints, np.ndarray, np.ndarray]:
        """The rows that an AUC compares by rising risk, which are cases, and where to count pairs."""
        sample, ranking = self._sample, self._sample.ranking(model)
        kept = (sample.outcome.take(ranking.order) != COMPETING) | (metric == "auc")
        risk, is_case = ranking.risk[kept], ranking.is_target[kept]
        ends_tie = np.append(risk[1:] != risk[:-1], True)[: len(risk)]
        # Pairs need counting only just before and after a tie that holds a case.
        has_case = np.diff(np.cumsum(is_case)[ends_tie], prepend=0) > 0
        ends_tie[ends_tie] = has_case | np.append(has_case[1:], True)[: len(has_case)]
        return ranking.order[kept], is_case, ends_tie

    def __call__(self, replicates: range) -> Floats:
        sample, plan = self._sample, self._plan
        assert plan.units and sample.unit is not None
        counts = plan.units.draw(sample.unit, plan.uncertainty.seed, replicates)
        table, row = sample.censoring.resampled(counts)
        undefined = np.isnan(table[0])
        if plan.censoring.model != "km":
            undefined |= np.isnan(sample.kaplan_meier.resampled(counts)[0][0])
        table[:, undefined] = 0

        block = np.full((len(sample.risks), len(self.sums) + len(plan.quantities), len(replicates)), np.nan)
        for values, model in zip(block, sample.risks, strict=True):
            sums, others = values[: len(self.sums)], values[len(self.sums) :]
            weighted, plain = self._terms[model]
            sums[self._is_weighted] = kernels.term_sums(counts, table, row, weighted)
            sums[~self._is_weighted] = kernels.term_sums(
                counts, np.ones((1, len(replicates))), np.zeros_like(row), plain
            )
            for name, place in plan.places("rank").items():
                order, is_case, ends_tie = self._walks[model, name]
                others[place] = kernels.auc(counts, table, row.take(order), order, is_case, ends_tie)
            for place, columns, fitted in self._fits(model, counts, table, row):
                others[place, columns] = fitted
        return block

    def _fits(
        self, model: int, counts: Counts, table: Floats, row: Ints
    ) -> Iterator[tuple[int, slice, Floats | float]]:
        sample, plan = self._sample, self._plan
        smooth = {} if plan.is_points[model] else plan.places("smooth")
        precision = plan.places("precision")
        if not (smooth or precision or model in self._recalibrations):
            return
        width = max(_FITS_BYTES // (8 * sample.n), 1)
        for first in range(0, counts.shape[1], width):
            columns = slice(first, first + width)
            single = table[:, columns].T.take(row, axis=1)
            drawn = np.ascontiguousarray(counts[:, columns].T)
            if model in self._recalibrations:
                weights = single[:, sample.blocks.known] * drawn[:, sample.blocks.known]
                for name, place in plan.places("logistic").items():
                    yield (
                        place,
                        columns,
                        self._recalibrations[model].coefficients(name, weights, self._starts[model, name])[:, -1],
                    )
            for offset in range(len(single) if smooth or precision else 0):
                column = slice(first + offset, first + offset + 1)
                for place in precision.values():
                    yield place, column, sample.ranking(model).average_precision(single[offset] * drawn[offset])
                # Knots and quantiles follow the drawn rows, so here they are written out.
                rows = np.repeat(np.arange(sample.n), drawn[offset])
                if smooth and (
                    curve := fit_curve(sample.risks[model][rows], sample.is_target[rows], single[offset, rows])
                ):
                    errors = curve.errors()
                    yield from ((place, column, errors[name]) for name, place in smooth.items())


def add_replicates(sample: Sample, into: Estimates, formulas: list[Formula], threads: Threads) -> None:
    wanted, models = sample.plan.replicates, list(sample.risks)
    assert into.replicates is not None
    bytes_each = sample.n + 24 * sample.censoring.table_rows()
    width = int(np.clip(_BLOCK_BYTES // bytes_each // 16 * 16, 4, 128))
    # At least four blocks, so that few replicates are still shared between threads.
    width = min(width, -(-len(wanted) // 16) * 4)
    resampler = _Resampler(sample, formulas)
    blocks = [wanted[first : first + width] for first in range(0, len(wanted), width)]
    parts = []
    for part in threads.map(resampler, blocks):
        parts.append(part)
        threads.count_replicates(sample.n * part.shape[-1])
    values = np.concatenate(parts, axis=-1)

    into.replicates[models] = values[:, len(resampler.sums) :]
    for formula in formulas:
        sums = np.zeros((len(models), len(wanted), len(formula.terms)))
        for row, (owner, name) in enumerate(resampler.sums):
            if owner is formula:
                sums[..., list(formula.terms).index(name)] = values[:, row]
        into.replicates[np.ix_(models, list(formula.places.values()))] = formula.evaluate(sums).swapaxes(1, 2)
