"""Applies the intercept and slope that a validation fitted to other predictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmduck import tables
from lmduck.engines.choose import open_engine
from lmduck.engines.macros import quoted
from lmduck.findings import InputError
from lmduck.inputs.kinds import MOMENTS
from lmduck.inputs.typed import load_inputs
from lmduck.numeric.arrays import Floats
from lmduck.numeric.logistic import expit, logit
from lmduck.protocol import Protocol
from lmduck.protocol_reader import load
from lmduck.run.validation import Run, run

_COEFFICIENTS = ("recalibration_intercept", "calibration_slope")
_LABELS = ("landmark", "horizon", "model", "from_state", "to_state")
Row = dict[str, Any]


def _coefficients(done: Run) -> list[Row]:
    """The whole cohort's rows of `metrics` for the joint fit, which is made now if the run did not ask for it."""
    protocol = done.protocol
    if not set(_COEFFICIENTS) <= set(protocol.metric_names):
        plain = protocol.uncertainty.model_copy(update={"method": "none", "refit": None, "across_landmarks": False})
        again = run(protocol.model_copy(update={"metrics": list(_COEFFICIENTS), "criteria": [], "uncertainty": plain}))
        done.require_same_inputs(again.fingerprints, again.flow)
        done = again
    metrics = tables.joined("metrics", done.parts.tables.get("metrics", []))
    return list(metrics.filter((pc.field("group") == "all") & pc.field("metric").isin(_COEFFICIENTS)).to_pylist())


def _label(protocol: Protocol) -> str:
    """A pool has one fit for all its landmarks, so only there can a score log be recalibrated."""
    return "scores" if protocol.is_pooled and protocol.scores else "predictions"


def _read(protocol: Protocol, predictions: Any) -> pa.Table:
    """Under lmduck's column names, with the covariates."""
    if (label := _label(protocol)) == "scores":
        predictions = {"max_age": 0, **(predictions if isinstance(predictions, Mapping) else {"source": predictions})}
    # A history is never opened here, but no protocol is valid without one.
    given = getattr(load(None, {"followup": "unread", label: predictions, "timezone": protocol.timezone}), label)
    if given is None or given.points:
        raise InputError(f"`recalibrate` needs `{label}` that are risks. A point score has no intercept or slope.")
    alone = protocol.model_copy(update=dict.fromkeys(protocol.inputs) | {label: given})
    with open_engine(alone) as engine:
        try:
            typed = load_inputs(engine, alone, None, [])[label]
        except InputError as error:
            if any(each.rule == "missing_column" and each.column == "landmark" for each in error.findings):
                reason = "A score log can be recalibrated only by a pooled run of `scores`, which has one fit for all."
                raise InputError(f"{error} {reason}", error.findings) from None
            raise
        listed = [*map(quoted, typed.kinds), *(f"{each.value} as {quoted(each.name)}" for each in typed.covariates)]
        rows = engine.fetch(f"select {', '.join(listed)} from {typed.relation}")
    for name, kind in ((name, kind) for name, kind in typed.kinds.items() if kind in MOMENTS):
        # It was read as a plain timestamp, which must not change its meaning when it is read again.
        if kind == "mixed" or (kind == "date" and given.timezone):
            raise InputError(f"`recalibrate` cannot keep the meaning of the dates in {label}.{name}. Give timestamps.")
        if kind == "date" or kind == "zoned" or given.timezone:
            moments = rows[name].cast(pa.date32() if kind == "date" else pa.timestamp("us", "UTC"))
            rows = rows.set_column(rows.column_names.index(name), name, moments)
    return rows


def _is_for(fit: Row, labels: Row) -> bool:
    origin, arrow, ends = fit["target"].partition(" -> ")
    ends = ends if arrow else origin.removeprefix("event ")
    tolerance = 1e-9 * (abs(fit["landmark"] or 0) + fit["horizon"])  # As lm_tolerance.
    times = [name for name in _LABELS[:2] if name in labels and fit[name] is not None]
    return (
        fit["model"] == labels["model"]
        and all(labels[name] is not None and abs(labels[name] - fit[name]) <= tolerance for name in times)
        and (not arrow or labels.get("from_state", origin) == origin)
        and {end.strip() for end in (labels.get("to_state", ends) or "").split("+")} == set(ends.split("+"))
    )


def _fit_for(fits: list[Row], labels: Row) -> tuple[float, float]:
    own = [fit for fit in fits if _is_for(fit, labels)]
    place = ", ".join(
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}" for name, value in labels.items()
    )
    if not own:
        at = ["" if fit["landmark"] is None else f" at {fit['landmark']:g}" for fit in fits]
        named = (f"{fit['model']}{own_at} for {fit['horizon']:g}" for fit, own_at in zip(fits, at, strict=True))
        known = list(dict.fromkeys(named))
        raise InputError(
            f"The result has no fit for the predictions of {place}. Leave them out with `where`. "
            f"It has: {', '.join(known[:10]) or 'none, as point scores have none'}{', ...' * (len(known) > 10)}."
        )
    if len({fit["target"] for fit in own}) > 1:
        raise InputError(
            f"The result has several targets, so the predictions need `from_state` and `to_state` ({place})."
        )
    if len({fit["horizon"] for fit in own}) > 1:
        raise InputError("Each horizon has its own fit, so the scores need a `horizon`. State one in `constants`.")
    by_name = {fit["metric"]: fit for fit in own}
    for fit in own:
        if fit["estimate"] is None:
            raise InputError(f"The fit for {place} failed. {fit['note']} Leave those predictions out with `where`.")
    intercept, slope = (by_name[name]["estimate"] for name in _COEFFICIENTS)
    return intercept, slope


def recalibrated(done: Run, predictions: Any) -> pa.Table:
    rows = _read(done.protocol, predictions)
    risk: Floats = rows["risk"].to_numpy().copy()
    is_given = rows["risk"].is_valid().to_numpy()
    for row in np.flatnonzero(is_given & ~((risk >= 0) & (risk <= 1)))[:1]:
        raise InputError(
            f"{_label(done.protocol)}.risk must lie in [0, 1], but is {risk[row]:g} "
            f"for subject {rows['subject_id'][row]}. For percentages, state `percent = true`."
        )
    fits, labels = _coefficients(done), {name: rows[name] for name in _LABELS if name in rows.column_names}
    labels.setdefault("model", pa.repeat("model", len(rows)))
    if done.protocol.is_pooled:
        labels.pop("landmark", None)
    numbered = pa.table(labels | {"row": np.arange(len(rows))}).filter(is_given)
    series = numbered.group_by(list(labels), use_threads=False).aggregate([("row", "list")])
    for own_labels, members in zip(series.select(list(labels)).to_pylist(), series["row_list"], strict=True):
        intercept, slope = _fit_for(fits, own_labels)
        own = members.values.to_numpy()
        # Risks of exactly 0 or 1 took no part in the fit, and stay as they are.
        own = own[(risk[own] > 0) & (risk[own] < 1)]
        risk[own] = expit(intercept + slope * logit(risk[own]))
    return rows.set_column(rows.column_names.index("risk"), "risk", pa.array(risk, from_pandas=True))
