"""Results as short tables, for a terminal or a notebook."""

import html
import re
from datetime import datetime
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lmduck.catalogue import COUNTS, METRICS
from lmduck.findings import Finding
from lmduck.output import monitor_text
from lmduck.output.finished import FinishedTables
from lmduck.output.places import Row
from lmduck.protocol import PERIODS

# A paragraph, or a table whose first row is its header.
Block = str | list[list[str]]

_MOST_ROWS = 80
_HEADLINE = {"observed": "observed", "predicted": "predicted", "auc": "AUC", "brier": "Brier"}
# Heading, and digits.
_OF_ALERTS = {
    "n_alerts": ("alerts", 0),
    "events_caught": ("events caught", 3),
    "lead_time": ("lead time", 1),
    "alerts_per_100_days": ("alerts per 100 days", 1),
    "alert_ppv": ("share true", 3),
}
_NEVER_EVALUABLE, _NEVER_PRECEDED = "subject with no evaluable row", "event with no evaluable row before it"
_A_ROW = "A row is one subject at one landmark."


def number(value: float | None, digits: int = 3, exact: bool = False) -> str:
    """Unless `exact`, a value near 0 gets one more digit."""
    if value is None:
        return "-"
    digits += not exact and 0 < abs(value) < 10 ** (1 - digits)
    return f"{value:.2g}" if abs(value) >= 1e6 else f"{value:z.{digits}f}"


def time(value: float | None) -> str:
    return "mean" if value is None else f"{value:.6g}"


def with_interval(row: Row | None, digits: int = 3) -> str:
    shown = partial(number, digits=digits, exact=digits < 3)
    if row is None or row["lower"] is None:
        return shown(None if row is None else row["estimate"])
    return f"{shown(row['estimate'])} ({shown(row['lower'])}, {shown(row['upper'])})"


def _by_series(table: pa.Table) -> dict[tuple[Any, ...], dict[str, Row]]:
    """Rows without a threshold, by (target, horizon, group, level, model, landmark) and metric."""
    series: dict[tuple[Any, ...], dict[str, Row]] = {}
    for row in table.filter(pc.field("threshold").is_null()).to_pylist():
        key = tuple(row[name] for name in ("target", "horizon", "group", "level", "model", "landmark"))
        series.setdefault(key, {})[row["metric"]] = row
    return series


def warning(kind: list[Finding]) -> str:
    return kind[0].message + (f" Also in {len(kind) - 1:,} more; see `checks`." if len(kind) > 1 else "")


def _estimates(table: pa.Table, metrics: dict[str, str], counts: dict[str, str], heading: str) -> list[Block]:
    source = "contrasts" if "reference" in table.column_names else "metrics"
    has_landmarks = table["landmark"].null_count < len(table)  # A pooled run has none.
    wanted = table.filter(pc.field("metric").isin([*metrics, *counts]))
    # Enough for one line more than is shown. A line need not have every metric.
    lines = list(_by_series(wanted.slice(0, (_MOST_ROWS + 1) * (len(metrics) + len(counts)))).items())
    has_groups, has_models = (len(table[name].unique()) > 1 for name in ("group", "model"))
    sections: dict[str, list[list[str]]] = {}
    for (target, horizon, group, level, model, landmark), rows in lines[:_MOST_ROWS]:
        keys = ["landmark"] * has_landmarks + ["subgroup"] * has_groups + ["model"] * has_models
        header = [*keys, *counts.values(), *metrics.values()]
        sections.setdefault(f"{heading.format(model=model)}{target}, horizon {time(horizon)}", [header]).append(
            [
                *[time(landmark)] * has_landmarks,
                *["all" if group == "all" else f"{group}: {level}"] * has_groups,
                *[model] * has_models,
                *(f"{rows[name]['estimate']:,.0f}" if name in rows else "" for name in counts),
                *(
                    number(rows[name]["estimate"])
                    if name == "predicted" and name in rows
                    else with_interval(rows.get(name))
                    for name in metrics
                ),
            ]
        )
    more = [f"Only the first {_MOST_ROWS} rows are shown; `{source}` has them all."] * (len(lines) > _MOST_ROWS)
    return [*(block for section in sections.items() for block in section), *more]


def overall_verdict(criteria: pa.Table) -> str:
    verdicts = dict(zip(criteria["model"].to_pylist(), criteria["overall"].to_pylist(), strict=True))
    named = {model: verdict for model, verdict in verdicts.items() if model is not None} or verdicts
    listed = "; ".join(verdict + f" for {model}" * (len(named) > 1) for model, verdict in named.items())
    return f"Overall, allowing for the number of criteria and landmarks: {listed}."


def _alerts(finished: FinishedTables, target: str, horizon: float) -> list[Block]:
    """For the whole cohort."""
    here = (pc.field("target") == target) & (pc.field("horizon") == horizon) & (pc.field("group") == "all")
    metrics, contrasts, flow = (
        finished.tables[name].filter(here).to_pylist() for name in ("metrics", "contrasts", "flow")
    )
    lines: dict[str, dict[str, Row]] = {}
    for row in (row for row in metrics + contrasts if row["metric"] in _OF_ALERTS):
        label = f"{row['model']} at {time(row['threshold'])}"
        if "reference" in row:
            other = row["threshold"] if row["reference_threshold"] is None else row["reference_threshold"]
            label += f" minus {row['reference']} at {time(other)}"
        lines.setdefault(label, {})[row["metric"]] = row
    names = [name for name in _OF_ALERTS if any(name in own for own in lines.values())]
    table = [["", *(_OF_ALERTS[name][0] for name in names)]] + [
        [label, *(with_interval(own[name], _OF_ALERTS[name][1]) if name in own else "" for name in names)]
        for label, own in lines.items()
    ]
    assert finished.protocol.alerts
    unit, snooze = finished.protocol.time_unit, finished.protocol.alerts.snooze
    silence = f"silent for {time(snooze)} {unit} after each" if snooze else "with no snooze"
    n_events = max((row["estimate"] or 0 for row in metrics if row["metric"] == "n_events"), default=0)
    n_unseen = sum(row["n"] for row in flow if row["status"] == _NEVER_PRECEDED)
    notes = [
        f"Events that an evaluable row precedes: {n_events:,.0f}. `events caught` is a share of those. "
        f"Other events, which no alert could catch: {n_unseen:,}. Lead time is a median, in {unit}."
    ]
    if by_stay := [f"{row['model']} {with_interval(row)}" for row in metrics if row["metric"] == "stay_auc"]:
        notes.append(f"AUC by stay: {'; '.join(by_stay)}. Long stays get more chances of a high score.")
    notes += [
        finding.message
        for finding in finished.findings
        if finding.rule == "chosen_threshold" and (finding.target, finding.horizon) == (target, horizon)
    ]
    return [f"Alerts, {silence}: {target}, horizon {time(horizon)}", *[table] * bool(lines), "\n".join(notes)]


def _left_out(flow: pa.Table, is_pooled: bool) -> str:
    whole = flow.filter(pc.field("group") == "all").to_pylist()
    eligible = [row for row in whole if row["n_target"] is not None]
    n_eligible = sum(row["n"] for row in eligible)
    n_left_out = sum(row["n"] for row in eligible if row["status"] != "evaluable")
    has_several = len({(row["landmark"], row["horizon"]) for row in whole}) > 1
    if not is_pooled:
        where = " over all landmarks and horizons" * has_several
        return f"Of {n_eligible:,} eligible{where}, {n_left_out:,} are left out for lack of a prediction."
    n_unseen = max((row["n"] for row in whole if row["status"] == _NEVER_EVALUABLE), default=0)
    return (
        f"{_A_ROW} Of {n_eligible:,} eligible rows{' over all horizons' * has_several}, {n_left_out:,} are left out "
        f"for lack of a prediction. Subjects with no evaluable row: {'up to ' * has_several}{n_unseen:,}."
    )


def summary(finished: FinishedTables) -> list[Block]:
    estimates = finished.tables["metrics"]
    estimates = estimates.filter(pc.field("group") != PERIODS) if finished.protocol.monitor else estimates
    computed = [name for name in estimates["metric"].unique().to_pylist() if name not in COUNTS]
    computed = [name for name in computed if METRICS[name].needs is None]
    metrics = {name: label for name, label in _HEADLINE.items() if name in computed}
    metrics = metrics or {name: name for name in computed[:3] if not METRICS[name].takes_threshold}
    if is_pooled := finished.protocol.is_pooled:
        counts = {"n_subjects": "subjects", "n_evaluable": "rows", "n_target": "target rows"}
    else:
        counts = {"n_evaluable": "n", "n_target": "events"}
    heading = "All landmarks pooled: " if is_pooled else "Target: "
    blocks = _estimates(estimates, metrics, counts, heading)
    if len(finished.tables["contrasts"]):
        compared = {name: label for name, label in metrics.items() if name not in ("observed", "predicted")}
        reference = str(finished.protocol.reference).replace("{", "{{").replace("}", "}}")
        model = "{model}" if len(finished.tables["contrasts"]["model"].unique()) == 1 else "Each model"
        blocks += (
            _estimates(finished.tables["contrasts"], compared, {}, f"{model} minus {reference}: ") if compared else []
        )
    if finished.protocol.alerts:
        for place in dict.fromkeys(key[:2] for key in _by_series(finished.tables["metrics"])):
            blocks += _alerts(finished, *place)
    if len(finished.tables["monitor"]):
        blocks.append(monitor_text.overview(finished.tables["monitor"]))

    stated, notes = finished.protocol.uncertainty, []
    notes.append(_left_out(finished.tables["flow"], is_pooled))
    if len(criteria := finished.tables["criteria"]):
        n_met = criteria["verdict"].to_pylist().count("met")
        notes.append(f"Criteria: {n_met} of {len(criteria)} met. {overall_verdict(criteria)}")
    if finished.intervals_cover:
        notes.append(
            f"{stated.level * 100:g}% intervals ({stated.method}) cover {finished.intervals_cover} uncertainty."
        )
    if not finished.protocol.followup:
        notes.append(f"Absorbing states: {', '.join(finished.absorbing) or 'none'}.")
    if n_warnings := sum(finding.severity == "warning" for finding in finished.findings):
        notes.append(f"{n_warnings:,} warning{'s' * (n_warnings > 1)}: see `checks`.")
    return [*blocks, " ".join(notes)]


def audit(checks: pa.Table, flow: pa.Table) -> list[Block]:
    blocks: list[Block] = [f"{row['severity']}: {row['message']}" for row in checks.to_pylist()] or [
        "No problems found."
    ]
    sections: dict[str, list[list[str]]] = {}
    outcomes = ("n_target", "n_competing", "n_event_free", "n_censored")
    for row in flow.filter(pc.field("group") == "all").to_pylist():
        landmark = [] if row["landmark"] is None else [time(row["landmark"])]
        header = [*["landmark"] * len(landmark), "status", "n", "target", "competing", "event-free", "censored"]
        counts = ("" if row[name] is None else f"{row[name]:,}" for name in ("n", *outcomes))
        section = sections.setdefault(f"Flow: {row['target']}, horizon {time(row['horizon'])}", [header])
        section.append([*landmark, row["status"], *counts])
    blocks += [block for section in sections.items() for block in section]
    if flow["landmark"].null_count:
        blocks.append(f"{_A_ROW} Each line counts rows, unless it names a subject or an event.")
    return blocks


def _entry(value: str | float | datetime | None) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds").removesuffix(":00")
    return value if isinstance(value, str) else "" if value is None else time(value)


def _listed(table: pa.Table, names: str) -> list[list[str]]:
    """Without the columns that are absent or empty."""
    shown = [name for name in names.split() if name in table.column_names and table[name].null_count < len(table)]
    return [shown, *([_entry(row[name]) for name in shown] for row in table.to_pylist())]


def explanation(target: str, rows: pa.Table, stays: pa.Table) -> list[Block]:
    blocks: list[Block] = [
        f"Subject {stays['subject_id'][0]}. Target: {target}.",
        _listed(stays, "state start stop to_state start_at stop_at"),
    ]
    if not len(rows):
        return [*blocks, "The subject has no row: none of their landmarks falls in a stay in the starting state."]
    names = "landmark calendar horizon model status sojourn risk score_age alerts_at outcome time known_at weight"
    return [*blocks, "`time` runs from the landmark until the outcome was known.", _listed(rows, names)]


def printable(text: str) -> str:
    """Names come from data, and control characters would steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def as_text(blocks: list[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(f"\n{block}")
            continue
        widths = [max(map(len, column)) for column in zip(*block, strict=True)]
        lines = [block[0], ["-" * width for width in widths], *block[1:]]
        parts += [
            "  ".join(entry.rjust(width) for entry, width in zip(line, widths, strict=True)).rstrip() for line in lines
        ]
    return printable("\n".join(parts).lstrip("\n"))


def as_html(blocks: list[Block]) -> str:
    def row(entries: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(entry)}</{tag}>' for entry in entries)}</tr>"

    return "\n".join(
        f"<p>{html.escape(block)}</p>"
        if isinstance(block, str)
        else f"<table>{row(block[0], 'th')}{''.join(row(entries, 'td') for entries in block[1:])}</table>"
        for block in blocks
    )
