"""Settings that belong to the whole process, changed so that threads do not undo one another."""
# ruff: noqa: SLF001 (PyTensor keeps a constant's sum in a private attribute)

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock, local
from typing import Any

import numpy as np
from pytensor import config
from pytensor.tensor.variable import TensorConstantSignature
from threadpoolctl import ThreadpoolController

_lock, _limit, _users = Lock(), ExitStack(), 0


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS within the context. The last thread to leave undoes it.

    SciPy's L-BFGS solves tiny systems, for which OpenBLAS wakes all its threads. On a busy machine
    that makes a whole fit several times slower.
    """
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


#: Whether fits keep their warnings to themselves. Python's own filters would silence all threads.
is_quiet = ContextVar("is_quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Set :data:`is_quiet` within the context, on this thread alone."""
    before = is_quiet.set(True)
    try:
        yield
    finally:
        is_quiet.reset(before)


# PyTensor changes these groups of flags while it builds or compiles any graph, and then puts back
# what it found. Two threads would compile in each other's mode, and could leave it set for good.
_PASSING = (
    {"mode", "traceback__limit"},
    {"traceback__limit"},
    {"cxx", "optdb__max_use_ratio"},
)


class _Passing(local):
    def __init__(self) -> None:
        self.flags: dict[str, Any] = {}


_passing, _change_for_process = _Passing(), config.change_flags


@contextmanager
def _change_for_thread(**flags: Any) -> Iterator[None]:
    before, _passing.flags = _passing.flags, _passing.flags | flags
    try:
        yield
    finally:
        _passing.flags = before


def _change_flags(**flags: Any) -> Any:
    return (_change_for_thread if set(flags) in _PASSING else _change_for_process)(**flags)


def _flag_of_thread(name: str) -> property:
    flag = vars(type(config))[name]

    def read(config: Any) -> Any:
        return _passing.flags[name] if name in _passing.flags else flag.__get__(config, None)

    return property(read, flag.__set__)


def _finite_sum(signature: TensorConstantSignature) -> Any:
    """Return the sum by which PyTensor hashes a constant.

    Its own swaps the warning filters, and on two threads leaves every RuntimeWarning ignored.
    """
    if "_sum" not in vars(signature):
        with np.errstate(all="ignore"):
            signature._sum = np.nan_to_num(np.sum(signature[1], where=np.isfinite(signature[1])))
    return signature._sum


def _mend_pytensor() -> None:
    for name in set().union(*_PASSING):
        setattr(type(config), name, _flag_of_thread(name))
    config.change_flags = _change_flags
    TensorConstantSignature.sum = property(_finite_sum)


_mend_pytensor()
