"""Keeps arrays on disk, for a cell that is too large for memory."""

import mmap
import pickle
import tempfile
import threading
import weakref
from io import BufferedRandom
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lmduck.findings import InputError

T = TypeVar("T")

_FILE_BYTES = 1 << 28


def _address(data: memoryview | mmap.mmap) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)


class Shelf:
    """Its files have no name, so nobody else can open them. Each goes with its last array, however the process ends."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._mappings: weakref.WeakKeyDictionary[mmap.mmap, int] = weakref.WeakKeyDictionary()  # With addresses.
        self._filling: tuple[BufferedRandom, mmap.mmap] | None = None

    def store(self, value: T) -> T:
        """An equal value, whose arrays are read from disk as they are used."""
        arrays: list[Any] = []
        outline = pickle.dumps(value, 5, buffer_callback=arrays.append)
        try:
            with self._lock:
                stored = [
                    own if self._holds(own) else self._written(own) for own in map(pickle.PickleBuffer.raw, arrays)
                ]
        except OSError as error:
            raise InputError(f"Cannot write temporary data: {error}. Set `temp_directory` to a larger disk.") from None
        return pickle.loads(outline, buffers=stored)

    def _holds(self, data: memoryview) -> bool:
        return any(0 <= _address(data) - start < len(mapping) for mapping, start in self._mappings.items())

    def _written(self, data: memoryview) -> memoryview:
        if not self._filling or self._filling[0].tell() + len(data) > len(self._filling[1]):
            file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            mapping = mmap.mmap(file.fileno(), file.truncate(max(_FILE_BYTES, len(data))))
            weakref.finalize(mapping, file.close)
            self._mappings[mapping] = _address(mapping)
            self._filling = file, mapping
        file, mapping = self._filling
        start = file.tell()
        # Not through the mapping, where a full disk would kill the process.
        file.write(data)
        file.flush()
        file.seek(-len(data) % 64, 1)
        return memoryview(mapping)[start : start + len(data)]

    def release(self) -> None:
        """Give back the memory of what has been read. Windows does so by itself."""
        with self._lock:
            mappings = list(self._mappings) if hasattr(mmap, "MADV_DONTNEED") else []
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)
