"""From the optimiser's free parameters to the blocks' coefficients, and back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from pymc_nhms.parameters.blocks import NEGLIGIBLE_LOGIT, Block

# Below this many entries a dense product is faster than a sparse one.
_LARGEST_DENSE = 20_000


class Layout:
    """Lays blocks end to end in one vector, ``coefs = fixed + basis @ free``.

    The basis is whitened: a unit step in any free parameter moves a predictor by one of its
    block's units, in root mean square. So neither units nor correlated terms reach the optimiser.
    """

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = {block.name: block for block in blocks}
        self.spans: dict[str, slice] = {}
        owners, self.size, self.n_free = [], 0, 0
        for name, block in self.blocks.items():
            self.spans[name] = slice(self.size, self.size + block.index.size)
            distinct, owner = np.unique(np.append(block.index, -1), return_inverse=True)
            owners.append(np.where(owner > 0, owner - 1 + self.n_free, -1)[:-1])
            self.size += block.index.size
            self.n_free += len(distinct) - 1
        #: The free parameter that each coefficient belongs to, or -1.
        self.owner = np.concatenate(owners)
        self.fixed = self.join({name: block.fixed for name, block in self.blocks.items()})
        self.fixed[self.owner >= 0] = 0.0
        self.basis, self._projection = self._whiten()

    @property
    def n_params(self) -> int:
        """The number of estimated parameters."""
        return self.n_free + sum(b.index.size for b in self.blocks.values() if b.searched)

    def split(self, coefs: np.ndarray) -> dict[str, np.ndarray]:
        """Return views of ``coefs`` (..., size), one (..., rows, width, terms) for each block."""
        return {
            name: coefs[..., self.spans[name]].reshape(*coefs.shape[:-1], *block.index.shape)
            for name, block in self.blocks.items()
        }

    def join(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        """Undo :meth:`split`."""
        arrays = [parts[name] for name in self.blocks]
        if all(array.ndim == 3 for array in arrays):
            return np.concatenate(arrays, axis=None, dtype=float)
        batch = np.broadcast_shapes(*(array.shape[:-3] for array in arrays))
        flat = [np.broadcast_to(a, batch + a.shape[-3:]).reshape(*batch, -1) for a in arrays]
        return np.concatenate(flat, axis=-1, dtype=float)

    def to_coefs(self, free: np.ndarray) -> np.ndarray:
        """Return the coefficients (size,) or (draws, size) for free parameters."""
        return self.fixed + (self.basis @ free.T).T

    def to_free(self, coefs: np.ndarray) -> np.ndarray:
        """Return the free parameters whose predictors come closest to those of ``coefs``."""
        if not np.isfinite(coefs).all():
            coefs = np.nan_to_num(coefs, posinf=-NEGLIGIBLE_LOGIT, neginf=NEGLIGIBLE_LOGIT)
        return (self._projection @ np.where(np.isinf(self.fixed), 0.0, coefs - self.fixed).T).T

    def constrained(self, coefs: np.ndarray) -> np.ndarray:
        """Return the nearest finite coefficients that obey the constraints, searched ones kept."""
        nearest = self.to_coefs(self.to_free(coefs))
        for name, block in self.blocks.items():
            if block.searched:
                nearest[..., self.spans[name]] = coefs[..., self.spans[name]]
        return nearest

    def relabel(self, coefs: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Return the coefficients (..., size) with regime ``order[k]`` numbered k."""
        parts = self.split(coefs)
        return self.join({name: b.relabel(parts[name], order) for name, b in self.blocks.items()})

    @property
    def generic(self) -> np.ndarray:
        """Coefficients that obey the constraints, and are otherwise all different."""
        return self.to_coefs(np.sin(np.arange(1.0, self.n_free + 1)))

    def is_symmetric(self, order: np.ndarray) -> bool:
        """Tell whether the constraints stay the same when the regimes are renumbered."""
        moved = self.relabel(self.generic, order)
        return np.allclose(self.to_coefs(self.to_free(moved)), moved, rtol=1e-6, atol=1e-9)

    def relabelling(self, order: np.ndarray | None) -> Callable[[np.ndarray], np.ndarray]:
        """Return :meth:`relabel` for an order, or no change if the constraints rule it out."""
        if order is None or not self.is_symmetric(order):
            return lambda coefs: coefs
        return partial(self.relabel, order=order)

    def _whiten(self) -> tuple[np.ndarray | sparse.csr_array, ...]:
        basis, projection = [], []
        for entries, free, metric in self._groups():
            indicator = self.owner[entries, None] == free
            orthogonal, upper = np.linalg.qr(metric @ indicator)
            places = np.repeat(entries, len(free)), np.tile(free, len(entries))
            basis.append((*places, (indicator @ np.linalg.inv(upper)).ravel()))
            projection.append((*places, (metric.T @ orthogonal).ravel()))
        return self._assemble(basis), self._assemble(projection).T

    def _groups(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the entries that are whitened together, their free parameters and their metric."""
        for name, block in self.blocks.items():
            rows, width, terms = block.index.shape
            entries = np.arange(self.size)[self.spans[name]].reshape(block.index.shape)
            root = np.ones((1, 1)) if block.design is None else block.design.root
            for column, unit in enumerate(np.broadcast_to(block.unit, width)):
                owners = self.owner[entries[:, column]]
                is_shared = len(np.unique(owners[owners >= 0])) < (owners >= 0).sum()
                size = rows if is_shared else 1
                metric = np.kron(np.eye(size), root / unit) if is_shared else root / unit
                for group in entries[:, column].reshape(-1, size * terms):
                    free = np.unique(self.owner[group])
                    if free[-1] >= 0:
                        yield group, free[free >= 0], metric

    def _assemble(self, pieces: Sequence[tuple[np.ndarray, ...]]) -> np.ndarray | sparse.csr_array:
        shape = self.size, self.n_free
        if self.size * self.n_free > _LARGEST_DENSE:
            rows, columns, values = map(np.concatenate, zip(*pieces, strict=True))
            return sparse.csr_array((values, (rows, columns)), shape)
        matrix = np.zeros(shape)
        for rows, columns, values in pieces:
            matrix[rows, columns] = values
        return matrix


def generating_orders(regimes: int) -> list[np.ndarray]:
    """Return a rotation and a swap of the regimes. Every renumbering is a product of these."""
    numbers = np.arange(regimes)
    return [np.roll(numbers, 1), np.concatenate([numbers[1::-1], numbers[2:]])]
