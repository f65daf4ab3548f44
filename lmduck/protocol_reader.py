"""From a TOML file and keywords to a Protocol, or to its faults in plain words."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lmduck.findings import InputError
from lmduck.protocol import INPUTS, Protocol

_BRANCH = re.compile(r"bool|.*\[.*\]")
_WANTED = {
    "bool": "true or false",
    "byte": 'a size such as "4GB"',
    "callable": "a function",
    "date": "a date",
    "dict": "a table of keys and values",
    "float": "a number",
    "int": "a whole number",
    "list": "a list",
    "missing": "a list of two values",
    "model": "a table of keys and values",
    "path": "a path",
    "string": "text",
    "time": 'a time of day such as "08:00"',
    "tuple": "a list of two values",
}
_REQUIRED = {
    "scores.max_age": "how old a score may be and still count at a landmark, in the unit of the times (`time_unit`)",
    "landmarks.every": "the step between landmarks, in the unit of the times (`time_unit`)",
    "monitor.baseline": "the dates that later periods are compared with, as [first day, day after the last]",
    "criteria.metric": 'the metric that is judged, such as "auc"',
}


def load(protocol: str | os.PathLike[str] | Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> Protocol:
    """Read a protocol and lay keywords over it. Tables merge key by key."""
    if protocol is None or isinstance(protocol, Mapping):
        settings = _anchored(protocol or {}, Path.cwd())
    elif not isinstance(protocol, str | os.PathLike):
        raise InputError(
            f"The first argument is a protocol's path, not {type(protocol).__name__}. "
            "Give tables by keyword, as in `followup=`."
        )
    else:
        try:
            text = Path(protocol).read_text(encoding="utf-8-sig")
            settings = _anchored(tomllib.loads(text), Path(protocol).absolute().parent)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the protocol {os.fspath(protocol)}: {error}") from None

    for key, value in _anchored(keywords, Path.cwd()).items():
        old = settings.get(key)
        is_whole = key == "censoring" and isinstance(value, Mapping) and "model" in value
        is_whole |= key == "landmarks"
        if isinstance(old, Mapping) and isinstance(keywords[key], Mapping) and not is_whole:
            replaced = {"source", "query"} if key in INPUTS and "folder" in value else set()
            value = {name: kept for name, kept in old.items() if name not in replaced} | dict(value)
        settings[key] = value

    settings = {key: value for key, value in settings.items() if value is not None}
    for name in settings.keys() & set(INPUTS) if "timezone" in settings else ():
        settings[name] = {"timezone": settings["timezone"]} | settings[name]
    if isinstance(settings.get("report"), bool):
        settings["report"] = {} if settings["report"] else None
    try:
        return Protocol.model_validate(settings)
    except ValidationError as error:
        raise InputError(_in_plain_words(error)) from None


def _in_plain_words(error: ValidationError) -> str:
    """One line for each key at fault. Only single values are quoted, since a table would be patient data."""
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        # Pydantic also lists positions, and the branches of a union that it tried.
        path = [part for part in problem["loc"] if isinstance(part, str) and not _BRANCH.fullmatch(part)]
        key, value = ".".join(["protocol", *path]), problem["input"]
        if problem["type"] == "value_error":
            problems.setdefault(f"{key}: {problem['msg'].removeprefix('Value error, ')}", [])
        elif problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
            meaning = _REQUIRED.get(".".join(path))
            problems.setdefault(f"{key} is required" + (f": {meaning}." if meaning else ""), [])
        else:
            shown = repr(value) if isinstance(value, int | float | str) else "that"
            wanted = _WANTED.get(problem["type"].partition("_")[0]) or problem["msg"].partition("should be ")[2]
            problems.setdefault(f"{key} cannot be {shown[:60]}", []).append(wanted or _size(problem.get("ctx", {})))
    return "\n".join(
        f"{problem}. It must be {', or '.join(dict.fromkeys(wanted))}." if wanted else problem
        for problem, wanted in problems.items()
    )


def _size(bounds: Mapping[str, Any]) -> str:
    if "max_length" in bounds:
        return f"a list of at most {bounds['max_length']:,} values"
    return "a list with at least one value" if "min_length" in bounds else "as in the documentation"


def _anchored(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Put inputs in their long form, and tie relative paths to the folder in which they were written."""
    anchored = dict(settings)
    for key, value in settings.items():
        if key in INPUTS and value is not None:
            given = dict(value) if isinstance(value, Mapping) else {"source": value}
            anchored[key] = {"folder": folder} | given if given.keys() & {"source", "query"} else given
        elif key in ("database", "temp_directory") and isinstance(value, str | os.PathLike):
            anchored[key] = folder / Path(value).expanduser()
        elif key == "connection" and isinstance(value, str) and value.startswith("duckdb://"):
            # Ibis would open the file for writing.
            anchored["database"] = folder / anchored.pop(key).removeprefix("duckdb://")
        elif key == "connection" and isinstance(value, str) and value.startswith("sqlite://"):
            anchored[key] = f"sqlite://{folder / value.removeprefix('sqlite://')}"
    return anchored
