"""`predictions` or `scores` as one row per subject and cell, with a column for each model's risk."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

from lmduck import limits
from lmduck.cohort.cells import Cell, Pair, define_cells
from lmduck.cohort.context import NO_TIME, SUBJECT, Context
from lmduck.cohort.targets import Target, Transition
from lmduck.engines.calculator import calculate_rows
from lmduck.engines.macros import literal
from lmduck.findings import Finding, InputError, suggest


@dataclass(frozen=True)
class Placed:
    label: str
    cells: list[Cell]
    models: list[str]
    points: list[str]
    long: str  # subject_id, cell, landmark, horizon, model_number, n_models, risk, age and covariates.
    wide: str  # subject_id, cell, landmark, horizon, is_scored, is_stale, risk_<i>, age_<i> and covariates.
    n_rows: int  # Of wide.


class Risks(ABC):
    label: str

    def __init__(self, context: Context) -> None:
        self._context, self._engine = context, context.engine
        self._given = context.inputs[self.label].kinds
        self._covariates = context.columns_from(self.label)
        self._points: list[str] = []  # The models that give a point score.

    def transitions(self) -> set[Transition]:
        """The (from_state, to_state) pairs that the risks are for, with None for a column that they lack."""
        return {(None, None)}

    @abstractmethod
    def check(self, targets: list[Target], stays: str) -> None: ...

    @abstractmethod
    def place(self, target: Target, clocks: str | None) -> Placed: ...

    def _check_models(self, models: list[str]) -> None:
        limits.require_at_most(limits.MODELS, len(models), "models", "Check that `model` holds the model's name.")
        if len(models) > 1:
            self._context.record(calculate_rows("lm_check_spelling", pa.table({"name": models}), self.label, "model"))
        protocol = self._context.protocol
        points = getattr(protocol, self.label).points
        for name in [
            protocol.reference,
            *(criterion.model for criterion in protocol.criteria),
            *(points if isinstance(points, list) else []),
        ]:
            if name is not None and name not in models:
                raise InputError(
                    f"The protocol names a model `{name}` that `{self.label}` lacks. {suggest(name, models)}"
                )
        self._points = models if points is True else points or []

    def _pivot(self, long: str, cells: list[Cell], models: list[str], n_long: int, tracks_age: bool) -> Placed:
        engine, covariates = self._engine, "".join(f", {column}" for column in self._covariates)
        if len(models) == 1 and not (tracks_age and covariates):
            flags = f"risk is not null as is_scored, {literal(tracks_age)} as is_stale"
            listed = f"subject_id, cell, landmark, horizon, {flags}, risk as risk_0, age as age_0{covariates}"
            return Placed(
                self.label,
                cells,
                models,
                self._points,
                long,
                engine.define("risks", f"select {listed} from {long}"),
                n_long,
            )

        listed = ", ".join(
            [
                # Only those with a risk from every model are evaluable, so that comparisons are paired.
                "count(risk) = max(n_models) as is_scored",
                f"{'count(*) = max(n_models)' if tracks_age else 'false'} as is_stale",
                *(f"max(risk) filter (where model_number = {i}) as risk_{i}" for i in range(len(models))),
                *(
                    f"max(age) filter (where model_number = {i}) as age_{i}" if tracks_age else f"{NO_TIME} as age_{i}"
                    for i in range(len(models))
                ),
                *(f"any_value({column}) as {column}" for column in self._covariates),
            ]
        )
        wide = engine.define(
            "risks", f"select subject_id, cell, {listed} from {long} group by subject_id, cell", keep=True
        )
        for covariate in self._context.inputs[self.label].covariates:
            self._context.refuse_rows(
                f"(select subject_id from {long} group by subject_id, cell having count(distinct "
                f"{covariate.column}) > 1) as torn",
                SUBJECT,
                Finding("error", "conflict", "differs between models", "Give one value.", self.label, covariate.name),
            )
        grid = define_cells(engine, [(cell.landmark, cell.horizon) for cell in cells])
        timed = engine.define("risks", f"select * from {wide} inner join {grid} using (cell)")
        return Placed(
            self.label, cells, models, self._points, long, timed, engine.value(f"select count(*) from {wide}")
        )


def cells_with_models(grid: list[Pair], models: list[str], present: set[tuple[int, str]]) -> list[Cell]:
    return [
        Cell(number, *pair, tuple(i for i, model in enumerate(models) if (number, model) in present))
        for number, pair in enumerate(grid)
    ]
