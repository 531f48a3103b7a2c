"""Exact directional derivatives of analytic code, by a tiny imaginary step (Squire and Trapp)."""

import numpy as np

# Its square is lost in rounding beside any rate that is not itself absurd.
_STEP = 2.0**-200


def stepped(values: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return complex numbers that carry the ``rates`` at which ``values`` change."""
    return values + (1j * _STEP) * rates


def rates_of(results: np.ndarray) -> np.ndarray:
    """Return the rates of change of what was computed from :func:`stepped` values."""
    return results.imag / _STEP
