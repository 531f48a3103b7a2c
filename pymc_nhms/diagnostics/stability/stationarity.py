"""Proven stable, infinite variance, or not proven."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from pymc_nhms.diagnostics.stability import norms, recursion
from pymc_nhms.diagnostics.stability.recursion import Lag
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.parameters.blocks import SimplexBlock
from pymc_nhms.simulation import transition_logits
from pymc_nhms.specification.problem import Problem

VERDICTS = STABLE, INFINITE_VARIANCE, NOT_PROVEN = (
    "proven stable",
    "infinite variance",
    "not proven",
)

# A bound must clear 1 by more than rounding could.
_BELOW_ONE = 1 - 1e-9
# A logit or a probit that leaves the other moves no probability, and a lag far beyond any data.
_CERTAIN, _FAR = 800.0, 1e30


@dataclass(frozen=True, eq=False)
class Certificate:
    """The numbers behind a verdict. Those that played no part are None.

    Attributes
    ----------
    companions : (K, d, d)
        Each regime's companion matrix, which acts on the (response, lag) pairs in ``state``.
    spectral_radii : (K,)
        Theirs. Radii under 1 do not prove stability, and one over 1 does not rule it out.
    second_moment_radius : float
        For constant transitions: the variance is finite exactly if this is under 1.
    norms : (K,)
        ``numpy.linalg.norm(inv(basis) @ companion @ basis, order)`` in each regime.
    drift : float
        The most that the next regime's squared norm can be expected to be.
    """

    companions: np.ndarray | None = None
    state: tuple[Lag, ...] = ()
    spectral_radii: np.ndarray | None = None
    second_moment_radius: float | None = None
    norms: np.ndarray | None = None
    basis: np.ndarray | None = None
    order: float | None = None
    drift: float | None = None


def judge(problem: Problem, coefs: np.ndarray, chain: Chain) -> tuple[str, str, Certificate]:
    """Return the verdict, its reason and its certificate. ``chain`` is the one at ``coefs``."""
    if heavy := _heavy_tails(problem, coefs):
        return INFINITE_VARIANCE, heavy, Certificate()
    if problem.spec.needs.is_recursive:
        return NOT_PROVEN, "a family carries a state, so no criterion applies", Certificate()
    try:
        matrices, state = recursion.companions(problem, coefs)
    except recursion.NotLinear as obstacle:
        return NOT_PROVEN, f"{obstacle}, so no criterion applies", Certificate()
    if not state:
        return STABLE, "no unbounded response depends on its past, given the regime", Certificate()
    found = Certificate(matrices, tuple(state), norms.spectral_radii(matrices))
    transition = problem.spec.transition.component
    logits = np.atleast_3d(chain.log_transition)[: problem.spec.rows(transition)]
    moves = softmax(logits, axis=1)
    if transition.is_hidden and _is_constant(problem, coefs):
        radius = norms.second_moment_radius(matrices, moves[:, :, 0])
        reason = f"the transitions are constant, and a step scales second moments by {radius:.4g}"
        verdict = STABLE if radius < _BELOW_ONE else INFINITE_VARIANCE
        return verdict, reason, replace(found, second_moment_radius=radius)

    scales = np.array([np.nanstd(problem.table.columns[name]) or 1.0 for name, _ in state])
    norm = norms.eigenvector_norm(matrices)
    if norm.of(matrices).max() >= _BELOW_ONE:
        norm = norms.quadratic_norm(matrices, np.eye(len(matrices)), scales)
    if (values := norm.of(matrices)).max() < _BELOW_ONE:
        reason = f"in one common norm every companion matrix is under 1 ({_listed(values)})"
        return STABLE, reason, replace(found, norms=values, **norm._asdict())

    extremes, where = _extreme_moves(problem, coefs, moves, state)
    chances = np.moveaxis(extremes, 1, -1).reshape(-1, len(matrices))
    norm = norms.quadratic_norm(matrices, chances, scales)
    values = norm.of(matrices)
    drift = float((chances @ values**2).max()) if np.isfinite(values).all() else np.inf
    found = replace(found, norms=values, drift=drift, **norm._asdict())
    if drift < _BELOW_ONE:
        return STABLE, f"the next squared norm has a mean of at most {drift:.4g} {where}", found
    radii = _listed(norms.spectral_radii(matrices))
    return NOT_PROVEN, f"no norm was found in which the process contracts (radii {radii})", found


def _listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.3f}" for value in values)


def _heavy_tails(problem: Problem, coefs: np.ndarray) -> str:
    parts, responses = problem.spec.layout.split(coefs), recursion.unbounded_responses(problem)
    for part in problem.spec.emissions:
        for parameter, block in zip(part.component.parameters, part.blocks, strict=False):
            if parameter.name == "nu" and part.component.responses[0] in responses:
                design = problem.matrix(block)
                nu = block.natural(parts[block.name] @ (np.eye(1) if design is None else design))
                if nu.min() <= 2:
                    return f"{block.name} is {nu.min():.3g}, and a variance needs it over 2"
    return ""


def _is_constant(problem: Problem, coefs: np.ndarray) -> bool:
    parts = problem.spec.layout.split(coefs)
    return all(
        block.design is None
        or (block.design.has_intercept and not parts[block.name][..., 1:].any())
        for block in problem.spec.transition.blocks
    )


def _extreme_moves(
    problem: Problem, coefs: np.ndarray, fitted: np.ndarray, state: list[Lag]
) -> tuple[np.ndarray, str]:
    """Return moves (S, K, n) of which those far from the origin are mixtures, and where that is."""
    spec, part = problem.spec, problem.spec.transition
    block, (own, *others) = part.blocks[0], (spec.layout.split(coefs)[b.name] for b in part.blocks)
    lags = recursion.lags_read(block, spec.needs.responses)
    if not lags:
        return fitted, "at every value of the covariates in the data"
    # With a longer state, the lag that drives the moves can be anything while another is large.
    with np.errstate(all="ignore"):
        has_limits = lags == state and len(lags) == 1
        has_limits = has_limits and recursion.linear_part(problem, block, lags) is not None
    if has_limits:
        far = [recursion.design_with(problem, block, {lags[0]: np.array(s)}) for s in (-_FAR, _FAR)]
        predictor, where = own @ np.hstack(far), "when the lag is far from zero"
    elif isinstance(block, SimplexBlock) and block.design and block.design.has_intercept:
        targets = np.eye(spec.regimes)
        forbidden = np.where(np.isneginf(own[..., :1]), -np.inf, 0.0)
        certain = forbidden + _CERTAIN * (targets - targets[block.reference, None])
        is_moving = own[..., 1:].any(axis=(1, 2))[:, None, None]
        predictor, where = np.where(is_moving, certain, own[..., :1]), "whatever the past"
    else:
        return np.eye(spec.regimes)[None], "whatever the past"
    with np.errstate(all="ignore"):
        return softmax(transition_logits(part, [predictor, *others]), axis=1), where
