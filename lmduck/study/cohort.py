"""One target's chain, with the cells and models that it has found."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

from lmduck.engines.macros import call
from lmduck.inputs.typed import Covariate, Typed
from lmduck.plan import Cell, Period
from lmduck.protocol import Protocol
from lmduck.study import binding, measurements
from lmduck.study.chain import Chain
from lmduck.study.checks import Checks
from lmduck.study.covariates import Covariates, Grouping, groupings
from lmduck.study.periods import find_periods
from lmduck.study.rule import numbers_in
from lmduck.study.targets import Target

_FEW_SPANS = 16
_LEAST_SHARE_OF_SCORES = 0.99


@dataclass(frozen=True)
class Cohort:
    protocol: Protocol
    inputs: dict[str, Typed]
    checks: Checks
    chain: Chain
    target: Target
    covariates: Covariates
    groupings: list[Grouping]
    cells: list[Cell]
    positions: list[int]  # Of each cell, in order of landmark.
    models: list[str]
    n_risk_rows: int  # Of the predictions or scores in use.
    uses_every_risk: bool
    periods: list[Period] | None
    n_members: int  # In a pooled run, the subjects who are ever in from_state.


def open_cohort(
    protocol: Protocol,
    inputs: dict[str, Typed],
    checks: Checks,
    chain: Chain,
    target: Target,
    covariates: Covariates,
    n_given: int,
) -> Cohort:
    """The history and the risks must have passed their checks. n_given: the number of rows of risks in the input."""
    engine = chain.engine
    offers = engine.read(chain["lm_models"]) if binding.risks_label(protocol) != "nothing" else []
    numbers = {row["model"]: row["model_number"] for row in offers}
    models = sorted({row["model"] for row in offers if row["n_risks"]} or numbers)
    in_cell: dict[int, set[int]] = defaultdict(set)
    for row in offers:
        in_cell[row["cell"]] |= {models.index(row["model"])} if row["n_risks"] else set()
    rows = sorted(engine.read(chain["lm_own_cells"]), key=lambda row: row["cell"])
    cells = [
        Cell(row["cell"], row["landmark"], row["horizon"], tuple(sorted(in_cell[row["cell"]])), row["tolerance"])
        for row in rows
    ]

    def own(value: str, model: str) -> str:
        return value if len(numbers) == 1 else f"case when model_number = {numbers[model]} then {value} end"

    columns = {
        f"of_model_{value}_{i}": own(value, model) for i, model in enumerate(models) for value in ("risk", "age")
    } or {"of_model_risk_0": "risk"}
    chain = chain.given(
        list(columns) if offers else [],
        model_columns=", ".join(f"{sql} as {name}" for name, sql in columns.items()),
        pairing="one" if len(numbers) <= 1 else "several",
    )
    measured = [covariate for covariate in covariates.values() if covariate.input == "measurements"]
    if measured and measured[0].kind == "text" and engine.is_local:
        assert protocol.measurements
        measured = measurements.spelt(engine, chain["lm_measured_values"], protocol.measurements, measured, checks)
        covariates = {**covariates, **{covariate.name: covariate for covariate in measured}}
    for query in number_checks(protocol, inputs, chain, covariates):
        checks.start_query(chain, partial(engine.rows, query))
    checks.settle()
    divisions, periods = groupings(protocol, covariates), None
    if protocol.monitor:
        by_period, periods = find_periods(protocol, chain, covariates, cells)
        divisions.append(by_period)
    chain = binding.bind_covariates(chain, protocol, covariates, divisions)
    if offers and _has_lone_scores(protocol, inputs, chain, offers):
        may_be_disordered = "available" in inputs["scores"].kinds or engine.may_repeat(chain["lm_score_keys"])
        has_tangles = may_be_disordered or len(numbers) > 1
        chain = chain.given(has_lone_scores=True, has_tangles=has_tangles, may_be_disordered=may_be_disordered)
    n_members = 0
    if protocol.is_pooled:
        (spans,) = engine.rows(call("lm_count_spans", chain["lm_spans"]))
        chain, n_members = chain.given(has_few_spans=spans["most"] <= _FEW_SPANS), spans["n_members"]
    positions, n_rows = [row["position"] for row in rows], sum(row["n"] for row in offers)
    return Cohort(
        protocol,
        inputs,
        checks,
        chain,
        target,
        covariates,
        divisions,
        cells,
        positions,
        models,
        n_rows,
        n_rows == n_given,
        periods,
        n_members,
    )


def _has_lone_scores(protocol: Protocol, inputs: dict[str, Typed], chain: Chain, offers: list[dict[str, Any]]) -> bool:
    """Whether the run can take the shortcut of sql/26_lone_scores.sql, and is likely to gain by it."""
    target, arguments, sizes = protocol.target, chain.arguments, [row["n_risks"] for row in offers]
    return (
        arguments["schedule"] == "scores"
        # Models that score at the same instants have about as many scores.
        and min(sizes) >= _LEAST_SHARE_OF_SCORES * max(sizes)
        # The check that models agree on a covariate reads the general path.
        and not (arguments["pairing"] == "several" and arguments["has_risk_covariates"])
        and "horizon" not in inputs["scores"].kinds
        and not (arguments["has_measurements"] or (protocol.alerts and (target.eligible or target.sojourn)))
    )


def number_checks(protocol: Protocol, inputs: dict[str, Typed], chain: Chain, covariates: Covariates) -> list[str]:
    """A check for each column of text that the protocol uses as a number."""

    def check(covariate: Covariate) -> str:
        is_measured = covariate.input == "measurements"
        relation = chain["lm_measured_values"] if is_measured else inputs[covariate.input].relation
        values = chain.engine.define("values", f"select {covariate.value} as value from {relation}")
        return call("lm_check_numbers", values, f"{covariate.input}.{covariate.name}")

    banded = [name for name, cuts in protocol.bands.items() if isinstance(cuts[0], float) and name in covariates]
    used = (covariates[name] for name in dict.fromkeys([*numbers_in(protocol.target.eligible), *banded]))
    return [check(covariate) for covariate in used if covariate.kind == "text" and covariate.input != "history"]
