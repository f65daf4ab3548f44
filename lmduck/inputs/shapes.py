"""The columns of each input, and which of the user's columns stand for them."""

from dataclasses import dataclass
from typing import Any

from lmduck.findings import Finding, InputError, suggest
from lmduck.inputs.columns import Role
from lmduck.inputs.names import find, normalised
from lmduck.protocol import Input

REQUIRED: dict[str, dict[str, Role]] = {
    "followup": {"subject_id": "key", "time": "time", "event": "label"},
    "stays": {"subject_id": "key", "start": "time", "stop": "time"},
    "subjects": {"subject_id": "key"},
    "events": {"subject_id": "key", "time": "time", "state": "label"},
    "predictions": {"subject_id": "key", "landmark": "number", "horizon": "number", "risk": "number"},
    "scores": {"subject_id": "key", "time": "time", "risk": "number"},
    "measurements": {"subject_id": "key", "time": "time", "name": "label", "value": "quantity"},
}
OPTIONAL: dict[str, dict[str, Role]] = {
    "followup": {"entry": "time", "origin": "any"},
    "stays": {"state": "label", "to_state": "label", "status": "label", "entered": "time", "origin": "any"},
    "subjects": {"origin": "time", "end": "time"},
    "events": {},
    "predictions": {"model": "label", "as_of": "time", "sojourn": "number", "from_state": "label", "to_state": "label"},
    "scores": {"available": "time", "model": "label", "horizon": "number"},
    "measurements": {"available": "time"},
}
# lmduck's own columns that a protocol may also use as covariates.
_ALSO_COVARIATES = ("origin", "subject_id", "status")
_LAYOUTS = {
    ("followup", "time"): "A table of start/stop intervals is `stays`.",
    ("stays", "to_state"): "Without `state`, it holds the event at the end of each interval.",
    ("predictions", "landmark"): "If it is the same throughout, state `constants = { landmark = 0 }`.",
    ("predictions", "horizon"): "If it is the same throughout, state `constants = { horizon = 5 }`.",
    ("predictions", "risk"): "For a column for each model or horizon, use `wide`.",
    ("scores", "risk"): "For a column for each model or horizon, use `wide`.",
}


@dataclass(frozen=True)
class Shape:
    columns: dict[str, str]  # Our name for each column in use: theirs.
    constants: dict[str, Any]  # Columns that the protocol adds, under the names that `columns` and `covariates` use.
    wide: dict[str, dict[str, Any]]  # For each of their columns of risks, the values of our other columns.
    roles: dict[str, Role]
    covariates: dict[str, str]  # Every further column, by the name that the protocol would use.
    shadowed: dict[str, str]  # Names of ours that one of their columns has, though they are mapped to another.
    findings: list[Finding]


def resolve(label: str, given: Input, names: list[str]) -> Shape:
    for name in given.constants:
        if name in given.columns or (find(name, names) and not find(name, given.columns.values())):
            raise InputError(f"`{label}.constants` gives `{name}`, but {label} has such a column. Remove one of them.")
    names = [*names, *(name for name in given.constants if name not in names)]
    exits: dict[str, str] = getattr(given, "exits", {})
    exit_roles: dict[str, Role] = {f"exit_{i}": "time" for i in range(len(exits))}
    roles = REQUIRED[label] | OPTIONAL[label] | exit_roles
    wide: dict[str, dict[str, Any]] = getattr(given, "wide", {})
    for name in {name for values in wide.values() for name in values} - (roles.keys() - {"subject_id", "risk"}):
        raise InputError(f"`{label}.wide` cannot set `{name}`. {suggest(name, roles.keys() - {'subject_id', 'risk'})}")

    # A column that `wide` sets for only some risks must come from the source for the others.
    set_by_wide = {name for name in roles if wide and all(name in values for values in wide.values())}
    required = [*REQUIRED[label], *(name for values in wide.values() for name in values)]
    if label == "stays" and "state" not in given.columns and not find("state", names):
        required.append("to_state")
    wanted = (
        {name: name for name in required if name not in set_by_wide and not (wide and name == "risk")}
        | given.columns
        | {f"exit_{i}": name for i, name in enumerate(exits.values())}
    )

    findings = []

    def found_in_source(ours: str, theirs: str) -> str | None:
        if (column := find(theirs, names)) is None:
            remedy = f'Its columns are: {", ".join(names[:40])}. Map one with `columns = {{ {ours} = "..." }}`. '
            remedy = remedy + _LAYOUTS.get((label, ours), "") if ours == theirs else suggest(theirs, names)
            findings.append(Finding("error", "missing_column", "is a missing column", remedy.strip(), label, theirs))
        return column

    found = {ours: column for ours, theirs in wanted.items() if (column := found_in_source(ours, theirs))}
    wide = {column: values for theirs, values in wide.items() if (column := found_in_source("risk", theirs))}
    for ours in OPTIONAL[label]:
        if ours not in {*wanted, *set_by_wide} and (column := find(ours, names)) and column not in found.values():
            found[ours] = column

    columns = {ours: theirs for ours, theirs in found.items() if ours in roles}
    # The history's own times and outcomes lie in the future, so they are no covariates under any name.
    taken = {theirs for ours, theirs in columns.items() if ours not in _ALSO_COVARIATES} | wide.keys()
    ours_by_key = {normalised(name) for name in found}
    covariates = {name: name for name in names if name not in taken and normalised(name) not in ours_by_key}
    covariates |= {ours: theirs for ours, theirs in found.items() if ours not in roles or ours in ("origin", "status")}
    shadowed = {
        ours: theirs
        for ours, theirs in columns.items()
        if ours in _ALSO_COVARIATES and find(ours, names) not in (None, theirs)
    }
    covariates = {} if label == "measurements" else covariates
    return Shape(columns, dict(given.constants), wide, roles, covariates, shadowed, findings)
