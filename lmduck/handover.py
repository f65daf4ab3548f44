"""A protocol as SQL for someone else to run: the binding that a run would use, recorded."""

from lmduck.catalogue import COUNTS
from lmduck.engines.calculator import calculate_rows
from lmduck.engines.choose import open_engine
from lmduck.engines.macros import call, literal
from lmduck.engines.recorder import Recorder, StageRecorder
from lmduck.engines.spark_script import ScratchRecorder, SessionRecorder
from lmduck.findings import InputError
from lmduck.inputs import unseen
from lmduck.inputs.names import normalised
from lmduck.inputs.owners import DERIVED
from lmduck.inputs.typed import Typed, load_inputs
from lmduck.protocol import Protocol
from lmduck.study import binding
from lmduck.study.checks import Checks
from lmduck.study.cohort import number_checks
from lmduck.study.covariates import groupings, names_in_use
from lmduck.study.measurements import as_covariates, measurement_names
from lmduck.study.targets import resolve_targets
from lmduck.study.times import Timeline

DIALECTS = ("duckdb", "postgres", "spark")
_HEADER = """\
-- Written by lmduck. Returns the estimates with their intervals or, for bad input, one row that names the `problem`.
-- Run it with the session's time zone set to UTC. It reads only these columns:
"""
# The note says why an estimate is missing, so for bad input it is the problem.
_COLUMNS = (
    'landmark, horizon, model, metric, estimate, {problem} as problem, "group", level, threshold, se, lower, upper, '
    "reference, p_value, coalesce({problem}, note) as note"
)
_ORDER = "2 asc, 1 asc, 7 asc, 8 asc, 3 asc, 13 asc nulls first, 9 asc nulls first, 4 asc"
# Any other key is refused, so that a new one is never ignored. The last few say how Python should run or report.
_HONOURED = {
    "protocol": {
        *("followup", "stays", "subjects", "events", "predictions", "scores", "measurements"),
        *("landmarks", "horizons", "time_unit", "timezone", "dates", "ties", "target", "censoring", "uncertainty"),
        *("by", "bands", "thresholds", "metrics", "reference", "sampling_weight", "pooled"),
        *("report", "database", "connection", "memory_limit", "threads", "temp_directory"),
    },
    "censoring": {"strata", "updated", "balance"},
    "uncertainty": {"cluster", "level"},
}


def _refuse_unhonoured(protocol: Protocol) -> None:
    for label, section in (
        ("protocol", protocol),
        ("censoring", protocol.censoring),
        ("uncertainty", protocol.uncertainty),
    ):
        for key, field in type(section).model_fields.items():
            if key not in _HONOURED[label] and getattr(section, key) != field.get_default(call_default_factory=True):
                name = f"{label}.{key}".removeprefix("protocol.")
                raise InputError(
                    f"A printed query cannot honour `{name}`. Remove that key, or "
                    "set `connection` and let lmduck run the steps in the warehouse."
                )
    known = {row["metric"] for row in calculate_rows("lm_metric_list")} | set(COUNTS)
    known |= {"n_subjects"} if protocol.is_pooled else set()
    for metric in set(protocol.metrics or []) - known:
        raise InputError(f"A printed query cannot give the metric `{metric}`. Remove it, or let lmduck run the steps.")


def _header(protocol: Protocol, inputs: dict[str, Typed]) -> str:
    read = (
        f"{unseen.table_name(label, protocol.inputs[label])}: {', '.join(typed.source_kinds)}"
        for label, typed in inputs.items()
    )
    return _HEADER + "".join(f"--   {' '.join(line.split())}\n" for line in read)


def _problem(inputs: dict[str, Typed]) -> str:
    """The chain knows an exit by its number, and the reader by its column."""
    sql = "problem"
    for name, header in inputs["subjects"].headers.items() if "subjects" in inputs else ():
        if name.startswith("exit_"):
            sql = f"replace({sql}, {literal(f'subjects.{name} ')}, {literal(f'subjects.{header} ')})"
    return sql


def standalone_query(protocol: Protocol, dialect: str, in_stages: bool = False) -> str:
    if dialect not in DIALECTS:
        raise InputError(f"The dialect must be one of {', '.join(DIALECTS)}.")
    if binding.risks_label(protocol) == "nothing":
        raise InputError("The protocol needs `predictions` or `scores`.")
    _refuse_unhonoured(protocol)
    whole, staged = (SessionRecorder, ScratchRecorder) if dialect == "spark" else (Recorder, StageRecorder)
    recorder, wanted, names = (staged if in_stages else whole)(dialect), names_in_use(protocol), []
    if (
        protocol.database
        or protocol.connection is not None
        or not any(map(unseen.is_table_name, protocol.inputs.values()))
    ):
        with open_engine(protocol) as engine:
            seen = load_inputs(engine, protocol, wanted, [])
            names = measurement_names(engine, seen["measurements"]) if protocol.measurements and wanted else []
        sources = unseen.like(recorder, protocol, seen)
    else:
        sources = unseen.as_stated(recorder, protocol, [name for name in wanted if normalised(name) not in DERIVED])
    inputs = load_inputs(recorder, protocol, wanted, [], sources)

    supplied = [covariate for typed in inputs.values() for covariate in typed.covariates]
    if names:
        checks = Checks(inputs, [])
        supplied += as_covariates(inputs["measurements"], names, wanted, supplied, checks)
        checks.settle()
    covariates = binding.with_derived(protocol, supplied, names)
    if (
        "predictions" in inputs
        and "to_state" in inputs["predictions"].kinds
        and not (protocol.target.event or protocol.target.to_state)
    ):
        raise InputError("A printed query validates one target. State it in `target`.")
    (target,) = resolve_targets(protocol, binding.has_states(inputs), set, list)
    chain = binding.bind_inputs(recorder, protocol, inputs, Timeline(recorder, protocol, inputs), covariates, False)
    chain = binding.bind_target(chain, protocol, target)
    chain = chain.given(["of_model_risk_0", "of_model_alone"], is_one_query=True)
    own_checks = number_checks(protocol, inputs, chain, covariates) + [
        call("lm_check_unmapped", source.relation, label, name)
        for label, source in sources.items()
        for name in source.unread
    ]
    if own_checks:
        chain = chain.reading(lm_given_findings=recorder.define("own_findings", " union all ".join(own_checks)))
    chain = binding.bind_covariates(chain, protocol, covariates, groupings(protocol, covariates))
    chain = binding.bind_estimation(chain.given(has_own_findings=bool(own_checks)), protocol, inputs, covariates)
    answer = f"select {_COLUMNS.format(problem=_problem(inputs))} from {chain['lm_answer']}"
    return _header(protocol, inputs) + recorder.script(answer, _ORDER)
