"""How the work within a cell is shared out."""

import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)


class Threads(NamedTuple):
    map: Callable[..., Iterable[Any]]  # Like the built-in.
    count_replicates: Callable[[int], None]  # Told of progress, as rows times replicates.


ONE_THREAD = Threads(map, lambda _: None)


class _OneBlasThread:
    """BLAS's own threads would fight ours. Its setting is the process's, so the last run to end puts it back."""

    def __init__(self) -> None:
        self._lock, self._n_runs = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_runs:
                self._limit = _libraries().limit(limits=1, user_api="blas")
            self._n_runs += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_runs -= 1
            if not self._n_runs:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()
