"""The protocol: its keys, and which of them go together. They are described in docs/protocol.md."""

import os
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Discriminator,
    Field,
    FiniteFloat,
    Tag,
    model_validator,
)

from lmduck import limits
from lmduck.catalogue import COUNTS, METRICS, WATCHED
from lmduck.findings import suggest

INPUTS = ("followup", "stays", "subjects", "events", "predictions", "scores", "measurements")
PERIODS = "monitor"  # The group whose levels are the baseline and the periods after it.
BASELINE = "baseline"
AND = " & "  # Joins the names, and the levels, of an intersection.


def _as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | set | range) else [value]


def _as_code(value: Any) -> Any:
    """Codes match across file types: 1, "1", 1.0 and true are one code."""
    if isinstance(value, bool):
        return str(int(value))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(value).strip()) if not isinstance(value, list | dict) else value


def _group_name(item: Any) -> Any:
    return AND.join(map(str, item)) if isinstance(item, list | tuple) else item


def _single_value(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, int | float | str | date | datetime):
        raise ValueError("must be one number, text, date or timestamp")
    return value


def _known_zone(name: str) -> str:
    """EST and the like are fixed offsets, which would silently ignore daylight saving."""
    from zoneinfo import available_timezones

    zones = {zone for zone in available_timezones() if "/" in zone} | {"UTC"}
    if name not in zones:
        raise ValueError(f"`{name}` is not the name of a zone, such as America/New_York, Europe/London or UTC")
    return name


Code = Annotated[str, BeforeValidator(_as_code)]
Level = Annotated[
    str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else _as_code(value))
]
Listed = BeforeValidator(_as_list)
Distinct = AfterValidator(lambda values: list(dict.fromkeys(values)))
Ordered = AfterValidator(lambda values: sorted(set(values)))
Codes = Annotated[list[Code], Listed, Distinct]
SomeCodes = Annotated[Codes, Field(min_length=1)]
Names = Annotated[list[str], Listed, Distinct]
Numbers = Annotated[list[FiniteFloat], Listed, Ordered]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Age = Annotated[float, Field(ge=0)]
Constant = Annotated[Any, AfterValidator(_single_value)]
Zone = Annotated[str, AfterValidator(_known_zone)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, Mapping) else ():
            if key not in known:
                raise ValueError(f"unknown key `{key}`. {suggest(str(key), known)}")
        return given


class Input(Section):
    source: Any = None
    query: str | None = None
    columns: dict[str, str] = {}
    constants: dict[str, Constant] = {}
    where: str | None = None
    distinct: bool = False
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    timezone: Zone | None = None
    sheet: str | None = None
    folder: Path = Path()

    @model_validator(mode="after")
    def _needs_one_source(self) -> Self:
        if (self.source is None) == (self.query is None):
            raise ValueError("give either `source` or `query`")
        for path in self.source if isinstance(self.source, list | tuple) else ():
            if not isinstance(path, str | os.PathLike):
                raise ValueError(f"a list must hold paths, not {type(path).__name__}. Join tables into one first")
        if isinstance(self.source, str) and not self.source.strip():
            raise ValueError("`source` is empty")  # As a path, it would be the whole folder.
        return self


class Subjects(Input):
    exits: dict[Code, str] = {}


class Predictions(Input):
    points: bool | Codes = False
    wide: dict[str, dict[str, Constant]] = {}
    percent: bool = False


class Scores(Predictions):
    max_age: Age


class Measurements(Input):
    max_age: Age | None = None
    required: Names = []


class Target(Section):
    event: SomeCodes | None = None
    censored: SomeCodes | None = None
    competing: Codes | None = None
    from_state: Code | None = None
    to_state: SomeCodes | None = None
    kind: Literal["direct", "reach", "occupy"] = "direct"
    absorbing: Codes | None = None
    sojourn: tuple[Age, Age] | None = None
    clock: Literal["origin", "state"] = "origin"
    eligible: str | None = None

    @model_validator(mode="after")
    def _orders_sojourn(self) -> Self:
        if self.sojourn and self.sojourn[0] > self.sojourn[1]:
            raise ValueError("`sojourn` is [min, max]")
        return self

    @model_validator(mode="after")
    def _gives_each_code_one_meaning(self) -> Self:
        codes = [*(self.event or self.to_state or []), *(self.censored or []), *(self.competing or [])]
        for code in codes:
            if codes.count(code) > 1:
                raise ValueError(f"`{code}` is listed twice among the target, `censored` and `competing`")
        return self


class Censoring(Section):
    model: Literal["km", "cox", "supplied"] = "km"
    strata: Names = []
    covariates: Names = []
    updated: bool = True
    balance: Positive = 0.1
    column: str | None = None
    truncate: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = None

    @model_validator(mode="after")
    def _fits_its_model(self) -> Self:
        for key, model in (("strata", "km"), ("covariates", "cox"), ("column", "supplied")):
            if getattr(self, key) and self.model != model:
                raise ValueError(f'`{key}` goes with model = "{model}"')
            if not getattr(self, key) and self.model == model != "km":
                raise ValueError(f'model = "{model}" needs `{key}`')
        return self


class Uncertainty(Section):
    method: Literal["influence", "bootstrap", "none"] = "influence"
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    replicates: Annotated[int, Field(ge=1, le=limits.REPLICATES)] = 1000
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    cluster: str | None = None
    strata: Names = []
    across_landmarks: bool = False
    refit: Callable[..., Any] | None = None

    @model_validator(mode="after")
    def _refits_by_bootstrap(self) -> Self:
        if self.refit and self.method != "bootstrap":
            raise ValueError('`refit` needs method = "bootstrap"')
        return self


class Calibration(Section):
    groups: Annotated[int, Field(ge=1, le=100)] | None = None
    cuts: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Listed, Ordered, Field(max_length=100)] = []
    knots: int | Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Ordered] | None = None

    @model_validator(mode="after")
    def _has_enough_knots(self) -> Self:
        if self.knots is not None and not 3 <= (self.knots if isinstance(self.knots, int) else len(self.knots)) <= 7:
            raise ValueError("`knots` is a number from 3 to 7, or a list of that many different risks")
        return self

    @model_validator(mode="after")
    def _groups_one_way(self) -> Self:
        if self.groups and self.cuts:
            raise ValueError("give either `groups` or `cuts`")
        return self


class Criterion(Section):
    metric: str
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    threshold: FiniteFloat | None = None
    model: Code | None = None
    landmark: FiniteFloat | None = None
    horizon: FiniteFloat | None = None
    group: Annotated[str, BeforeValidator(_group_name)] | None = None
    level: Level | None = None

    @model_validator(mode="after")
    def _names_a_whole_subgroup(self) -> Self:
        if (self.group is None) != (self.level is None):
            raise ValueError('give both `group` and `level`, which may be "each"')
        return self

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        return self


class Grid(Section):
    """A landmark at `from`, and at regular steps after it."""

    model_config = ConfigDict(serialize_by_alias=True)

    every: Positive
    first: FiniteFloat = Field(0, alias="from")
    to: FiniteFloat | None = None

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.to is not None and self.to < self.first:
            raise ValueError("`to` must not come before `from`")
        return self


class Daily(Section):
    at: time

    @model_validator(mode="after")
    def _is_on_the_wall_clock(self) -> Self:
        if self.at.tzinfo:
            raise ValueError('`at` is a time of day such as "08:00"; state its zone in `timezone`')
        return self


class Alerts(Section):
    snooze: Annotated[float, Field(ge=0)] = 0
    budget: Positive | None = None
    catch: Annotated[float, Field(gt=0, le=1)] | None = None

    @model_validator(mode="after")
    def _chooses_one_way(self) -> Self:
        if self.budget and self.catch:
            raise ValueError("give either `budget` or `catch`")
        return self

    @property
    def chooses_thresholds(self) -> bool:
        return bool(self.budget or self.catch)


def _form_of_landmarks(value: Any) -> str:
    if isinstance(value, Mapping | Daily | Grid):
        return "[daily]" if isinstance(value, Daily) or (isinstance(value, Mapping) and "at" in value) else "[grid]"
    return "[scores]" if isinstance(value, str) else "[listed]"


Landmarks = Annotated[
    Annotated[Numbers, Field(min_length=1), Tag("[listed]")]
    | Annotated[Grid, Tag("[grid]")]
    | Annotated[Daily, Tag("[daily]")]
    | Annotated[Literal["scores"], Tag("[scores]")],
    Discriminator(_form_of_landmarks),
]
_SomeThresholds = Annotated[Numbers, Field(max_length=limits.THRESHOLDS)]
Thresholds = Annotated[
    Annotated[_SomeThresholds, Tag("[shared]")] | Annotated[dict[Code, _SomeThresholds], Tag("[own]")],
    Discriminator(lambda value: "[own]" if isinstance(value, Mapping) else "[shared]"),
]


class Monitor(Section):
    every: Literal["week", "month", "quarter", "year"] = "month"
    baseline: tuple[date, date]
    margins: dict[str, Annotated[float, Field(ge=0)]] = {}
    delay: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    periods: Annotated[int, Field(ge=1)] = 24

    @model_validator(mode="after")
    def _can_be_watched(self) -> Self:
        if self.baseline[0] >= self.baseline[1]:
            raise ValueError("`baseline` is [first day, day after the last]")
        for name in self.margins.keys() - WATCHED.keys():
            raise ValueError(f"`margins` names `{name}`, which is not monitored. {suggest(name, WATCHED)}")
        return self


class Report(Section):
    title: str = "Landmark validation"
    outcome: str | None = None
    min_cell: Annotated[int, Field(ge=1)] = 11


class Protocol(Section):
    followup: Input | None = None
    stays: Input | None = None
    subjects: Subjects | None = None
    events: Input | None = None
    predictions: Predictions | None = None
    scores: Scores | None = None
    measurements: Measurements | None = None

    landmarks: Landmarks | None = None
    pooled: bool | None = None
    horizons: Annotated[list[Positive], Listed, Ordered, Field(min_length=1)] | None = None
    time_unit: Literal["minutes", "hours", "days", "weeks", "months", "years"] | None = None
    dates: Literal["start_of_day", "end_of_day"] | None = None
    timezone: Zone | None = None
    ties: Codes = []
    target: Target = Field(default_factory=Target)
    censoring: Censoring = Field(default_factory=Censoring)
    sampling_weight: str | None = None
    uncertainty: Uncertainty = Field(default_factory=Uncertainty)
    metrics: Names | None = None
    thresholds: Thresholds = []
    alerts: Alerts | None = None
    reference: Code | None = None
    by: Annotated[list[str | Annotated[Names, Field(min_length=1)]], Listed] = []
    reference_levels: dict[str, Level] | None = None
    monitor: Monitor | None = None
    bands: dict[str, Literal["year", "quarter", "month"] | Numbers | Annotated[list[date], Ordered]] = {}
    centres: str | None = None
    calibration: Calibration = Field(default_factory=Calibration)
    subgroup_curves: bool = True
    criteria: list[Criterion] = []
    report: Report | None = Field(default_factory=Report)

    database: Path | None = None
    connection: Any = Field(None, repr=False)  # A URL may hold a password.
    pull: bool = Field(False, exclude=True)  # No part of the analysis, nor of its hash.
    memory_limit: Annotated[ByteSize, Field(ge=64_000_000)] | None = None
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    temp_directory: Path | None = None

    @property
    def inputs(self) -> dict[str, Input]:
        return {name: getattr(self, name) for name in INPUTS if getattr(self, name)}

    @property
    def groups(self) -> dict[str, list[str]]:
        """The ways to divide the cohort, by name, each with the covariates that it crosses."""
        return {_group_name(item): _as_list(item) for item in self.by}

    @property
    def group_covariates(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.groups.values() for name in names))

    @property
    def workers(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or cores or 1

    @property
    def is_pooled(self) -> bool:
        return not isinstance(self.landmarks, list | None) if self.pooled is None else self.pooled

    @property
    def person_column(self) -> str | None:
        """The covariate that names a person, where subjects do not. Clusters that are the centres are no persons."""
        return None if self.uncertainty.cluster == self.centres else self.uncertainty.cluster

    @property
    def repeats_people(self) -> bool:
        """Whether one person can have several rows in a cell."""
        return self.is_pooled or bool(self.person_column)

    @property
    def listed_landmarks(self) -> list[float] | None:
        """Those that all subjects share, if the protocol names any."""
        stated = self.landmarks
        if isinstance(stated, Grid) and stated.to is not None and not self.is_pooled:
            n_steps = min(int((stated.to - stated.first) / stated.every + 1e-9), limits.CELLS)
            return [stated.first + k * stated.every for k in range(n_steps + 1)]
        return stated if isinstance(stated, list) else None

    @property
    def all_thresholds(self) -> list[float]:
        """Those of any model."""
        stated = self.thresholds
        return stated if isinstance(stated, list) else sorted({each for own in stated.values() for each in own})

    @property
    def has_thresholds(self) -> bool:
        return bool(self.thresholds or (self.alerts and self.alerts.chooses_thresholds))

    def thresholds_of(self, model: str) -> list[float]:
        return self.thresholds if isinstance(self.thresholds, list) else self.thresholds.get(model, [])

    def _lacks(self, metric: str) -> str | None:
        """What the protocol would need in order to give a metric."""
        needs = METRICS[metric].needs
        if (needs == "pooled" and not self.is_pooled) or (needs == "alerts" and self.alerts is None):
            return "a pooled run" if needs == "pooled" else "`[alerts]`"
        return (
            'kind = "direct"' if metric == "stay_auc" and self.target.kind != "direct" and not self.followup else None
        )

    @property
    def metric_names(self) -> list[str]:
        if self.metrics is None:
            wanted = {name for name, metric in METRICS.items() if not (metric.on_request or self._lacks(name))}
        else:
            # Like the other counts, these are always given.
            counts = (name for name, metric in METRICS.items() if metric.family == "count" and not self._lacks(name))
            wanted = {*self.metrics, *counts}
        wanted |= {criterion.metric for criterion in self.criteria}
        return [name for name in METRICS if name in wanted]

    @model_validator(mode="before")
    @classmethod
    def _makes_centres_subgroups(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and isinstance(given.get("centres"), str):
            return {**given, "by": [*_as_list(given.get("by", [])), given["centres"]]}
        return given

    @model_validator(mode="after")
    def _has_one_history(self) -> Self:
        built = bool(self.events or (self.subjects and self.subjects.exits))
        if bool(self.followup) + bool(self.stays) + built != 1 or (self.events and not self.subjects):
            raise ValueError("give one history: `followup`, `stays`, or `subjects` with `exits` or `events`")
        if self.followup and (self.target.from_state or self.target.to_state or self.target.absorbing):
            raise ValueError("with `followup`, name the target by `event`, not by states")
        if not self.followup and self.target.event:
            raise ValueError("`event` goes with `followup`; name the target by `from_state` and `to_state`")
        if self.predictions and self.scores:
            raise ValueError("give `predictions` or `scores`, not both")
        if self.database and self.connection is not None:
            raise ValueError("give `database` or `connection`, not both")
        return self

    @model_validator(mode="after")
    def _asks_for_known_things(self) -> Self:
        for name in [*(self.metrics or []), *(criterion.metric for criterion in self.criteria)]:
            if name not in METRICS and name not in COUNTS:
                raise ValueError(f"unknown metric `{name}`. {suggest(name, METRICS)}")
            if name in METRICS and METRICS[name].takes_threshold and not self.has_thresholds:
                raise ValueError(f"the metric `{name}` needs `thresholds`")
            if name in METRICS and (lacking := self._lacks(name)):
                raise ValueError(f"the metric `{name}` needs {lacking}")
        if "c_index" in self.metric_names and self.target.kind == "occupy":
            raise ValueError('`c_index` orders targets by their time, and kind = "occupy" gives them none. Use `auc`')
        for name, cuts in self.bands.items():
            if name not in self.group_covariates or not cuts:
                raise ValueError(f"`bands.{name}` needs at least one cut, and `{name}` in `by`")
        for group in [*(self.reference_levels or {}), *(criterion.group for criterion in self.criteria)]:
            if group is not None and group not in self.groups:
                raise ValueError(f"`{group}` has a reference level or a criterion, and so must be in `by`")
        if self.monitor and PERIODS in self.groups:
            raise ValueError(f"`{PERIODS}` names the periods; map that column to another name to use it in `by`")
        if self.monitor and self.uncertainty.refit:
            raise ValueError("`monitor` watches a fixed model, and does not go with `refit`")
        if "all" in self.groups:
            raise ValueError("`all` names the whole cohort; map that column to another name to use it in `by`")
        risks = self.predictions or self.scores
        points = risks.points if risks else False
        if isinstance(self.thresholds, list):
            of_risks = [] if points else self.thresholds
        else:
            with_risks = [] if points is True else [name for name in self.thresholds if name not in (points or [])]
            of_risks = [each for name in with_risks for each in self.thresholds[name]]
        if not all(0 <= threshold <= 1 for threshold in of_risks):
            raise ValueError("`thresholds` must lie in [0, 1]; divide percentages by 100")
        return self

    @model_validator(mode="after")
    def _pools_what_can_be_pooled(self) -> Self:
        is_shared = isinstance(self.landmarks, list | None)
        if not (is_shared or self.is_pooled or self.listed_landmarks):
            raise ValueError("with `pooled = false`, give a list of `landmarks`, or a grid with `to`")
        if self.is_pooled and not is_shared and self.predictions:
            raise ValueError("`predictions` have their own landmarks: leave `landmarks` out, and set `pooled = true`")
        if self.landmarks == "scores" and not self.scores:
            raise ValueError('landmarks = "scores" needs `scores`')
        if self.is_pooled and self.uncertainty.across_landmarks:
            raise ValueError('a pooled run has no `across_landmarks`; use by = ["landmark"] with `bands`')
        if self.alerts is None:
            return self
        if not self.is_pooled:
            raise ValueError('`alerts` needs a pooled run, such as landmarks = "scores"')
        if self.target.kind == "occupy":
            raise ValueError('`alerts` needs a target that is an event: kind "direct" or "reach"')
        if not (self.time_unit and self.has_thresholds):
            raise ValueError("`alerts` needs a `time_unit`, and `thresholds` or a `budget` or `catch` to find them")
        return self
