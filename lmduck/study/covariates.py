"""What the protocol does with covariates: subgroups, the censoring model and the units, each as a select list."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

from lmduck.engines.macros import literal
from lmduck.findings import InputError
from lmduck.inputs.columns import Column
from lmduck.inputs.kinds import MOMENTS, NUMBERS, as_text
from lmduck.inputs.typed import Covariate
from lmduck.protocol import AND, PERIODS, Protocol
from lmduck.study.given import NO_NUMBER, NO_TEXT
from lmduck.study.rule import names_in, rule_sql
from lmduck.study.schedule import CALENDAR
from lmduck.tables import MISSING_LEVEL

Covariates = Mapping[str, Covariate]  # By the name that the protocol uses.


def _required_measurements(protocol: Protocol) -> list[str]:
    return protocol.measurements.required if protocol.measurements else []


def group_names(protocol: Protocol) -> list[str]:
    """Of the ways to divide the cohort. The periods come last."""
    return [*protocol.groups, *[PERIODS] * bool(protocol.monitor)]


def names_in_groups(protocol: Protocol) -> list[str]:
    return [*protocol.group_covariates, *[CALENDAR] * bool(protocol.monitor)]


def names_in_flow(protocol: Protocol) -> list[str]:
    """The covariates that decide a subject's status or subgroup."""
    return [*names_in_groups(protocol), *_required_measurements(protocol), *names_in(protocol.target.eligible)]


def names_in_units(protocol: Protocol) -> list[str]:
    return [name for name in (protocol.uncertainty.cluster, *protocol.uncertainty.strata) if name]


def names_in_use(protocol: Protocol) -> list[str]:
    censoring = protocol.censoring
    names = [
        *names_in_flow(protocol),
        *censoring.strata,
        *censoring.covariates,
        censoring.column,
        protocol.sampling_weight,
    ]
    return list(dict.fromkeys(name for name in [*names, *names_in_units(protocol)] if name))


def level_sql(covariate: Covariate) -> str:
    if covariate.kind == "boolean":
        text = f"case when {covariate.value} then 'true' when not {covariate.value} then 'false' end"
    elif covariate.kind == "date":
        text = f"cast(cast({covariate.value} as date) as varchar)"
    else:
        text = as_text(Column(covariate.value, covariate.kind))
    return f"lm_level({text})"


@dataclass(frozen=True)
class Grouping:
    """One way to divide the cohort into subgroups."""

    name: str
    sql: str
    order: tuple[str, ...] = ()  # Of its levels, if they are bands.
    parts: tuple["Grouping", ...] = ()  # Of an intersection.

    def _rank(self, level: str) -> tuple[object, ...]:
        if self.parts:
            return tuple(part._rank(own) for part, own in zip(self.parts, level.split(AND), strict=False))
        try:
            return level == MISSING_LEVEL, self.order.index(level) if self.order else float(level), level
        except ValueError:
            return level == MISSING_LEVEL, float("inf"), level

    def sorted_levels(self, levels: set[str]) -> list[str]:
        return sorted(levels, key=self._rank)


def groupings(protocol: Protocol, covariates: Covariates) -> list[Grouping]:
    """The whole cohort comes first."""
    found = [Grouping("all", "'all'")]
    for group, names in protocol.groups.items():
        parts = tuple(_grouping(protocol, name, covariates[name]) for name in names)
        # A value's own ampersands are doubled, so that two subgroups never share a name.
        sql = f" || {literal(AND)} || ".join(f"replace({part.sql}, '&', '&&')" for part in parts)
        found.append(Grouping(group, sql, parts=parts) if len(parts) > 1 else parts[0])
    return found


def _grouping(protocol: Protocol, name: str, covariate: Covariate) -> Grouping:
    bands, value = protocol.bands.get(name), covariate.value
    if bands is None:
        return Grouping(name, level_sql(covariate))

    is_calendar = isinstance(bands, str) or isinstance(bands[0], date)
    if covariate.kind == "text" and not is_calendar:
        value = f"lm_as_number({value})"
    elif covariate.kind not in (*(MOMENTS if is_calendar else NUMBERS), "unseen"):
        raise InputError(f"`bands.{name}` needs {'dates' if is_calendar else 'numbers'} in every row of `{name}`.")
    if isinstance(bands, str):
        return Grouping(name, f"lm_level(lm_period({value}, {literal(bands)}))")

    cuts = [str(cut) if is_calendar else f"{cut:.12g}" for cut in bands]
    labels = (f"< {cuts[0]}", *(f"{low} to < {high}" for low, high in pairwise(cuts)), f">= {cuts[-1]}")
    # A sojourn is a difference of times, and so is equal to a cut within the tolerance.
    value += " + tolerance" * (covariate.column == "sojourn")
    cases = " ".join(
        f"when {value} < {literal(cut)} then {literal(label)}" for cut, label in zip(bands, labels, strict=False)
    )
    return Grouping(name, f"lm_level(case {cases} when {value} is not null then {literal(labels[-1])} end)", labels)


def described(protocol: Protocol, covariates: Covariates, divisions: list[Grouping]) -> str:
    """For lm_code."""
    measured = [f"{covariates[name].column} is not null" for name in _required_measurements(protocol)]
    return ", ".join(
        [
            f"{rule_sql(protocol.target.eligible, covariates, protocol.timezone)} as meets_rule",
            f"{' and '.join(measured) or 'true'} as has_history",
            *(f"{each.sql} as level_{i}" for i, each in enumerate(divisions)),
        ]
    )


def needed(protocol: Protocol, covariates: Covariates) -> str:
    """For lm_mark_rows."""

    def place(name: str) -> str:
        return literal(f"{covariates[name].input}.{name}")

    def lacks(covariate: Covariate) -> str:
        return f"not lm_is_finite({covariate.value})" if covariate.kind == "float" else f"{covariate.value} is null"

    # An old measurement may still serve for weighting, so that is settled when the model is fitted.
    lasting = [name for name in followed(protocol, covariates).values() if covariates[name].input == "measurements"]
    names = [*protocol.censoring.covariates, *filter(None, [protocol.uncertainty.cluster])]
    is_stale = protocol.measurements and protocol.measurements.max_age
    cases = " ".join(
        f"when {lacks(covariates[name])} then {place(name)}" for name in names if not (is_stale and name in lasting)
    )
    listed = [f"{f'case {cases} end' if cases else NO_TEXT} as lacking"]
    for column, name in _given_weights(protocol).items():
        listed.append(f"{_number(covariates[name]) if name else NO_NUMBER} as {column}")
        listed.append(f"{place(name) if name else NO_TEXT} as {column}_as")
    return ", ".join(listed)


def _given_weights(protocol: Protocol) -> dict[str, str | None]:
    return {"supplied": protocol.censoring.column, "sampling": protocol.sampling_weight}


def _number(covariate: Covariate) -> str:
    if covariate.kind not in (*NUMBERS, "unseen"):
        raise InputError(f"`{covariate.name}` is used for weights, and must hold numbers.")
    return f"cast({covariate.value} as double)"


def followed(protocol: Protocol, covariates: Covariates) -> dict[str, str]:
    """The censoring model's terms that can change after the landmark, each with its covariate's name."""
    stated = protocol.censoring
    return {
        f"term_{i}": name
        for i, name in enumerate([*stated.strata, *stated.covariates])
        if stated.updated and covariates[name].input in ("stays", "events", "measurements")
    }


def follows(protocol: Protocol, covariates: Covariates) -> str | None:
    """For lm_chain; None if the censoring model has nothing to follow."""
    inputs = {covariates[name].input for name in followed(protocol, covariates).values()}
    if inputs:
        return "measurements" if "measurements" in inputs else "rows"
    can_move = protocol.target.kind != "direct" and not protocol.followup
    return "moves" if can_move and protocol.censoring.updated and not protocol.censoring.column else None


def row_version(protocol: Protocol, covariates: Covariates) -> str:
    """For lm_new_rows."""
    own = (covariates[name] for name in followed(protocol, covariates).values())
    parts = [f"lm_show({covariate.value})" for covariate in own if covariate.input != "measurements"]
    return " || '|' || ".join(["''", *parts]) + " as version"


def censoring_columns(protocol: Protocol, covariates: Covariates) -> dict[str, str]:
    """SQL for what the weights are made from: numbers as they are, and anything else as text."""
    stated, columns = protocol.censoring, {}
    for i, name in enumerate([*stated.strata, *stated.covariates]):
        covariate = covariates[name]
        if stated.covariates and covariate.kind in MOMENTS:
            raise InputError(f"The Cox covariate `{name}` is a date or time. Turn it into a number in a `query`.")
        is_number = stated.covariates and covariate.kind in NUMBERS
        columns[f"term_{i}"] = _number(covariate) if is_number else level_sql(covariate)
    return columns | {column: _number(covariates[name]) for column, name in _given_weights(protocol).items() if name}


def unit_key(protocol: Protocol, covariates: Covariates) -> str:
    """SQL for a row's subject or cluster."""
    return covariates[protocol.uncertainty.cluster].value if protocol.uncertainty.cluster else "subject_id"


def unit_columns(protocol: Protocol, covariates: Covariates) -> str:
    """For lm_unit_members."""
    stated, key = protocol.uncertainty, unit_key(protocol, covariates)
    text = as_text(Column(key, covariates[stated.cluster].kind)) if stated.cluster else f"cast({key} as varchar)"
    stratum = " || '|' || ".join(level_sql(covariates[name]) for name in stated.strata) or "''"
    return f"{key} as unit_key, {text} as unit_text, {stratum} as unit_stratum"
