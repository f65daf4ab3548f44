"""Drafts a commented protocol from the files in a folder."""

import json
from pathlib import Path

from lmduck.engines.duck import DuckEngine
from lmduck.findings import InputError
from lmduck.inputs.names import normalised
from lmduck.inputs.shapes import OPTIONAL, REQUIRED
from lmduck.inputs.sources import DATA_FILE, open_source
from lmduck.protocol import Input, Protocol

# Names that extracts often use. The first that a file has is proposed, for the user to confirm.
_USUAL_NAMES = {
    "subject_id": ("hadm_id", "encounter_id", "subject_id", "patient_id", "person_id", "patient", "id"),
    "time": ("time", "futime", "followup_time", "days", "score_time", "charttime", "intime", "timestamp"),
    "event": ("event", "status", "outcome"),
    "state": ("state", "unit", "location"),
    "start": ("start", "tstart"),
    "stop": ("stop", "tstop"),
    "risk": ("risk", "probability", "prediction", "score"),
    "name": ("name", "label"),
    "value": ("value", "valuenum"),
    "origin": ("origin", "admittime", "admitted", "admission_time"),
    "available": ("available", "available_at", "storetime"),
}
_EXITS = ("death", "disch")
_SETTINGS = """
# Optional; see the protocol's documentation for every key.
# thresholds = [0.1, 0.2]   # decision thresholds
# by = ["sex"]              # subgroups
# reference = "old_model"   # the model that others are compared with
"""


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def _recognised(names: list[str]) -> tuple[str, dict[str, str]] | None:
    """The input that a file looks like, and its column for each of that input's."""
    by_key = {normalised(name): name for name in names}
    for label in ("predictions", "stays", "measurements", "scores", "followup", "events", "subjects"):
        found = {
            ours: theirs
            for ours in [*REQUIRED[label], *OPTIONAL[label]]
            if (theirs := next((by_key[usual] for usual in _USUAL_NAMES.get(ours, [ours]) if usual in by_key), None))
        }
        if found.keys() >= REQUIRED[label].keys() and (label != "subjects" or len(found) > 1):
            return label, found
    return None


def draft_protocol(folder: Path) -> str:
    paths = [path for path in sorted(folder.iterdir()) if DATA_FILE.fullmatch(path.name)]
    if not paths:
        raise InputError(f"{folder} holds no CSV, Parquet or xlsx file.")
    clues = " ".join(name for names in _USUAL_NAMES.values() for name in names)
    sections: dict[str, list[str]] = {}
    unused = []
    with DuckEngine(Protocol.model_construct()) as engine:
        for path in paths:
            try:
                names = open_source(engine, Input(source=path.absolute()), "file", clues, False).names
            except InputError as error:
                unused.append(f"# Not read: {_text(str(error))}")
                continue
            label, found = _recognised(names) or ("", {})
            rivals = {"predictions": "scores", "scores": "predictions", "followup": "stays", "stays": "followup"}
            if not label or label in sections or rivals.get(label) in sections:
                unused.append(f"# Not used: {_text(path.name)}, with columns {_text(', '.join(names[:30]))}")
                continue
            lines = sections[label] = [f"[{label}]", f"source = {_text(path.name)}"]
            if mapped := [f"{ours} = {_text(theirs)}" for ours, theirs in found.items() if normalised(theirs) != ours]:
                lines.append(f"columns = {{ {', '.join(mapped)} }}  # guessed from the names: check them")
            if label == "subjects":
                exits = [
                    f"{_text(normalised(name))} = {_text(name)}"
                    for name in names
                    if normalised(name).startswith(_EXITS)
                    and normalised(name).endswith(("time", "date", "death", "discharge"))
                ]
                lines.append(f"exits = {{ {', '.join(exits)} }}  # state = the column with its time")
            if label == "scores":
                lines.append("# max_age = 24  # required: the oldest usable score, in time_unit")
            if others := [name for name in names if name not in found.values()]:
                lines.append(f"# Other columns: {_text(', '.join(others[:30]))}")

    lines = ["# A draft. Complete it, then run `lmduck check` on it.", *unused, ""]
    needed = "required with scores" if "scores" in sections else "default: those in the predictions"
    lines += [f"# landmarks = [24, 48]  # {needed}", f"# horizons = [72]       # {needed}"]
    lines += ['# time_unit = "hours"   # required with dates or timestamps', _SETTINGS]
    lines += [line for section in sections.values() for line in [*section, ""]]
    if "followup" in sections:
        target = [
            "# event = 1     # the target's code; required if there are several",
            "# censored = 0  # every other code competes",
        ]
    else:
        target = [
            '# from_state = "ward"  # required',
            '# to_state = "icu"     # required',
            '# kind = "direct"      # or "reach", "occupy"',
        ]
    return "\n".join([*lines, "[target]", *target, ""])
