"""Continuous ranked probability scores from the Fourier series of a smooth density.

Evenly spaced values of such a density give its series to many digits. That takes a fraction of the
work of integrating the distribution function, which counts in a mixture of thousands.
"""

import numpy as np

from pymc_nhms.prediction.predictive.cumulation import Curves

_POINTS = 32, 64, 128, 256


def fourier_crps(
    density: Curves, y: np.ndarray, ends: np.ndarray, tolerance: float, is_circle: bool
) -> np.ndarray:
    """Return the scores of ``y`` (n,), or NaN where the series falls short of the ``tolerance``.

    Each density lies between its ``ends`` (n, 2), which are NaN if there are none. A line's stretch
    is taken as half of a circle, on which distances are the same.
    """
    scores, cells = np.full(len(y), np.nan), np.flatnonzero(np.isfinite(ends).all(axis=1))
    turns, lowest, widths = 1 if is_circle else 2, ends[:, 0], np.ptp(ends, axis=1)
    inside, radii = y if is_circle else y.clip(*ends.T), turns * widths / (2 * np.pi)
    values = None
    for count in _POINTS:
        if not len(cells):
            break
        places = np.arange(count) if values is None else np.arange(1, count, 2)
        new = density(cells, lowest[cells, None] + widths[cells, None] * places / count)
        values = new if values is None else np.stack([values, new], 2).reshape(len(new), count, -1)
        moments = np.fft.rfft(values, turns * count, axis=1) * (widths[cells, None, None] / count)
        # Distance along a circle is pi / 2 - 4 / pi times the sum of cos(k x) / k ** 2 over odd k.
        orders, odd = np.arange(1, moments.shape[1], 2), moments[:, 1::2]
        phases = np.exp(1j * np.outer(((inside - lowest) / radii)[cells], orders))
        squares = odd[..., odd.shape[2] // 2] * odd[..., -1].conj()
        series = (squares - 2 * odd[..., 0] * phases).real @ orders**-2.0
        found = radii[cells] * (np.pi / 4 + 2 / np.pi * series) + np.abs(y - inside)[cells]
        # A peak or a tail that was missed shows in the mass, and one half seen in the last terms.
        last = np.abs(moments[:, -moments.shape[1] // 8 :, 0]).max(axis=1)
        errors = radii[cells] * (np.abs(moments[:, 0, 0] - 1) + last / count)
        is_done = errors < tolerance * found
        scores[cells[is_done]] = found[is_done]
        cells, values = cells[~is_done], values[~is_done]
    return scores
