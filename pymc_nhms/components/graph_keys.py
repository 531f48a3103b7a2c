"""Telling when two components have the same graph, and so may share compiled code."""

import weakref
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort

from pymc_nhms.components.component import Component

type Graph = tuple[Sequence[Variable], Variable | Sequence[Variable]]

# By id, since a user's class may define equality in any way, or not be hashable at all.
_traced: dict[int, dict[Hashable, Hashable]] = {}


def key_of(component: Component, use: Hashable, build: Callable[[], Graph]) -> Hashable:
    """Return a key for the (inputs, outputs) that ``build`` makes of ``component`` for one ``use``.

    A user's class can take its options from anywhere: attributes, closures, a module's variables.
    So its key is the graph itself, built once for each model.
    """
    if type(component).__module__.startswith("pymc_nhms."):
        return component.graph_key, use
    if id(component) not in _traced:
        weakref.finalize(component, _traced.pop, id(component), None)
    keys = _traced.setdefault(id(component), {})
    if use not in keys:
        keys[use] = _Structure(*build())
    return keys[use], use


class _Structure:
    """Equal for graphs that apply the same operations to the same constants."""

    def __init__(self, inputs: Sequence[Variable], outputs: Variable | Sequence[Variable]) -> None:
        outputs = [outputs] if isinstance(outputs, Variable) else outputs
        places = {variable: place for place, variable in enumerate(inputs)}
        steps: list = []

        def place_of(variable: Variable) -> int:
            if variable not in places:
                places[variable] = len(places)
                steps.append((variable.type, _contents(variable)))
            return places[variable]

        for node in toposort(outputs):
            steps.append((node.op, *map(place_of, node.inputs)))
            for output in node.outputs:
                place_of(output)
        steps.append(tuple(map(place_of, outputs)))
        self._steps = tuple(steps)
        self._hash = hash(self._steps)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Structure) and self._steps == other._steps


def _contents(variable: Variable) -> Hashable:
    if not isinstance(variable, Constant | SharedVariable):
        return None
    value = variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.tobytes()
    # What else is shared is a random generator, which is seeded afresh for each use.
    return variable.signature() if isinstance(variable, Constant) else None
