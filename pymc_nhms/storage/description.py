"""A model's description as JSON, and its coefficients as arrays."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pymc_nhms.components.component import Component
from pymc_nhms.definition import Definition
from pymc_nhms.specification.default_initial import saved_law
from pymc_nhms.specification.specification import Specification
from pymc_nhms.storage.arrays import Array
from pymc_nhms.storage.plain import decode, encode

_PARTS = "emission", "transition"


def describe_model(definition: Definition) -> dict[str, Any]:
    """Return all that the model was built from, but its table."""
    given, spec = definition.arguments, definition.problem.spec
    return {
        "emission": [
            _describe(part.component) for part in spec.emissions if not spec.needs.is_seen
        ],
        "transition": _describe(spec.transition.component),
        "options": {name: encode(value) for name, value in given.items() if name not in _PARTS},
        "default_law": spec.initial.settled and spec.initial.settled._asdict(),
        "terms": _terms(spec),
        "fixed": {name: encode(value) for name, value in definition.fixed.items()},
        "priors": {name: encode(law.describe()) for name, law in definition.prior.laws.items()},
    }


def _terms(spec: Specification) -> dict[str, str]:
    """Return each factor that has a fitted transform, with all the arguments that it came to."""
    designs = [block.design for block in spec.blocks if block.design is not None]
    return {e.text: e.spelling for d in designs for e in d.encoders.values() if e.has_options}


def model_arguments(description: Mapping[str, Any], classes: Iterable[type]) -> dict[str, Any]:
    """Undo :func:`describe_model`. Formulas pass the same checks as any that a user writes."""
    own = {cls.__name__: cls for cls in classes}
    options = {name: decode(value) for name, value in description["options"].items()}
    if options["initial"] is None and (settled := description["default_law"]) is not None:
        options["initial"] = saved_law(settled)
    return options | {
        "emission": [_build(family, own) for family in description["emission"]] or None,
        "transition": _build(description["transition"], own),
        "fixed": {name: decode(value) for name, value in description["fixed"].items()},
        "priors": {name: decode(law) for name, law in description["priors"].items()},
    }


def _is_built_in(cls: type) -> bool:
    is_named_there = getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
    return cls.__module__.startswith("pymc_nhms.") and is_named_there


def _subclasses(cls: type[Component]) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _describe(component: Component) -> dict[str, Any]:
    cls = type(component)
    arguments = [[name, encode(value)] for name, value in component.arguments.items()]
    described = {"class": cls.__name__, "built_in": _is_built_in(cls), "arguments": arguments}
    described["keeps_unused"] = component.keeps_unused
    if not described["built_in"] and not _is_reproduced(component, described):
        raise ValueError(
            f"Cannot save {cls.__name__}: its `arguments` do not build it again. Add every "
            "argument of its constructor to self.arguments."
        )
    return described


def _is_reproduced(component: Component, described: Mapping[str, Any]) -> bool:
    """Tell whether a user's class comes back with the same settings, while that can be mended."""
    try:
        copy = _build(described, {described["class"]: type(component)})
    except TypeError:
        return False
    settings = (int, float, str, np.generic, np.ndarray)
    return all(
        encode(value) == encode(getattr(copy, name, None))
        for name, value in vars(component).items()
        if isinstance(value, settings)
    )


def _build(described: Mapping[str, Any], own: Mapping[str, type]) -> Any:
    name = described["class"]
    if described["built_in"]:
        known = {cls.__name__: cls for cls in _subclasses(Component) if _is_built_in(cls)}
        if name not in known:
            raise ValueError(f"this version of pymc-nhms has no family or transition {name!r}")
    elif name not in (known := dict(own)):
        raise ValueError(
            f"it uses a class of your own; pass it, as in load(path, classes=[{name}])"
        )
    (_, first), *others = decode(described["arguments"])
    component = known[name](first, **{key: value for key, value in others if value is not None})
    component.keeps_unused = bool(described["keeps_unused"])
    return component


def coefficient_arrays(spec: Specification, coefs: np.ndarray) -> dict[str, Array]:
    """Split coefficients (draws, size) by block, so that a later layout can still read them."""
    parts, arrays = spec.layout.split(coefs), {}
    for block in spec.blocks:
        if block.is_free or block.searched:
            dims = [f"{block.name}_{axis}" for axis in ("row", "column", "term")]
            arrays[block.name] = Array(("draw", *dims), parts[block.name])
            arrays[dims[-1]] = Array((dims[-1],), np.array(block.terms, object))
    return arrays | {"draw": Array(("draw",), np.arange(len(coefs)))}


def build_coefficients(spec: Specification, arrays: Mapping[str, Array]) -> np.ndarray:
    """Undo :func:`coefficient_arrays`."""
    draws, parts = len(arrays["draw"].values), {}
    for block in spec.blocks:
        shape = draws, *block.index.shape
        parts[block.name] = values = np.broadcast_to(block.fixed, shape)
        if block.is_free or block.searched:
            parts[block.name] = values = arrays[block.name].values
            if values.shape != shape or list(arrays[f"{block.name}_term"].values) != block.terms:
                raise ValueError(f"its values of {block.label} do not match its model")
    return spec.layout.join(parts)
