"""What was read, recorded cheaply during a run and hashed only if someone asks."""

import hashlib
from pathlib import Path
from typing import Any

import pyarrow as pa

from lmduck.inputs.typed import Typed

# Hashing more than this would take longer than the run. Such files are known by size and time.
_MOST_BYTES_HASHED = 4 << 30


def _stamp(path: Path) -> tuple[int, int] | None:
    return ((status := path.stat()).st_size, status.st_mtime_ns) if path.exists() else None


def _data_digest(data: pa.Table) -> str:
    digest = hashlib.sha256()
    for batch in data.combine_chunks().to_batches(1 << 20):
        digest.update(batch.serialize())
    return digest.hexdigest()


class Fingerprints:
    def __init__(self, inputs: dict[str, Typed], database: Path | None) -> None:
        self._inputs = inputs
        self._files = {
            label: typed.files or ([database] if database and typed.data is None else [])
            for label, typed in inputs.items()
        }
        self._stamps = {path: _stamp(path) for paths in self._files.values() for path in paths}

    @property
    def paths(self) -> list[Path]:
        return list(self._stamps)

    def matches(self, other: "Fingerprints") -> bool:
        return self._stamps == other._stamps and all(
            typed.data is None or _data_digest(typed.data) == _data_digest(other._inputs[label].data)
            for label, typed in self._inputs.items()
        )

    def describe(self) -> dict[str, dict[str, Any]]:
        return {label: self._describe(typed, self._files[label]) for label, typed in self._inputs.items()}

    def _describe(self, typed: Typed, paths: list[Path]) -> dict[str, Any]:
        if typed.data is not None:
            return {"kind": "table in memory", "sha256": _data_digest(typed.data)}
        if not paths:
            return {"kind": "table on a connection", "sha256": None}
        stamps = [self._stamps[path] or (0, 0) for path in paths]
        n_bytes, digest = sum(size for size, _ in stamps), None
        if n_bytes <= _MOST_BYTES_HASHED and all(_stamp(path) == self._stamps[path] for path in paths):
            digest = hashlib.sha256()
            for path in paths:
                with path.open("rb") as file:
                    hashlib.file_digest(file, lambda running=digest: running)  # type: ignore[misc]
        return {
            "kind": paths[0].name if len(paths) == 1 else f"{len(paths)} files",
            "bytes": n_bytes,
            "modified_ns": max(time for _, time in stamps),
            "sha256": digest and digest.hexdigest(),
        }
