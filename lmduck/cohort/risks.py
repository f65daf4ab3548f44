"""`predictions` or `scores` as one row per subject and cell, with a column for each model's risk."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

from lmduck import limits
from lmduck.cohort import logs
from lmduck.cohort.cells import Cell, Pair, define_cells, plan_cells, stated_grid
from lmduck.cohort.context import NO_TIME, SUBJECT, Context
from lmduck.cohort.targets import Target, Transition
from lmduck.engines.calculator import calculate_rows
from lmduck.engines.macros import literal
from lmduck.findings import Finding, InputError, suggest

_MOST_SURVEYED = 500_000


@dataclass(frozen=True)
class Placed:
    cells: list[Cell]
    models: list[str]
    long: str  # subject_id, cell, landmark, horizon, model_number, n_models, risk, age and covariates.
    wide: str  # subject_id, cell, landmark, horizon, is_scored, is_stale, risk_<i>, age_<i> and covariates.
    n_rows: int  # Of wide.


class Risks(ABC):
    label: str
    transitions: set[Transition]

    def __init__(self, context: Context) -> None:
        self._context, self._engine = context, context.engine
        self._given = context.inputs[self.label].kinds
        self._covariates = context.columns_from(self.label)

    @abstractmethod
    def check(self, target: Target, stays: str) -> None: ...

    @abstractmethod
    def place(self, target: Target, clocks: str | None) -> Placed: ...

    def _point_scores(self, models: list[str]) -> list[str]:
        """Check the models' names, and return those that give a point score."""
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
        return models if points is True else points or []

    def _pivot(self, long: str, cells: list[Cell], models: list[str], n_long: int, tracks_age: bool) -> Placed:
        engine, covariates = self._engine, "".join(f", {column}" for column in self._covariates)
        if len(models) == 1 and not (tracks_age and covariates):
            flags = f"risk is not null as is_scored, {literal(tracks_age)} as is_stale"
            listed = f"subject_id, cell, landmark, horizon, {flags}, risk as risk_0, age as age_0{covariates}"
            return Placed(cells, models, long, engine.define("risks", f"select {listed} from {long}"), n_long)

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
                f"(select subject_id from {long} group by subject_id, cell having count(distinct {covariate.column}) > 1) as torn",
                SUBJECT,
                Finding("error", "conflict", "differs between models", "Give one value.", self.label, covariate.name),
            )
        grid = define_cells(engine, [(cell.landmark, cell.horizon) for cell in cells])
        timed = engine.define("risks", f"select * from {wide} inner join {grid} using (cell)")
        return Placed(cells, models, long, timed, engine.value(f"select count(*) from {wide}"))


def _cells(grid: list[Pair], models: list[str], present: set[tuple[int, str]]) -> list[Cell]:
    return [
        Cell(number, *pair, tuple(i for i, model in enumerate(models) if (number, model) in present))
        for number, pair in enumerate(grid)
    ]


class Predictions(Risks):
    label = "predictions"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._relation = context.with_defaults(
            self.label, context.elapsed(self.label), model="'model'", as_of=NO_TIME, sojourn=NO_TIME
        )
        keys = ", ".join(
            name for name in ("landmark", "horizon", "model", "from_state", "to_state") if name in self._given
        )
        survey = self._engine.fetch(
            f"select {keys}, count(*) as n, count(risk) as n_risks from {self._relation} "
            f"group by {keys} limit {_MOST_SURVEYED + 1}"
        )
        remedy = "Predictions made at any time are `scores`."
        limits.require_at_most(_MOST_SURVEYED, len(survey), "combinations of landmark, horizon and model", remedy)
        self._survey = [{"model": "model", "from_state": None, "to_state": None} | row for row in survey.to_pylist()]
        if not self._survey:
            raise InputError("`predictions` has no rows.")
        for name in ("from_state", "to_state"):
            if name in self._given and (n_empty := sum(row["n"] for row in self._survey if row[name] is None)):
                fault = {"input": self.label, "column_name": name, "rule": "empty", "n": n_empty, "example": None}
                context.record([fault])
        self.transitions = {(row["from_state"], row["to_state"]) for row in self._survey}
        self._points = self._point_scores(sorted({row["model"] for row in self._survey} - {None}))

    def _own(self, target: Target, clocks: str | None = None) -> str:
        conditions = [
            " and ".join(
                f"{name} = {literal(state)}"
                for name, state in zip(("from_state", "to_state"), transition, strict=True)
                if state
            )
            for transition in target.transitions
        ]
        chosen = " or ".join(condition or "true" for condition in conditions)
        as_of, join = ("as_of - clock_zero", f"left join {clocks} using (subject_id)") if clocks else ("as_of", "")
        listed = ", ".join(
            [
                f"subject_id, model, landmark, horizon, risk, {as_of} as as_of, sojourn as stated_sojourn",
                *self._covariates,
            ]
        )
        return self._engine.define("own", f"select {listed} from {self._relation} {join} where {chosen}")

    def _as_of_needs_clock(self) -> bool:
        """A timestamp counts from the origin. A number is on the same clock as its landmark."""
        return self._context.protocol.target.clock == "state" and self._context.timeline.is_moment(self.label, "as_of")

    def check(self, target: Target, stays: str) -> None:
        own = self._own(target)
        marked = self._engine.step("lm_mark_predictions", own, self._points)
        key = "subject_id, landmark, horizon" + ", model" * ("model" in self._given)
        if self._engine.may_repeat(marked, key, sum(row["n"] for row in self._survey), or_any="fault is not null"):
            if not self._as_of_needs_clock():
                self._context.check("lm_check_predictions", own, self._points)
            self._context.check("lm_check_unique_predictions", own)
        if n_empty := sum(row["n"] - row["n_risks"] for row in self._survey):
            self._context.record(
                [{"input": self.label, "column_name": "risk", "rule": "empty_value", "n": n_empty, "example": None}]
            )

    def place(self, target: Target, clocks: str | None) -> Placed:
        if self._as_of_needs_clock():
            self._context.check("lm_check_predictions", self._own(target, clocks), self._points)
            self._context.stop_on_errors()
        survey = [row for row in self._survey if (row["from_state"], row["to_state"]) in target.transitions]
        grid, numbers = plan_cells(self._context.protocol, {(row["landmark"], row["horizon"]) for row in survey})
        used = [(numbers[pair], row) for row in survey if (pair := (row["landmark"], row["horizon"])) in numbers]
        present = {(number, row["model"]) for number, row in used if row["n_risks"]}
        if not present:
            pairs = ", ".join(dict.fromkeys(f"({row['landmark']:g}, {row['horizon']:g})" for row in survey[:8]))
            raise InputError(
                f"No prediction has a risk at the wanted landmarks and horizons. The pairs found include {pairs}."
            )
        models = sorted({model for _, model in present})
        cells = _cells(grid, models, present)

        used = [(number, row) for number, row in used if (number, row["model"]) in present]
        keys = ["landmark", "horizon", *(["model"] if "model" in self._given else [])]
        places = {
            (*(row[key] for key in keys), number, *grid[number], models.index(row["model"]), len(cells[number].models))
            for number, row in used
        }
        columns = ", ".join([*(f"given_{key}" for key in keys), "cell, landmark, horizon, model_number, n_models"])
        asked = self._engine.constants("asked", columns, sorted(places))
        listed = ", ".join(
            ["asked.*, own.subject_id, own.model, own.risk, own.stated_sojourn", f"{NO_TIME} as age", *self._covariates]
        )
        condition = " and ".join(f"own.{key} = asked.given_{key}" for key in keys)
        long = self._engine.define(
            "placed", f"select {listed} from {self._own(target)} as own inner join {asked} as asked on {condition}"
        )
        if len(numbers) > len(set(numbers.values())):
            # Two spellings of one landmark can hide a duplicate.
            self._context.check("lm_check_unique_predictions", long)
        return self._pivot(long, cells, models, sum(row["n"] for _, row in used), tracks_age=False)


class Scores(Risks):
    label = "scores"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.transitions = {(None, None)}

    def _distinct(self, column: str, most: int) -> list:
        relation = self._context.inputs[self.label].relation
        found = self._engine.fetch(f"select distinct {column} from {relation} limit {most + 2}")
        return sorted(found.column(0).to_pylist(), key=lambda value: (value is None, value))

    def check(self, target: Target, stays: str) -> None:
        models = self._distinct("model", limits.MODELS) if "model" in self._given else ["model"]
        points = self._point_scores([model for model in models if model is not None])
        logs.check_log(self._context, self.label, stays)
        self._context.check(
            "lm_check_scores", logs.as_log(self._context, self.label, self._context.inputs[self.label].relation), points
        )
        horizons = self._distinct("horizon", limits.LANDMARK_PAIRS) if "horizon" in self._given else []
        if not all(horizon is not None and 0 < horizon < float("inf") for horizon in horizons):
            raise InputError("scores.horizon must be a number greater than 0 in every row.")
        self._grid = stated_grid(self._context.protocol, horizons)
        self._last_landmark = max(landmark for landmark, _ in self._grid)
        if self._context.protocol.target.clock == "origin":
            logs.check_conflicts(
                self._context, self.label, logs.on_clock(self._context, self.label, None), self._last_landmark
            )

    def place(self, target: Target, clocks: str | None) -> Placed:
        context, engine, given = self._context, self._engine, self._context.protocol.scores
        assert given
        log = logs.on_clock(context, self.label, clocks)
        if clocks:
            logs.check_conflicts(context, self.label, log, self._last_landmark)
        latest = engine.step("lm_latest", log, define_cells(engine, self._grid), given.max_age, keep=True)
        survey = engine.rows(
            f"select cell, name, count(*) as n, count(value) as n_risks from {latest} group by cell, name"
        )
        if not survey:
            if any(found.rule == "unknown_subject" and found.input == self.label for found in context.findings):
                raise InputError(
                    "No score matches a subject and a landmark. Check that `scores` uses the history's ids."
                )
            raise InputError("No score was available at any landmark. Check `time_unit`, `landmarks` and the origin.")
        models = sorted({row["name"] for row in survey})
        cells = _cells(self._grid, models, {(row["cell"], row["name"]) for row in survey if row["n_risks"]})

        # Where no model has a fresh score, the stale ones are still counted.
        used = [row for row in survey if row["n_risks"] or not cells[row["cell"]].models]
        places = [
            (
                row["cell"],
                row["name"],
                *self._grid[row["cell"]],
                models.index(row["name"]),
                len(cells[row["cell"]].models) or sum(other["cell"] == row["cell"] for other in used),
            )
            for row in used
        ]
        asked = engine.constants("asked", "cell, name, landmark, horizon, model_number, n_models", places)
        long = engine.define(
            "placed",
            f"select *, value as risk, landmark - time as age from {latest} inner join {asked} using (cell, name)",
        )
        if self._covariates:
            listed = ", ".join(self._covariates)
            long = engine.define(
                "placed",
                f"select distinct placed.*, {listed} from {long} as placed left join {log} as entries "
                "on entries.subject_id = placed.subject_id and entries.name = placed.name and entries.time = placed.time "
                "and entries.available <= placed.landmark + lm_tolerance(placed.landmark, placed.horizon)",
            )
        return self._pivot(long, cells, models, sum(row["n"] for row in used), tracks_age=True)
