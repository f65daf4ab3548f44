"""Row-level tables: each subject's part in a result, and the landmark table for fitting a model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmduck.engines.macros import literal, quoted
from lmduck.estimate.alert_log import AlertLog
from lmduck.estimate.columns import Columns
from lmduck.estimate.risk_set import RiskSet
from lmduck.findings import Finding, InputError
from lmduck.inputs.fingerprints import Fingerprints
from lmduck.numeric.arrays import Ints, block_order
from lmduck.numeric.parts import whole
from lmduck.plan import Plan
from lmduck.protocol import Protocol
from lmduck.run.feed import Feed
from lmduck.run.flow import flow_table
from lmduck.run.opening import make_plan, open_study, tally
from lmduck.run.thresholds import with_chosen_thresholds
from lmduck.run.validation import Run
from lmduck.run.wall_clock import WallClock
from lmduck.study import row_keys
from lmduck.study.coded import weighing_columns
from lmduck.study.cohort import Cohort
from lmduck.study.tally import Tally
from lmduck.study.turns import with_courses

_OWN_NAMES = ("target", "landmark", "horizon", "subject_id", "status", "sojourn", "outcome", "time")


class Story(NamedTuple):
    """One subject, for one target."""

    target: str
    rows: pa.Table
    stays: pa.Table  # On the landmarks' clock.
    thresholds: dict[str, list[float]]  # Of each model.


def _described(cohort: Cohort) -> list[str]:
    return [
        f"{literal(cohort.target.label)} as target, landmark, horizon, subject_id",
        "lm_status_name(status) as status_name, case when lm_is_at_risk(status) then sojourn end as sojourn",
        "lm_outcome_name(outcome) as outcome_name, elapsed",
    ]


def _landmark_rows(cohort: Cohort) -> pa.Table:
    """Eligible subjects with the required history, what was known of them, and what happened."""
    covariates = [
        covariate
        for covariate in cohort.covariates.values()
        if covariate.input != "history" and covariate.name != "subject_id"
    ]
    for covariate in covariates:
        if covariate.name.casefold() in _OWN_NAMES and covariate.name != "status":
            raise InputError(
                f"The covariate `{covariate.name}` has the name of a column of the landmark table. Rename it."
            )
    listed = [*_described(cohort), *(f"{covariate.value} as {quoted(covariate.name)}" for covariate in covariates)]
    cohort.checks.start(cohort.chain, "lm_row_findings")
    cohort.checks.settle()
    census = cohort.chain.given(flow_ignores_ids=False)["lm_census"]
    rows = cohort.chain.engine.fetch(f"select {', '.join(listed)} from {census} where status > lm_history_missing()")
    rows = rows.drop_columns("status_name").rename_columns({"outcome_name": "outcome", "elapsed": "time"})
    return rows.sort_by([(name, "ascending") for name in ("horizon", "landmark", "subject_id")])


def _alerts_at(plan: Plan, log: AlertLog, model: int, evaluable: Ints, n_rows: int) -> pa.Array:
    """For each evaluable row, the thresholds at which it raises an alert, as text."""
    named = np.full(n_rows, None, object)
    named[evaluable] = ""
    for threshold in plan.model_thresholds[model]:
        fired = evaluable.take(log.fired(model, plan.cutoff(threshold)).whole)
        named[fired] += f" {threshold:.6g}"
    return pc.utf8_ltrim_whitespace(pa.array(named, pa.string()))


def _of_subject(rows: pa.Table, subject: str | None) -> pa.Table:
    return rows if subject is None else rows.filter(pc.equal(rows["subject_id"].cast(pa.string()), subject))


def _subject_rows(tally: Tally, plan: Plan, subject: str | None = None) -> Iterator[pa.Table]:
    """One table per cell and model. The IPCW weights are those of the whole cohort, not of a subgroup."""
    chain, weighing, clock = tally.cohort.chain, weighing_columns(tally.cohort), WallClock(tally.cohort)
    engine, ages = chain.engine, [f"of_model_age_{i}" for i in range(len(plan.models))]
    weighing |= {name: name for name in ("member", "episode", "covers") if plan.alerts}
    named = (f"{sql} as {name}" for name, sql in weighing.items() if name not in ("elapsed", "landmark"))
    now = "landmarks_from + landmark"
    moments = clock.at(
        calendar=now, known_at=f"{now} + elapsed", **{f"scored_at_{i}": f"{now} - {age}" for i, age in enumerate(ages)}
    )
    # In a pooled run `cell` is the subject's own, and `position` is the number of the pool.
    number = "position" if plan.is_pooled else "cell"
    listed = [*_described(tally.cohort), f"{number} as cell_number, status, outcome", *ages, *named, *moments]
    coded = with_courses(tally.cohort, chain["lm_everyone"])
    source = clock.joined(coded) if clock else coded
    everyone = engine.define("everyone", f"select {', '.join(listed)} from {source}", keep=True)
    for cell in plan.cells:
        rows = engine.fetch(f"select * from {everyone} where cell_number = {cell.number}")
        rows = rows.sort_by([("subject_id", "ascending"), ("landmark", "ascending")])
        evaluable = np.flatnonzero(rows["status"].to_numpy() == row_keys.evaluable())
        weights, log = np.full(len(rows), np.nan), None
        if len(evaluable):
            evaluable = evaluable.take(block_order(rows["outcome"].take(evaluable).to_numpy()))
            columns = Columns.of(
                plan, cell, whole(rows.select(["outcome", *weighing]).take(evaluable)), *tally.rows.turns([cell.number])
            )
            risk_set = RiskSet(plan, cell, plan.subgroups[0], columns)
            weights[evaluable] = np.nan if risk_set.fault else risk_set.weights.whole
            log = AlertLog(plan, cell, columns) if plan.alerts else None
        for model in cell.models or range(len(plan.models)):
            own = (
                {name: rows[name] for name in ("target", "landmark", "horizon")}
                | {"model": pa.repeat(plan.models[model], len(rows)), "subject_id": rows["subject_id"]}
                | {"status": rows["status_name"], "sojourn": rows["sojourn"]}
                | {"risk": rows[f"risk_{model}"], "score_age": rows[ages[model]]}
                | {"outcome": rows["outcome_name"], "time": rows["elapsed"]}
                | {"weight": pa.array(weights, from_pandas=True)}
            )
            if plan.alerts:
                nothing = pa.nulls(len(rows), pa.string())
                own["alerts_at"] = _alerts_at(plan, log, model, evaluable, len(rows)) if log else nothing
            if clock:
                own |= {"calendar": rows["calendar"], "scored_at": rows[f"scored_at_{model}"]}
                own["known_at"] = rows["known_at"]
            yield _of_subject(pa.table(own), subject)


def _plan(tally: Tally) -> Plan:
    plan = make_plan(tally)
    return with_chosen_thresholds(plan, Feed(tally, plan), [])


def _stays(cohort: Cohort, subject: str) -> pa.Table:
    clock = WallClock(cohort)
    listed = [
        "subject_id, state, case when moves then next_state end as to_state",
        "start - landmarks_from as start, stop - landmarks_from as stop",
        *clock.at(start_at="start", stop_at="stop"),
    ]
    source = clock.joined(cohort.chain["lm_sound_stays"])
    stays = cohort.chain.engine.fetch(f"select {', '.join(listed)}, stay_number from {source}")
    return _of_subject(stays, subject).sort_by("stay_number").drop_columns("stay_number")


def landmark_rows(protocol: Protocol, findings: list[Finding]) -> pa.Table:
    if protocol.landmarks == "scores":
        raise InputError("The landmark table reads no scores. Give other `landmarks`, such as { every = 4 }.")
    with open_study(protocol, findings, all_covariates=True, for_rows=True) as study:
        return pa.concat_tables([_landmark_rows(cohort) for cohort in study.cohorts])


def subject_rows(earlier: Run) -> pa.Table:
    """Refused if the inputs are no longer those of the earlier run."""
    with open_study(earlier.protocol, [], for_rows=True) as study:
        tallies = tally(study)
        flow = flow_table(tallies)  # This also waits for the last checks.
        earlier.require_same_inputs(Fingerprints(study.inputs, earlier.protocol.database), flow)
        return pa.concat_tables(part for each in tallies for part in _subject_rows(each, _plan(each)))


def stories(protocol: Protocol, subject: str) -> list[Story]:
    """One for each target."""
    with open_study(protocol, [], for_rows=True) as study:
        tallies, found = tally(study), []
        flow_table(tallies)
        for each in tallies:
            if not len(stays := _stays(each.cohort, subject)):
                raise InputError(f"The history has no subject `{subject}`.")
            plan = _plan(each)
            rows = pa.concat_tables(_subject_rows(each, plan, subject))
            found.append(Story(plan.target, rows, stays, dict(zip(plan.models, plan.model_thresholds, strict=True))))
        return found
