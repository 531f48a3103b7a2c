"""Norms in which matrices contract, and the growth of second moments."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.sparse.linalg import LinearOperator, eigs

from pymc_nhms.chain.state_space import StateSpace

# Beyond this condition number, rounding could make a norm look smaller than it is.
_WORST_BASIS = 1e6
_LARGEST_DENSE = 400


class Norm(NamedTuple):
    """The matrix norm ``numpy.linalg.norm(inv(basis) @ A @ basis, order)``."""

    basis: np.ndarray
    order: float

    def of(self, matrices: np.ndarray) -> np.ndarray:
        """Return the norms of ``matrices`` (K, d, d); infinite if they cannot be trusted."""
        if not np.isfinite(self.basis).all():
            return np.full(len(matrices), np.inf)
        if not np.linalg.cond(self.basis / np.abs(self.basis).max(axis=1)[:, None]) < _WORST_BASIS:
            return np.full(len(matrices), np.inf)
        return np.linalg.norm(
            np.linalg.solve(self.basis, matrices @ self.basis), self.order, (1, 2)
        )


def spectral_radii(matrices: np.ndarray) -> np.ndarray:
    """Return the largest modulus of an eigenvalue, for each of ``matrices`` (..., d, d)."""
    return np.abs(np.linalg.eigvals(matrices)).max(axis=-1, initial=0.0)


def eigenvector_norm(matrices: np.ndarray) -> Norm:
    """Return the best of the maximum norms in one matrix's eigenvectors, as the paper takes."""
    norms = [Norm(basis, np.inf) for basis in np.linalg.eig(matrices).eigenvectors]
    with np.errstate(all="ignore"):
        return min(norms, key=lambda norm: norm.of(matrices).max())


def quadratic_norm(matrices: np.ndarray, chances: np.ndarray, scales: np.ndarray) -> Norm:
    """Search for the Euclidean norm that minimises the largest of ``chances @ norms ** 2``.

    ``chances`` is (n, K), and ``scales`` (d,) holds the units of the coordinates.
    """
    size, scaled = len(scales), matrices * scales / scales[:, None]
    mean = scaled.mean(axis=0)
    shrunk = mean / max(1.0, 1.05 * float(spectral_radii(mean)))
    start = np.linalg.cholesky(linalg.solve_discrete_lyapunov(shrunk.T, np.eye(size))).T

    def worst(entries: np.ndarray) -> tuple[float, np.ndarray]:
        forward = entries.reshape(size, size) @ start
        backward = np.linalg.pinv(forward)
        left, values, right = np.linalg.svd(forward @ scaled @ backward)
        terms = chances[(chances @ values[:, 0] ** 2).argmax()] * values[:, 0] ** 2
        u, v = left[:, :, 0], right[:, 0]
        slope = 2 * ((u.T * terms) @ u - (v.T * terms) @ v) @ backward.T @ start.T
        return terms.sum(), slope.ravel()

    # BFGS copes with the kinks of a maximum, but its matrix has size ** 4 entries.
    method = "BFGS" if size <= 12 else "L-BFGS-B"
    found = optimize.minimize(
        worst, np.eye(size).ravel(), jac=True, method=method, options={"maxiter": 200}
    )
    return Norm(scales[:, None] * np.linalg.pinv(found.x.reshape(size, size) @ start), 2)


def second_moment_radius(matrices: np.ndarray, moves: np.ndarray) -> float:
    """Return the spectral radius of the matrix whose block (j, i) is P[i, j] kron(A[j], A[j]).

    ``moves`` is (S, K), from each history of regimes to the next regime.
    """
    space, states, size = StateSpace.of_moves(moves), len(moves), matrices.shape[1]
    by_state, total = matrices[space.regime], states * size**2

    def advance(flat: np.ndarray) -> np.ndarray:
        flows = moves[:, :, None, None] * flat.reshape(states, 1, size, size)
        return (by_state @ space.arriving(flows) @ by_state.mT).ravel()

    operator = LinearOperator((total, total), advance, dtype=float)
    if total <= _LARGEST_DENSE:
        return float(spectral_radii(operator @ np.eye(total)))
    # The map keeps matrices positive, so its radius is its rightmost eigenvalue.
    start = np.tile(np.eye(size).ravel(), states)
    values = eigs(operator, 1, which="LR", v0=start, ncv=60, tol=1e-10, return_eigenvectors=False)
    return float(values[0].real)
