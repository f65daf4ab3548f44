"""Drafts a commented protocol from the files in a folder."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from lmduck.engines.duck import DuckEngine
from lmduck.engines.macros import literal, quoted
from lmduck.findings import InputError
from lmduck.inputs import formats, shapes
from lmduck.inputs.names import normalised
from lmduck.inputs.sources import Source, open_source
from lmduck.protocol import Input, Protocol
from lmduck.usual_names import CLUES, Guess, first_of, guess_inputs, id_columns, patient_column

_SETTINGS = """
# Optional; see the protocol's documentation for every key.
# thresholds = [0.1, 0.2]   # decision thresholds
# by = ["sex"]              # subgroups
# reference = "old_model"   # the model that others are compared with
"""
# A protocol takes one input of each kind.
_KINDS = {"scores": "predictions", "followup": "history", "stays": "history", "events": "history"}
_RISK_AT_HORIZON = re.compile(r"(\D+)(\d+)_?(h|d|m|y|yr|hours?|days?|months?|years?)", re.I)


def _open(engine: DuckEngine, path: Path, encoding: str | None) -> Source:
    return open_source(engine, Input(source=path.absolute(), encoding=encoding), "file", CLUES, False)


@dataclass(frozen=True)
class _File:
    engine: DuckEngine
    path: Path
    encoding: str | None
    names: list[str]
    guesses: list[Guess]

    def codes(self, column: str) -> list[str]:
        query = f"select distinct code from {self._as_text(column)}"
        return sorted(self.engine.fetch(query).column(0).drop_null().to_pylist())

    def holds_dates(self, column: str) -> bool:
        """Of a column of times: whether none is a number. Their format need not be known yet."""
        query = "select count(code) > 0 and count(try_cast(replace(code, ',', '') as double)) = 0"
        try:
            return bool(self.engine.value(f"{query} from {self._as_text(column)}"))
        except InputError:
            return False  # `lmduck check` will say what is wrong with the file.

    def _as_text(self, column: str) -> str:
        relation = _open(self.engine, self.path, self.encoding).load({column: "label"})
        return f"(select lm_text(cast({quoted(column)} as varchar)) as code from {relation})"

    @property
    def source_keys(self) -> list[str]:
        return [f"source = {_text(self.path.name)}", *([f"encoding = {_text(self.encoding)}"] if self.encoding else [])]


_Inputs = dict[str, tuple[_File, Guess]]


def _text(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _table(pairs: dict[str, str]) -> str:
    return f"{{ {', '.join(f'{key} = {value}' for key, value in pairs.items())} }}"


def draft_protocol(folder: Path, encoding: str | None = None) -> str:
    paths = [path for path in sorted(folder.iterdir()) if formats.DATA_FILE.fullmatch(path.name)]
    if not paths:
        raise InputError(f"{folder} holds no data file, such as CSV, Parquet or xlsx.")
    lines = ["# A draft. Complete it, then run `lmduck check` on it."]
    with DuckEngine(Protocol.model_construct()) as engine:
        files = []
        for path in paths:
            states_its_own = formats.suffix(path) in (*formats.PARQUET, *formats.FEATHER, *formats.SPREADSHEETS)
            stated = None if states_its_own else encoding
            try:
                names = _open(engine, path, stated).names
                files.append(_File(engine, path, stated, names, guess_inputs(names)))
            except InputError as error:
                lines.append(f"# Not read: {_text(str(error))}")
        inputs = _chosen(files)
        if "events" in inputs and "subjects" not in inputs:
            lines.append("# `events` needs a `subjects` input, with each subject's origin and end of observation.")

        lines += ["", *_top_level(inputs), _SETTINGS]
        for file, guess in inputs.values():
            lines += [*_section(file, guess), ""]
        lines += _skeletons([file for file in files if all(file is not used for used, _ in inputs.values())])
        if any("patient" in guess.columns for _, guess in inputs.values()):
            lines += ["[uncertainty]", 'cluster = "patient"  # a patient may have several encounters', ""]
        return "\n".join([*lines, "[target]", *_target(inputs), ""])


def _chosen(files: list[_File]) -> _Inputs:
    """One input of each kind, with the id that joins them."""
    by_kind: _Inputs = {}
    # A file that holds one input alone is the likelier, and a full history is likelier than a list of events.
    candidates = [(file, guess) for file in files for guess in file.guesses]
    for file, guess in sorted(candidates, key=lambda each: (each[1].label == "events", len(each[0].guesses))):
        by_kind.setdefault(_KINDS.get(guess.label, guess.label), (file, guess))
    inputs = {guess.label: (file, guess) for file, guess in by_kind.values()}
    if "subjects" in inputs and inputs.keys() & {"followup", "stays"}:
        inputs["subjects"][1].exits = {}

    for (_, guess), column in zip(inputs.values(), id_columns([f.names for f, _ in inputs.values()]), strict=True):
        guess.columns = {"subject_id": column or ""} | guess.columns
    for file, guess in (inputs[label] for label in ("subjects", "followup", "stays") if label in inputs):
        if patient := patient_column(guess.columns["subject_id"], file.names):
            guess.columns["patient"] = patient
            break
    return inputs


def _top_level(inputs: _Inputs) -> list[str]:
    needed = "required with scores" if "scores" in inputs else "default: those in the predictions"
    lines = [f"# landmarks = [24, 48]  # {needed}", f"# horizons = [72]       # {needed}"]
    lines.append(_time_unit(inputs))
    if "subjects" in inputs and len(exits := inputs["subjects"][1].exits) > 1:
        lines.append(f"ties = {_text(list(exits))}  # their order when both have the same time")
    return lines


def _time_unit(inputs: _Inputs) -> str:
    if any(first_of("unitdischargeoffset", list(guess.columns.values())) for _, guess in inputs.values()):
        return 'time_unit = "minutes"   # as in eICU\'s offsets'
    are_dates = [
        file.holds_dates(guess.columns[name])
        for file, guess in inputs.values()
        for name in ("origin", "time", "stop")
        if name in guess.columns
    ]
    if not any(are_dates):
        return '# time_unit = "hours"   # required with dates or timestamps'
    has_horizons = any("horizon" in guess.columns or _wide_horizons(guess) for _, guess in inputs.values())
    if all(are_dates) and not has_horizons and "predictions" not in inputs:
        return 'time_unit = "hours"     # of landmarks, horizons and every time that is a number: check it'
    # The files' numbers already have a unit, and a wrong guess at it would give wrong results.
    return 'time_unit = ""          # required: that of the files\' numbers, such as "hours" or "days"'


def _skeletons(unused: list[_File]) -> list[str]:
    """A commented table for each file, for the user to complete."""
    if not unused:
        return []
    lines = [
        "# To use a file below, replace each ? with the name of an input or a column, and delete the other pairs.",
        "# Covariates, and columns of exits or of several models' risks, need no pair. The inputs need these columns:",
        *(f"#   {label}: {', '.join(names)}" for label, names in shapes.REQUIRED.items()),
        "",
    ]
    for file in unused:
        (id_column,) = id_columns([file.names])
        pairs = ", ".join(f"{'subject_id' if name == id_column else '?'} = {_text(name)}" for name in file.names[:30])
        more = f"  # and {len(file.names) - 30} more" * (len(file.names) > 30)
        keys = ["[?]", *file.source_keys, f"columns = {{ {pairs} }}{more}"]
        lines += [f"# Not used: {_text(file.path.name)}", *(f"# {key}" for key in keys), ""]
    return lines


def _section(file: _File, guess: Guess) -> list[str]:
    lines = [f"[{guess.label}]", *file.source_keys]
    columns = guess.columns | ({"risk": guess.risks[0]} if len(guess.risks) == 1 else {})
    if mapped := {ours: _text(theirs) for ours, theirs in columns.items() if normalised(theirs) != ours}:
        lines.append(f"columns = {_table(mapped)}  # guessed from the names: check them")
    if guess.exits:
        exits = {state: _text(column) for state, column in guess.exits.items()}
        lines.append(f"exits = {_table(exits)}  # state = the column with its time")
    lines += _row_filter(file, guess)
    if guess.risks:
        lines += _risk_keys(guess)
    elif guess.label != "stays" and any(_has_several_rows_each(other) for other in file.guesses):
        lines.append("distinct = true  # the outcome is repeated on each of a subject's rows")
    used = {name for each in file.guesses for name in [*each.columns.values(), *each.exits.values(), *each.risks]}
    if others := [name for name in file.names if name not in used]:
        lines.append(f"# Other columns: {_text(', '.join(others[:30]))}")
    return lines


def _has_several_rows_each(guess: Guess) -> bool:
    return bool(guess.risks and guess.columns.keys() & {"time", "landmark", "horizon", "model"})


def _row_filter(file: _File, guess: Guess) -> list[str]:
    if guess.label == "followup" and (column := first_of("PARAMCD", file.names)):
        codes = file.codes(column)
        if len(codes) > 1:
            chosen = f"{quoted(column)} = {literal('OS' if 'OS' in codes else codes[0])}"
            return [f"where = {_text(chosen)}  # choose the endpoint that is predicted: {_text(codes[:30])}"]
    conditions = []
    if guess.label in ("events", "scores", "measurements"):
        # MIMIC has rows outside any admission, and rows for discharge, which have no unit.
        nullable = (first_of(usual, list(guess.columns.values())) for usual in ("hadm_id", "careunit curr_careunit"))
        conditions += [f"{quoted(column)} is not null" for column in nullable if column]
    # In seismometer's table of events, the value 0 says that the event did not happen.
    if first_of("Type", [guess.columns.get("state", "")]) and (column := first_of("Value", file.names)):
        conditions.append(f"try_cast({quoted(column)} as double) is distinct from 0")
    return [f"where = {_text(' and '.join(conditions))}  # the rows left out are counted"] if conditions else []


def _wide_horizons(guess: Guess) -> list[re.Match[str]]:
    """The columns of risks, if their names differ only in a horizon."""
    matches = [match for name in guess.risks if (match := _RISK_AT_HORIZON.fullmatch(name))]
    are_horizons = len(matches) == len(guess.risks) > 1 and len({match.group(1, 3) for match in matches}) == 1
    return matches if are_horizons else []


def _risk_keys(guess: Guess) -> list[str]:
    lines = []
    if matches := _wide_horizons(guess):
        wide = {_text(match[0]): _table({"horizon": str(int(match[2]))}) for match in matches}
        lines.append(f"wide = {_table(wide)}  # check that the history's times have this unit too")
    elif len(guess.risks) > 1:
        wide = {_text(name): _table({"model": _text(name)}) for name in guess.risks}
        lines.append(f"wide = {_table(wide)}  # each may also state its horizon")
    if guess.label == "scores":
        return [*lines, "# max_age = 24  # required: the oldest usable score, in time_unit"]
    constants = {} if "landmark" in guess.columns else {"landmark": "0"}
    if not (matches or "horizon" in guess.columns):
        lines.append(f"# constants = {_table(constants | {'horizon': '5'})}  # required: state the true values")
    elif constants:
        lines.append(f"constants = {_table(constants)}  # if the risks were predicted at time zero")
    return lines


def _target(inputs: _Inputs) -> list[str]:
    if "followup" in inputs:
        file, guess = inputs["followup"]
        if column := first_of("CNSR", [guess.columns["event"]]):
            censored = [code for code in file.codes(column) if code != "0"] or ["1"]
            return ["event = 0  # in ADaM, every other value of CNSR is a censoring", f"censored = {_text(censored)}"]
        if first_of("unitdischargestatus", [guess.columns["event"]]):
            return ['event = "Expired"', 'competing = ["Alive"]', "censored = 0  # nobody: every stay has ended"]
        return [
            "# event = 1     # the target's code; required if there are several",
            "# censored = 0  # one code, or a list",
        ]
    if "stays" in inputs and "state" not in inputs["stays"][1].columns:
        return ["# to_state = 1  # required: the target's code", "# censored = 0  # the code for no event"]
    if inputs.keys() & {"stays", "events"} or "subjects" not in inputs:
        return [
            '# from_state = "ward"  # required',
            '# to_state = "icu"     # required',
            '# kind = "direct"      # or "reach", "occupy"',
        ]
    return ['# to_state = "death"  # required: one of the exits']
