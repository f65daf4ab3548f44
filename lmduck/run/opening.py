"""Opens a protocol's inputs as cohorts, counts their flow, and plans their cells."""

from collections.abc import Iterator
from contextlib import contextmanager

from lmduck import limits
from lmduck.engines.choose import open_engine
from lmduck.engines.duck import OUT_OF_MEMORY
from lmduck.findings import Finding, InputError, suggest
from lmduck.plan import Plan
from lmduck.protocol import BASELINE, PERIODS, Protocol, Report
from lmduck.study.binding import risks_label
from lmduck.study.opening import Study, prepare
from lmduck.study.tally import Tally


@contextmanager
def open_study(protocol: Protocol, findings: list[Finding], **options: bool) -> Iterator[Study]:
    try:
        with open_engine(protocol) as engine:
            yield prepare(engine, protocol, findings, **options)
    except MemoryError:
        raise InputError(OUT_OF_MEMORY) from None


def tally(study: Study) -> list[Tally]:
    return [Tally(cohort, len(study.cohorts)) for cohort in study.cohorts]


def _require_stated_levels(tally: Tally) -> None:
    protocol = tally.cohort.protocol
    for group, level in (protocol.reference_levels or {}).items():
        if level not in (levels := tally.levels[group]):
            raise InputError(f"`reference_levels`: nobody eligible has `{group}` = `{level}`. {suggest(level, levels)}")
    if protocol.monitor and BASELINE not in tally.levels[PERIODS]:
        first, after = protocol.monitor.baseline
        raise InputError(f"`monitor.baseline`: nobody is eligible at a landmark from {first} to before {after}.")


def make_plan(tally: Tally) -> Plan:
    cohort, protocol = tally.cohort, tally.cohort.protocol
    points, units = cohort.chain.arguments["points"] or [], tally.rows.units
    if protocol.uncertainty.across_landmarks:
        n_landmarks = len({cell.landmark for cell in cohort.cells})
        limits.require_at_most(
            limits.LANDMARKS_COMPARED, n_landmarks, "landmarks to compare", "List fewer `landmarks`."
        )
    _require_stated_levels(tally)
    # The rows of one subject are not independent.
    cluster = protocol.uncertainty.cluster or ("subject_id" if protocol.is_pooled else None)
    return Plan(
        target=cohort.target.label,
        cells=cohort.cells,
        models=cohort.models,
        is_points=[model in points or "*" in points for model in cohort.models],
        reference=protocol.reference,
        levels=tally.levels,
        metrics=protocol.metric_names,
        model_thresholds=[protocol.thresholds_of(model) for model in cohort.models],
        alerts=protocol.alerts,
        time_unit=protocol.time_unit,
        risks_are_float32=cohort.inputs[risks_label(protocol)].kinds["risk"] == "float32",
        censoring=protocol.censoring,
        uncertainty=protocol.uncertainty.model_copy(update={"refit": None, "cluster": cluster}),
        units=units.get("unit"),
        replicates=range(protocol.uncertainty.replicates if protocol.uncertainty.method == "bootstrap" else 0),
        calibration=protocol.calibration,
        subgroup_curves=protocol.subgroup_curves,
        clustered_centres=(str(protocol.centres), units["centre_unit"]) if "centre_unit" in units else None,
        reference_levels=protocol.reference_levels,
        periods=cohort.periods,
        min_cell=(protocol.report or Report()).min_cell,
    )
