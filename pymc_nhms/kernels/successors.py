"""Which state each move leads to, in a chain that may remember several regimes."""

from numba.extending import register_jitable

# These are plain arithmetic, on arrays too, and within kernels are compiled in place.
_anywhere = register_jitable(inline="always")


@_anywhere
def successor(state: int, n_regimes: int, n_states: int) -> int:
    """Return where ``state`` goes with regime 0. With regime j, it goes j states further on."""
    return state * n_regimes % n_states


@_anywhere
def predecessor(state: int, oldest: int, n_regimes: int, n_states: int) -> tuple[int, int]:
    """Return the state that leads to ``state`` by forgetting ``oldest``, and that move's regime."""
    return oldest * (n_states // n_regimes) + state // n_regimes, state % n_regimes
