"""Long work in pieces: spread by joblib, with a progress bar, and stopped cleanly by Ctrl-C."""

import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from time import monotonic

from rich.console import Console
from rich.progress import Progress


class InterruptedWarning(UserWarning):
    """Ctrl-C stopped long work, and the result holds only what had finished."""


def count_workers(n_jobs: int | None) -> int:
    """Return the number of workers that ``n_jobs`` means under joblib's current settings."""
    # A short script is spared the import: without it, nothing can have changed the default.
    if n_jobs == 1 or (n_jobs is None and "joblib" not in sys.modules):
        return 1
    import joblib

    return joblib.effective_n_jobs(n_jobs)


def spread[P, R](work: Callable[[P], R], pieces: Iterable[P], workers: int) -> Generator[R]:
    """Yield ``work(piece)`` for each piece, in order, from joblib's workers."""
    import joblib

    return joblib.Parallel(workers, return_as="generator")(map(joblib.delayed(work), pieces))


@contextmanager
def progress(
    description: str, total: int, progressbar: bool | None, delay: float = 0.0
) -> Iterator[Callable[[], None]]:
    """Yield the function that advances a bar.

    By default the bar shows on a terminal or in a notebook, after ``delay`` seconds.
    """
    console = None if progressbar is False else Console(stderr=True)
    if console is None or not (progressbar or console.is_terminal or console.is_jupyter):
        yield lambda: None
        return
    bar = Progress(console=console, transient=True)
    task, due = bar.add_task(description, total=total), monotonic() + (0 if progressbar else delay)

    def advance(steps: int = 1) -> None:
        bar.advance(task, steps)
        if monotonic() >= due:
            bar.start()

    try:
        advance(0)
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def gather[P, R](
    work: Callable[[P], Iterable[R]],
    pieces: Sequence[P],
    total: int,
    description: str,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> list[R]:
    """Return what ``work`` yields for each piece, in order: ``total`` results in all.

    Each piece must carry its own seed, so that results do not depend on the workers.
    Ctrl-C keeps what has finished, as in PyMC.
    """
    results, workers = [], count_workers(n_jobs)
    if workers == 1:
        batches: Generator = (work(piece) for piece in pieces)
    else:
        batches = spread(partial(_listed, work), pieces, workers)
    try:
        with progress(description, total, progressbar) as advance, closing(batches):
            for result in chain.from_iterable(batches):
                results.append(result)
                advance()
    except KeyboardInterrupt:
        if not results:
            raise
        message = f"{description}: stopped after {len(results):,} of {total:,}."
        warnings.warn(message, InterruptedWarning, stacklevel=2)
    return results


def _listed[P, R](work: Callable[[P], Iterable[R]], piece: P) -> list[R]:
    return list(work(piece))
