"""A protocol as the chain's arguments. A run and the printed query share this, so neither needs data to get it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lmduck.engines.base import Engine
from lmduck.engines.macros import literal
from lmduck.findings import InputError
from lmduck.inputs.names import normalised
from lmduck.inputs.owners import DERIVED, no_such_covariate
from lmduck.inputs.typed import Covariate, Typed
from lmduck.protocol import Protocol
from lmduck.study import covariates as lists
from lmduck.study import schedule
from lmduck.study.chain import Chain
from lmduck.study.covariates import Covariates, Grouping
from lmduck.study.given import NO_TEXT, given_tables, label_columns, placeholder
from lmduck.study.measurements import measurement_columns
from lmduck.study.targets import Target
from lmduck.study.times import Timeline

HISTORY_INPUTS = ("followup", "stays", "subjects", "events")


def risks_label(protocol: Protocol) -> str:
    return "predictions" if protocol.predictions else "scores" if protocol.scores else "nothing"


def has_states(inputs: dict[str, Typed]) -> bool:
    return any("state" in typed.kinds for typed in inputs.values())


def with_derived(protocol: Protocol, supplied: Iterable[Covariate], known: list[str]) -> dict[str, Covariate]:
    """Every covariate in use, by name: those that the inputs supply, and those that the chain works out."""
    covariates = {covariate.name: covariate for covariate in supplied}
    for name in lists.names_in_use(protocol):
        key = normalised(name)
        if key == schedule.CALENDAR:
            covariates.setdefault(name, schedule.calendar(protocol, name))
            continue
        if key in DERIVED and key != "subject_id" and name in covariates:
            raise InputError(
                f"`{name}` is both a column of {covariates[name].input} and lmduck's own. Map it to another name."
            )
        if key in DERIVED:
            covariates.setdefault(name, Covariate(name, "history", key, "text" if key == "subject_id" else "float"))
        elif name not in covariates:
            raise no_such_covariate(name, known)
    return covariates


def bind_inputs(
    engine: Engine,
    protocol: Protocol,
    inputs: dict[str, Typed],
    timeline: Timeline,
    covariates: Covariates,
    for_rows: bool,
) -> Chain:
    """for_rows: everything about each subject is wanted, whether or not an estimate needs it."""
    stated, risks = protocol.target, protocol.predictions or protocol.scores
    measured = [covariate for covariate in covariates.values() if covariate.input == "measurements"]

    def has(label: str, name: str) -> bool:
        return label in inputs and name in inputs[label].kinds

    def has_covariates(label: str) -> bool:
        return label in inputs and bool(inputs[label].covariates)

    stated_points = risks.points if risks else False
    points = ["*"] * stated_points if isinstance(stated_points, bool) else stated_points
    named = [protocol.reference, *(criterion.model for criterion in protocol.criteria), *points]
    named += list(protocol.thresholds) if isinstance(protocol.thresholds, dict) else []
    reads_sojourn = any(covariate.column == "sojourn" for covariate in covariates.values())
    levels_vary = any(covariates[name].input not in HISTORY_INPUTS for name in lists.names_in_groups(protocol))
    has_only_exits = not (protocol.stays or protocol.events) and stated.kind == "direct"
    arguments: dict[str, Any] = {
        "history": "followup" if protocol.followup else "stays" if protocol.stays else "events",
        "risks": risks_label(protocol),
        "origin_input": timeline.origin_input,
        "has_moments": timeline.has_moments,
        "has_subjects": "subjects" in inputs,
        "has_subject_covariates": has_covariates("subjects"),
        "has_measurements": bool(measured),
        "has_entry": has("followup", "entry"),
        "has_status": has("stays", "status"),
        "has_as_of": has("predictions", "as_of"),
        "has_stated_sojourn": has("predictions", "sojourn"),
        "labels": label_columns(inputs),
        "has_event_covariates": has_covariates("events"),
        "has_risk_covariates": has_covariates(risks_label(protocol)),
        "kind": "direct" if protocol.followup else stated.kind,
        "clock": stated.clock,
        "absorbing": stated.absorbing,
        "censored": stated.censored,
        "competing": stated.competing,
        "ties": protocol.ties or None,
        "points": points or None,
        "named_models": list(dict.fromkeys(name for name in named if name not in (None, "*"))) or None,
        "subgroups": lists.group_names(protocol) or None,
        "n_subgroups": len(lists.group_names(protocol)),
        "horizons": protocol.horizons,
        "shortest": stated.sojourn and stated.sojourn[0],
        "longest": stated.sojourn and stated.sojourn[1],
        "max_age": protocol.scores and protocol.scores.max_age,
        "measurement_max_age": protocol.measurements and protocol.measurements.max_age,
        "measurement_columns": measurement_columns(measured),
        "dates": protocol.dates,
        "has_late_dates": timeline.has_moments and protocol.dates == "end_of_day",
        "is_clustered": bool(protocol.uncertainty.cluster),
        "has_single_stays": bool(protocol.followup or has_only_exits) and stated.clock == "origin",
        "needs_sojourn": bool(
            for_rows or reads_sojourn or stated.sojourn or stated.clock == "state" or has("predictions", "sojourn")
        ),
        "levels_vary": levels_vary,
        "until_exit": not (for_rows or levels_vary),
    }
    has_calendar = any(covariate.column == schedule.CALENDAR for covariate in covariates.values())
    arguments |= schedule.arguments(protocol, inputs, timeline.origin_input, has_calendar)
    columns = [placeholder(label) for label in {"events", *inputs} if label != "subjects" or has_covariates(label)]
    columns += [covariate.column for covariate in covariates.values() if covariate.input != "history"]
    columns += ["of_history_origin"] * has_calendar + ["of_history_clock_zero"] * (stated.clock == "state")
    tables = given_tables(engine, protocol, inputs, timeline, protocol.dates == "end_of_day")
    return Chain(engine, tables).given(sorted(set(columns)), **arguments)


def bind_target(chain: Chain, protocol: Protocol, target: Target) -> Chain:
    is_stated = bool(protocol.target.event) or target.to_states != ["1"]
    return chain.given(from_name=target.from_state, to_names=target.to_states, target_is_stated=is_stated)


def bind_covariates(chain: Chain, protocol: Protocol, covariates: Covariates, divisions: list[Grouping]) -> Chain:
    in_flow = [covariates[name] for name in lists.names_in_flow(protocol)]
    in_units = [covariates[name] for name in lists.names_in_units(protocol)]
    is_fixed = all(covariate.input in HISTORY_INPUTS for covariate in in_flow)
    # Follow-up times repeat a lot, while the timestamps of `subjects` do not.
    has_alike_stays = chain.arguments["has_single_stays"] and bool(protocol.followup)
    patterns = [placeholder("followup"), *(covariate.column for covariate in in_flow)]
    return chain.given(
        [f"level_{i}" for i in range(len(divisions))],
        described=lists.described(protocol, covariates, divisions),
        needed=lists.needed(protocol, covariates),
        unit_columns=lists.unit_columns(protocol, covariates),
        follows=lists.follows(protocol, covariates) or "nothing",
        row_version=lists.row_version(protocol, covariates),
        checks_units=bool(in_units),
        units_vary=any(covariate.input not in HISTORY_INPUTS for covariate in in_units),
        flow_reads_risks=any(covariate.input in ("predictions", "scores") for covariate in in_flow),
        flow_ignores_ids=has_alike_stays and is_fixed and not chain.arguments["has_measurements"],
        flow_columns=f"^({'|'.join(patterns)})$",
    )


def bind_estimation(chain: Chain, protocol: Protocol, inputs: dict[str, Typed], covariates: Covariates) -> Chain:
    """For a route that estimates in SQL."""
    columns, followed = lists.censoring_columns(protocol, covariates), lists.followed(protocol, covariates)
    has_turns = bool(lists.follows(protocol, covariates))
    by_spell = has_turns or protocol.is_pooled or bool(protocol.sampling_weight)
    has_units = by_spell or bool(protocol.uncertainty.cluster or protocol.reference)
    fixed = [sql for term, sql in columns.items() if term.startswith("term_") and term not in followed]
    estimated = {
        "stratum": " || '|' || ".join(fixed) or "0",
        "unit": lists.unit_key(protocol, covariates) if has_units else "0",
    }
    own = {"own_subject": "subject_id", "own_landmark": "landmark", "own_sampling": columns.get("sampling", "1e0")}
    carried = own if by_spell else {}
    is_float32 = inputs[risks_label(protocol)].kinds["risk"] == "float32"
    stated = protocol.thresholds
    owned = (
        [(None, each) for each in stated] if isinstance(stated, list) else [(m, c) for m in stated for c in stated[m]]
    )
    thresholds = [
        f"select {number} as threshold_number, {literal(threshold)} as threshold, "
        f"{literal(float(np.float32(threshold)) if is_float32 else threshold)} as cutoff, "
        f"{NO_TEXT if model is None else literal(model)} as model"
        for number, (model, threshold) in enumerate(owned or [(None, 0.0)], 1)
    ]
    listed = chain.engine.define("thresholds", " union all ".join(thresholds) + " where false" * (not owned))
    return chain.reading(lm_given_thresholds=listed).given(
        [*carried, *(["member", "episode"] if protocol.is_pooled else [])],
        estimated=", ".join(f"{sql} as {name}" for name, sql in (estimated | carried).items()),
        weighing="spell" if by_spell else "alike",
        has_turns=has_turns,
        turn_version=(" || chr(31) || ".join(columns[term] for term in followed) or "''") + " as version",
        n_followed=len(followed),
        balance=protocol.censoring.balance,
        metrics=protocol.metrics,
        reference=protocol.reference,
        has_reference=bool(protocol.reference),
        confidence=protocol.uncertainty.level,
        has_units=has_units,
        n_groups=protocol.calibration.groups,
        cuts=protocol.calibration.cuts or None,
        has_cuts=bool(protocol.calibration.cuts),
    )
