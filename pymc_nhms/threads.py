"""Holding BLAS to one thread while an optimiser runs.

SciPy's L-BFGS solves tiny systems, for which OpenBLAS wakes all its threads. On a busy machine
that makes a whole fit several times slower.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_lock, _limit, _users = Lock(), ExitStack(), 0


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS within the context. The setting is the process's: the last to leave undoes it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_blas().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
