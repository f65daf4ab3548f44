"""The report: one offline page, to explore on screen and short on paper, built only from what may be shared."""

import base64
import hashlib
import re
from importlib.resources import files
from typing import Any

from lmduck.findings import Finding, grouped_warnings
from lmduck.output import explorer, methods, run_tables, text, wording
from lmduck.output.blocks import Block, Pictures, page
from lmduck.output.conclusions import Conclusions
from lmduck.output.finished import FinishedTables
from lmduck.output.places import Place
from lmduck.output.sections import SECTIONS, HorizonSections
from lmduck.output.shareable import Shareable
from lmduck.protocol import Report

_MOST_HORIZONS, _MOST_PRINTED_HORIZONS = 6, 2
_MOST_PRINTED_TARGETS = 2
_PRINTED_FOR_EACH_HORIZON = ("performance", "acting", "weights")


def _where(view: Shareable, kind: list[Finding]) -> str:
    """The cells of a warning, without naming a subgroup."""
    whole = sorted({finding.landmark for finding in kind if finding.landmark is not None and finding.group == "all"})
    parts = [f"at {wording.times(view.protocol, whole)}"] if whole else []
    parts += ["in some subgroups"] if any(finding.group not in (None, "all") for finding in kind) else []
    models = sorted({finding.model for finding in kind if finding.model})
    parts += [f"model {wording.listed(models)}"] if models and len(view.models) > 1 else []
    return f" ({'; '.join(parts)})" if parts else ""


def _horizons(view: Shareable) -> list[HorizonSections]:
    cells: dict[tuple[str, float], list[Place]] = {}
    for place in view.every_place:
        if place.group == "all":
            cells.setdefault(place[:2], []).append(place)
    has_targets = len({target for target, _ in cells}) > 1
    return [
        HorizonSections(view, own, wording.horizon_title(view.protocol, own[0], has_targets), len(cells))
        for own in cells.values()
    ]


def _answers(view: Shareable, horizons: list[HorizonSections]) -> list[dict[str, Any]]:
    """For each target, the question and what was found."""
    answers: list[dict[str, Any]] = []
    for target in dict.fromkeys(each.focus.target for each in horizons):
        own = [each for each in horizons if each.focus.target == target]
        cells = [cell for each in own for cell in each.cells]
        focus = next((each.focus for each in own if not view.is_hidden(each.focus)), cells[0])
        found = Conclusions(view, cells, focus)
        answers.append(
            {
                "question": methods.question(view, cells),
                "topics": found.by_topic(),
                "limits": list(found.limits()),
                "is_printed": len(answers) < _MOST_PRINTED_TARGETS,
            }
        )
    return answers


def _section(view: Shareable, name: str, horizons: list[HorizonSections]) -> list[tuple[str, list[Block], bool]]:
    """Each horizon's title and blocks, and whether they go on paper."""
    parts = []
    if name == "flow":
        targets = dict.fromkeys(each.focus.target for each in horizons)
        for i, target in enumerate(targets):
            parts.append((target * (len(targets) > 1), list[Block](run_tables.cohort(view, target)), i == 0))
    most_printed = _MOST_PRINTED_HORIZONS if name in _PRINTED_FOR_EACH_HORIZON else 1
    for i, each in enumerate(horizons):
        blocks = [block for block in getattr(each, name)() if not isinstance(block, Pictures) or block.pictures]
        parts.append((f"Horizon: {each.title}" * (len(horizons) > 1), blocks, i < most_printed))
    return [part for part in parts if part[1]]


def hiding_notice(view: Shareable) -> str:
    """One line on the main results that the report leaves out. Empty if it shows them all."""
    n_cells, n_thresholds = view.hidden_of_whole_cohort()
    parts = [f"in {n_cells} cell{'s' * (n_cells > 1)}"] * bool(n_cells)
    parts += [f"at {n_thresholds} threshold{'s' * (n_thresholds > 1)}"] * bool(n_thresholds)
    return bool(parts) * (
        f"The report hides some of the whole cohort's results, {' and '.join(parts)}, since they may rest on "
        f"fewer than {view.min_cell} people (`report.min_cell`). They are in metrics.csv."
    )


def render(finished: FinishedTables, provenance: dict[str, Any]) -> str:
    protocol = finished.protocol
    settings = protocol.report or Report()
    view = Shareable(finished, settings.min_cell)
    horizons = _horizons(view)
    shown, criteria = horizons[:_MOST_HORIZONS], finished.tables["criteria"]
    verdicts = "; ".join(
        f"{each['counts']} {each['values']}" for each in criteria["verdict"].value_counts().to_pylist()
    )
    notes = {
        re.sub(r" \(.*\)|\d+ of \d+ replicates are undefined\.", "", note or "").strip()
        for note in finished.tables["metrics"]["note"].unique().to_pylist()
    }
    script = files("lmduck.output").joinpath("explore.js").read_text(encoding="utf-8")
    context = {
        "title": settings.title,
        "min_cell": view.min_cell,
        "step": view.rule.step,
        "person_column": protocol.person_column,
        "answers": _answers(view, horizons),
        "level": None if protocol.uncertainty.method == "none" else f"{protocol.uncertainty.level * 100:g}%",
        "verdict": f"{text.overall_verdict(criteria)} One by one: {verdicts}." if verdicts else "",
        "criteria": list(run_tables.criteria(view)),
        "warnings": [
            (wording.prose(kind[0].statement) + _where(view, kind), wording.prose(kind[0].remedy))
            for kind in grouped_warnings(finished.findings)
        ],
        "sections": [
            (name, *texts, parts) for name, texts in SECTIONS.items() if (parts := _section(view, name, shown))
        ],
        "n_horizons": len(horizons),
        "n_shown": len(shown),
        "checks": run_tables.checks(view, finished.findings),
        "notes": sorted(notes - {""}),
        "methods": methods.paragraph(protocol, list(finished.absorbing), provenance["versions"]["lmduck"]),
        "limitations": methods.limitations(protocol),
        "provenance": provenance,
        "embedded": explorer.embedded(view, [each.focus for each in shown]),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return page("report.html", context)
