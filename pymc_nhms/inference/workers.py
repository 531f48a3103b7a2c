"""Long work in pieces: spread by joblib, with a progress bar, and stopped cleanly by Ctrl-C."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from rich.console import Console
from rich.progress import Progress


class InterruptedWarning(UserWarning):
    """Ctrl-C stopped long work, and the result holds only what had finished."""


def gather[P, R](
    work: Callable[[P], Iterable[R]],
    pieces: Sequence[P],
    total: int,
    description: str,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> list[R]:
    """Return what ``work`` yields for each piece, in order: ``total`` results in all.

    Each piece must carry its own seed, so that results do not depend on the workers. By default
    the bar shows on a terminal or in a notebook. Ctrl-C keeps what has finished, as in PyMC.
    """
    import joblib

    console, results = Console(stderr=True), []
    if progressbar is None:
        progressbar = console.is_terminal or console.is_jupyter
    if joblib.effective_n_jobs(n_jobs) == 1:
        batches = (work(piece) for piece in pieces)
    else:
        run = joblib.delayed(_listed)
        batches = joblib.Parallel(n_jobs, return_as="generator")(run(work, p) for p in pieces)
    try:
        with Progress(console=console, transient=True, disable=not progressbar) as bar:
            task = bar.add_task(description, total=total)
            with closing(batches):
                for batch in batches:
                    for result in batch:
                        results.append(result)
                        bar.advance(task)
    except KeyboardInterrupt:
        if not results:
            raise
        message = f"{description}: stopped after {len(results):,} of {total:,}."
        warnings.warn(message, InterruptedWarning, stacklevel=2)
    return results


def _listed[P, R](work: Callable[[P], Iterable[R]], piece: P) -> list[R]:
    return list(work(piece))
