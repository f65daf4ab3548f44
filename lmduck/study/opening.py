"""From a protocol to checked cohorts, one for each target."""

from dataclasses import dataclass, replace
from functools import partial

from lmduck.engines.base import Engine
from lmduck.engines.macros import call
from lmduck.findings import Finding, InputError
from lmduck.inputs.typed import Typed, load_inputs
from lmduck.protocol import Protocol
from lmduck.study import binding, measurements
from lmduck.study.chain import Chain
from lmduck.study.checks import Checks
from lmduck.study.cohort import Cohort, open_cohort
from lmduck.study.covariates import Covariates, names_in_use
from lmduck.study.targets import resolve_targets
from lmduck.study.times import Timeline

# The coded rows can show that these would find nothing, which spares two scans of the predictions.
PREDICTION_CHECKS = ("lm_faulty_predictions", "lm_check_unique_predictions")
_SURVEY_FINDINGS = ("lm_cell_findings", "lm_survey_findings")
_LABELS = ("landmark", "horizon", "model", "from_state", "to_state")


@dataclass(frozen=True)
class Study:
    engine: Engine
    inputs: dict[str, Typed]
    checks: Checks
    cohorts: list[Cohort]
    absorbing: list[str]


def prepare(
    engine: Engine, protocol: Protocol, findings: list[Finding], *, all_covariates: bool = False, for_rows: bool = False
) -> Study:
    """Raises InputError if any check fails. Whatever was found up to then is added to `findings`."""
    wanted = None if all_covariates else names_in_use(protocol)
    inputs = load_inputs(engine, protocol, wanted, findings)
    checks = Checks(inputs, findings)
    supplied = [covariate for typed in inputs.values() for covariate in typed.covariates]
    known = [name for typed in inputs.values() for name in typed.other_columns]
    if protocol.measurements and wanted != []:
        known += (names := measurements.measurement_names(engine, inputs["measurements"]))
        measured = measurements.as_covariates(inputs["measurements"], names, wanted, supplied, checks)
        supplied += measured
        if measured and len(measured) < len(names):
            inputs["measurements"] = measurements.narrowed(engine, inputs["measurements"], measured)
    covariates = binding.with_derived(protocol, supplied, known)
    timeline = Timeline(engine, protocol, inputs)

    def bound(reading: Protocol) -> Chain:
        chain = binding.bind_inputs(engine, reading, inputs, timeline, covariates, for_rows)
        return chain.given(until_exit=True) if all_covariates else chain

    chain = bound(protocol)
    checks.start(chain, "lm_input_findings")
    _refuse_ids_as_subgroups(protocol, inputs, checks, chain, covariates)
    checks.collect()
    undecided = [finding for finding in findings if finding.rule == "date_or_timestamp"]
    findings[:] = [finding for finding in findings if finding not in undecided]
    checks.settle()
    if not undecided:
        return _build(protocol, inputs, checks, chain, covariates)

    # A date could be any moment of its day. If both extremes give the same rows, it does not matter which.
    late = protocol.model_copy(update={"dates": "end_of_day"})
    attempts: list[Study | InputError] = []
    for own_chain, own_checks in ((chain, checks), (bound(late), Checks(inputs, []))):
        try:
            attempts.append(_build(protocol, inputs, own_checks, own_chain, covariates))
        except InputError as error:
            attempts.append(error)
    return _either_reading(attempts[0], attempts[1], undecided[0], findings)


def _either_reading(
    early: Study | InputError, late: Study | InputError, doubt: Finding, findings: list[Finding]
) -> Study:
    if isinstance(early, InputError) and isinstance(late, InputError):
        raise early
    if isinstance(early, InputError) or isinstance(late, InputError):
        failure = next(attempt for attempt in (early, late) if isinstance(attempt, InputError)).findings[0]
        findings.append(replace(doubt, remedy=f"{doubt.remedy} Under one of them: {failure.message}"))
        raise InputError(findings[-1].message, findings[-1:])
    for one, other in zip(early.cohorts, late.cohorts, strict=True):
        if one.models != other.models:
            findings.append(doubt)
        else:
            query = call(
                "lm_check_day_order",
                one.chain["lm_everyone"],
                other.chain["lm_everyone"],
                f"{doubt.input}.{doubt.column}",
            )
            early.checks.record(early.engine.rows(query, one.chain.covariates))
    early.checks.settle()
    note = "holds dates, which count as the start of their day; no outcome depends on that"
    findings.append(replace(doubt, severity="note", problem=note, remedy=""))
    return early


def _refuse_ids_as_subgroups(
    protocol: Protocol, inputs: dict[str, Typed], checks: Checks, chain: Chain, covariates: Covariates
) -> None:
    """The chain would refuse them too, but only after counting millions of cells."""
    for variable, name in enumerate(protocol.group_covariates, 1):
        covariate = covariates[name]
        label = next(iter(inputs)) if covariate.column == "subject_id" else covariate.input
        if name not in protocol.bands and label in inputs.keys() - {"measurements"}:
            sql = f"select {variable} as variable, {covariate.column} as level from {inputs[label].relation}"
            query = call("lm_check_levels", chain.engine.define("levels", sql), protocol.group_covariates)
            checks.start_query(chain, partial(chain.engine.rows, query))


def _build(protocol: Protocol, inputs: dict[str, Typed], checks: Checks, chain: Chain, covariates: Covariates) -> Study:
    engine = chain.engine
    surveyed = engine.later(lambda: engine.read(chain["lm_survey"]))
    if protocol.scores and engine.is_local:
        # A check will ask. Until then the history is being linked, which leaves a core free.
        engine.later(lambda: engine.may_repeat(chain["lm_score_keys"]))
    states = engine.later(
        lambda: {row["name"]: row["is_absorbing"] for row in engine.read(chain["lm_known_states"]) if row["name"]}
    )

    def predicted() -> set[tuple[str, str]]:
        if protocol.predictions and inputs["predictions"].kinds.keys() & {"from_state", "to_state"}:
            checks.start(chain, "lm_survey_findings")
            checks.settle()
            return {(row["from_state"], row["to_state"]) for row in surveyed()}
        return set()

    targets = resolve_targets(protocol, binding.has_states(inputs), predicted, lambda: sorted(states()))
    chains = [binding.bind_target(chain, protocol, target) for target in targets]
    for own in chains:
        checks.start(own, "lm_data_findings", postponing=PREDICTION_CHECKS, sharing=_SURVEY_FINDINGS)
        own["lm_spans" if protocol.is_pooled else "lm_stay_fates"]
    absorbing = sorted(name for name, is_absorbing in states().items() if is_absorbing)
    checks.settle()
    if not protocol.followup:
        problem = f"The states taken as absorbing are: {', '.join(absorbing) or 'none'}"
        checks.findings.append(Finding("note", "absorbing", problem))
    varying = [name for name in _LABELS if len({row[name] for row in surveyed()}) > 1] or _LABELS[:1]
    # Which models a log has in each cell shows only in its latest scores, which such an engine would work out twice.
    has_one_model = bool(protocol.scores) and not engine.can_store and len({row["model"] for row in surveyed()}) == 1
    cohorts = [
        open_cohort(
            protocol,
            inputs,
            checks,
            own.given(varying=varying, has_one_model=has_one_model),
            target,
            covariates,
            sum(row["n"] for row in surveyed()),
        )
        for own, target in zip(chains, targets, strict=True)
    ]
    return Study(engine, inputs, checks, cohorts, absorbing)
