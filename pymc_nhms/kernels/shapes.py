"""Checks that keep the kernels, which test no bounds, inside their arrays."""

import numpy as np

from pymc_nhms.kernels.compiler import kernel
from pymc_nhms.kernels.first_state import GIVEN


@kernel
def check_sequences(
    log_transition: np.ndarray, log_initial: np.ndarray, starts: np.ndarray
) -> None:
    """Raise a ValueError unless the transitions, initial laws and starts fit together."""
    n_states, n_regimes = log_transition.shape[:2]
    if n_regimes == 0 or n_states == 0 or n_states % n_regimes:
        raise ValueError("log_transition must hold square matrices, with at least one regime")
    if log_initial.shape[1] != n_states:
        raise ValueError("log_initial and log_transition differ in their number of regimes")
    if len(log_initial) != len(starts):
        raise ValueError("log_initial must be one law, or one for each entry of starts")
    if len(starts) == 0 or starts[0] != 0:
        raise ValueError("starts must begin with row 0")
    for sequence in range(1, len(starts)):
        if starts[sequence] <= starts[sequence - 1]:
            raise ValueError("starts must rise strictly")
    if log_transition.ndim == 3 and starts[-1] >= log_transition.shape[-1]:
        raise ValueError("starts points past the last step of log_transition")


@kernel
def check_chain(
    log_emission: np.ndarray,
    log_transition: np.ndarray,
    log_initial: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Raise a ValueError unless the arrays describe one set of sequences."""
    n_states, n_steps = log_emission.shape
    if log_transition.shape[0] != n_states:
        raise ValueError("log_emission and log_transition differ in their number of regimes")
    if log_transition.ndim == 3 and log_transition.shape[-1] != n_steps:
        raise ValueError("log_transition must be one matrix, or one for each step of log_emission")
    check_sequences(log_transition, log_initial, starts)
    if starts[-1] >= n_steps:
        raise ValueError("starts points past the last step of log_emission")


@kernel
def check_rules(rules: np.ndarray, n_states: int) -> None:
    """Raise a ValueError unless every initial rule is a valid one."""
    for rule in rules:
        if not GIVEN <= rule < n_states:
            raise ValueError("the initial regime must lie between 0 and the last regime")
