"""The columns of each input, and which of the user's columns stand for them."""

from dataclasses import dataclass

from lmduck.findings import Finding, suggest
from lmduck.inputs.names import find, normalised
from lmduck.inputs.spelling import Role
from lmduck.protocol import Input

REQUIRED: dict[str, dict[str, Role]] = {
    "followup": {"subject_id": "key", "time": "time", "event": "label"},
    "stays": {"subject_id": "key", "state": "label", "start": "time", "stop": "time"},
    "subjects": {"subject_id": "key"},
    "events": {"subject_id": "key", "time": "time", "state": "label"},
    "predictions": {"subject_id": "key", "landmark": "number", "horizon": "number", "risk": "number"},
    "scores": {"subject_id": "key", "time": "time", "risk": "number"},
    "measurements": {"subject_id": "key", "time": "time", "name": "label", "value": "any"},
}
OPTIONAL: dict[str, dict[str, Role]] = {
    "followup": {"entry": "time", "origin": "any"},
    "stays": {"to_state": "label", "entered": "time", "origin": "any"},
    "subjects": {"origin": "time", "end": "time"},
    "events": {},
    "predictions": {"model": "label", "as_of": "time", "sojourn": "number", "from_state": "label", "to_state": "label"},
    "scores": {"available": "time", "model": "label", "horizon": "number"},
    "measurements": {"available": "time"},
}


@dataclass(frozen=True)
class Shape:
    columns: dict[str, str]  # Our name for each column in use: theirs.
    roles: dict[str, Role]
    covariates: dict[str, str]  # Every further column, by the name that the protocol would use.
    findings: list[Finding]


def resolve(label: str, given: Input, names: list[str]) -> Shape:
    exits: dict[str, str] = getattr(given, "exits", {})
    exit_roles: dict[str, Role] = {f"exit_{i}": "time" for i in range(len(exits))}
    roles = REQUIRED[label] | OPTIONAL[label] | exit_roles
    wanted = (
        {name: name for name in REQUIRED[label]}
        | given.columns
        | {f"exit_{i}": name for i, name in enumerate(exits.values())}
    )

    found, findings = {}, []
    for ours, theirs in wanted.items():
        if column := find(theirs, names):
            found[ours] = column
        else:
            remedy = f'Its columns are: {", ".join(names[:40])}. Map one with `columns = {{ {ours} = "..." }}`.'
            remedy = remedy if ours == theirs else suggest(theirs, names)
            findings.append(Finding("error", "missing_column", "is a missing column", remedy, label, theirs))
    for ours in OPTIONAL[label]:
        if ours not in wanted and (column := find(ours, names)) and column not in found.values():
            found[ours] = column

    columns = {ours: theirs for ours, theirs in found.items() if ours in roles}
    # The history's own times and outcomes lie in the future, so they are no covariates under any name.
    taken = {theirs for ours, theirs in columns.items() if ours not in ("origin", "subject_id")}
    shadowed = {normalised(name) for name in found}
    covariates = {name: name for name in names if name not in taken and normalised(name) not in shadowed}
    covariates |= {ours: theirs for ours, theirs in found.items() if ours not in roles or ours == "origin"}
    return Shape(columns, roles, {} if label == "measurements" else covariates, findings)
