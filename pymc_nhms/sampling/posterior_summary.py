"""The table of a posterior, and what to say about its chains."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_nhms.estimation.summary import Rows, check_level
from pymc_nhms.priors.pieces import places
from pymc_nhms.sampling.diagnosis import NOTABLE, Mode
from pymc_nhms.specification.named_parameters import entry_names
from pymc_nhms.specification.random_effects import Effects

MOST_R_HAT, LEAST_ESS_PER_CHAIN = 1.01, 100


def row_values(effects: Effects, draws: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """Return a fit's rows, then any effects' standard deviations, and their values (..., rows)."""
    spec, parts = effects.spec, effects.layout.split(draws)
    own = draws[..., : spec.layout.size]
    rows = Rows(spec, own.reshape(-1, spec.layout.size)[0])
    names, values = list(rows.index), rows.values(own)
    # Angles are unwrapped around their mean direction.
    is_angle = rows.marks(lambda group: group.link.name == "angle")
    turns = np.exp(1j * values[..., is_angle])
    mean = turns.mean(axis=tuple(range(turns.ndim - 1)))
    values[..., is_angle] = np.angle(mean) + np.angle(turns / mean)
    for sd in (effect.sd for effect in effects):
        first = places(sd)[0]
        names += [entry_names(sd.label, sd.coords)[place] for place in first]
        logs = parts[sd.name].reshape(*draws.shape[:-1], -1)[..., first]
        values = np.concatenate([values, np.exp(logs)], axis=-1)
    return pd.Index(names), values


def summarise(effects: Effects, draws: np.ndarray, level: float, is_chain: bool) -> pd.DataFrame:
    """Return the summary of ``draws`` (chains, n, size), with diagnostics if ``is_chain``."""
    return summary_table(*row_values(effects, draws), level, is_chain)


def summary_table(
    index: pd.Index, values: np.ndarray, level: float, is_chain: bool
) -> pd.DataFrame:
    """Return the summary of ``values`` (chains, n, rows)."""
    tail = check_level(level)
    lower, upper = np.quantile(values, [tail, 1 - tail], axis=(0, 1))
    columns = {
        "estimate": values.mean(axis=(0, 1)),
        "se": pd.DataFrame(np.concatenate(values)).std().to_numpy(),
    }
    table = pd.DataFrame(columns | {"lower": lower, "upper": upper}, index)
    if not is_chain:
        return table
    from arviz_stats.base import array_stats

    axes = {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(all="ignore"):
        return table.assign(
            r_hat=array_stats.rhat(values, **axes), ess=array_stats.ess(values, **axes)
        )


def chain_message(table: pd.DataFrame, diverging: np.ndarray) -> str:
    """Say what is wrong with the chains, given their summary and divergences (chains, n)."""
    faults = []
    if table["r_hat"].max() > MOST_R_HAT:
        faults.append(f"R-hat is {table['r_hat'].max():.3f} for {table['r_hat'].idxmax()}")
    if table["ess"].min() < LEAST_ESS_PER_CHAIN * len(diverging):
        faults.append(f"{table['ess'].idxmin()} has only {table['ess'].min():.0f} effective draws")
    sentences = [f"{', and '.join(faults)}: take more draws."] if faults else []
    if diverging.any():
        sentences.append(
            f"{diverging.sum()} of {diverging.size} transitions diverged: raise target_accept."
        )
    return " ".join(sentences)


def modes_message(effects: Effects, modes: Sequence[Mode], table: pd.DataFrame) -> str:
    """Describe the modes, if the chains disagree about them or have missed one."""
    notable = _distinct(effects, modes, table["se"].to_numpy())
    notable = [mode for mode in notable if max(mode.mass, mode.shares.max()) >= NOTABLE]
    is_missed = any(mode.mass >= NOTABLE and not mode.shares.any() for mode in notable)
    is_split = any(np.ptp(mode.shares) > 0.5 for mode in notable)
    if len(notable) < 2 or not (is_missed or (is_split and table["r_hat"].max() > MOST_R_HAT)):
        return ""
    index, values = row_values(effects, np.array([mode.coefs for mode in notable]))
    telling = np.argsort(-np.ptp(values, axis=0) / table["se"].to_numpy())[:2]
    sentences = [f"The posterior has {len(notable)} separate modes, which no relabelling joins."]
    for mode, own in zip(notable, values, strict=True):
        chains = np.flatnonzero(mode.shares > 0.5).tolist()
        visits = "is visited" if mode.shares.any() else "is visited by no chain"
        sentences.append(
            f"One has {' and '.join(f'{index[row]} = {own[row]:.3g}' for row in telling)}, log "
            f"density {mode.value:.1f} and about {mode.mass:.0%} of the mass, and "
            f"{f'holds chains {chains}' if chains else visits}."
        )
    advice = "fit('map').optima lists them, and sample(start=) explores one."
    return " ".join([*sentences, advice])


def _distinct(effects: Effects, modes: Sequence[Mode], sd: np.ndarray) -> list[Mode]:
    """Join modes that lie within the posterior's spread of each other, or whole turns apart."""
    if not modes:
        return []
    values = row_values(effects, np.array([mode.coefs for mode in modes]))[1]
    joined: dict[int, Mode] = {}
    for number, mode in enumerate(modes):
        same = next((n for n in joined if (np.abs(values[n] - values[number]) <= sd).all()), None)
        if same is None:
            joined[number] = mode
        else:
            mass, shares = joined[same].mass + mode.mass, joined[same].shares + mode.shares
            joined[same] = replace(joined[same], mass=mass, shares=shares)
    return list(joined.values())
