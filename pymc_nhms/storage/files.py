"""Saving and loading fits and posteriors. docs/saving.md describes the format."""

import json
import os
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pymc_nhms.components.component import Component
from pymc_nhms.model import Model
from pymc_nhms.results.fit import Fit
from pymc_nhms.results.posterior import Posterior
from pymc_nhms.results.result import Result
from pymc_nhms.search.optimum import Optimum, Search
from pymc_nhms.storage import container, description
from pymc_nhms.storage.arrays import pack, pack_dataset, safe_name, unpack, unpack_dataset
from pymc_nhms.storage.migration import migrate
from pymc_nhms.storage.plain import decode, encode
from pymc_nhms.storage.saved_tables import build_table, table_arrays

_VERDICT: dict[str, Any] = {
    "value": float, "converged": bool, "status": str, "problem": str, "starts": int,
    "is_in_data": bool,
}  # fmt: skip


def save(result: Result, path: str | os.PathLike) -> None:
    """Write a fit or a posterior, with its model and data, to one NetCDF file."""
    model = result.model
    header: dict[str, Any] = {"model": description.describe_model(model), "tables": {}}
    groups = {}
    tables = {"data": model._fitted_table}
    if model._problem.table is not model._fitted_table:
        tables["applied"] = model._problem.table
    for name, table in tables.items():
        arrays, header["tables"][name] = table_arrays(table)
        groups[name] = pack(arrays)
    if isinstance(result, Fit):
        optima = result._search.optima
        coefs = np.array([optimum.coefs for optimum in optima])
        header["fit"] = {
            "method": result.method,
            "failed_starts": int(result.failed_starts),
            "caution": result._search.caution,
            "optima": [{key: encode(getattr(o, key)) for key in _VERDICT} for o in optima],
        }
        groups["params"] = pack_dataset(result.params)
        groups["coefficients"] = pack(description.coefficient_arrays(model._problem.spec, coefs))
    elif isinstance(result, Posterior):
        nodes = {node.path: node.to_dataset(inherit=False) for node in result.idata.subtree}
        header["posterior"] = {place: safe_name(f"idata_{place[1:]}") for place in nodes}
        groups |= {header["posterior"][place]: pack_dataset(node) for place, node in nodes.items()}
    header["recipes"] = {name: recipe for name, (_, recipe) in groups.items()}
    attrs = {
        "format": container.FORMAT,
        "created_by": f"pymc-nhms {version('pymc-nhms')}",
        "description": json.dumps(header, allow_nan=False),
    }
    datasets = {name: group for name, (group, _) in groups.items()}
    container.write(xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **datasets}), path)


def load(path: str | os.PathLike, classes: Iterable[type[Component]] = ()) -> Any:
    """Read the :class:`Fit` or :class:`Posterior` that ``save`` wrote.

    Nothing in the file is run as code. One that is damaged, foreign or of a newer format raises
    ``ValueError``.

    Parameters
    ----------
    path
        The file.
    classes
        Any families or transitions of your own that the model uses.
    """
    own = [classes] if isinstance(classes, type) else list(classes)
    if not all(isinstance(cls, type) and issubclass(cls, Component) for cls in own):
        raise ValueError("classes must list families or transitions, as in classes=[MyFamily].")
    try:
        return _restore(container.read(path), own)
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error
    except Exception as error:
        # A file can be wrong in any field, and each library has its own way to say so.
        raise ValueError(f"Cannot load {path}: its contents are malformed ({error!r}).") from error


def _restore(groups: Mapping[str, xr.Dataset], classes: Iterable[type]) -> Result:
    header = json.loads(groups["/"].attrs["description"])
    migrate(header, groups["/"].attrs["format"])
    recipes = header["recipes"]
    tables = {
        name: build_table(unpack(groups[f"/{name}"], recipes[name]), labels)
        for name, labels in header["tables"].items()
    }
    model = description.build_model(header["model"], tables["data"], classes)
    model = model._on(tables["applied"]) if "applied" in tables else model
    if "posterior" in header:
        places = header["posterior"].items()
        nodes = {place: unpack_dataset(groups[f"/{name}"], recipes[name]) for place, name in places}
        return Posterior(model, xr.DataTree.from_dict(nodes))
    arrays = unpack(groups["/coefficients"], recipes["coefficients"])
    coefs = description.build_coefficients(model._problem.spec, arrays)
    return _fit(model, coefs, header["fit"])


def _fit(model: Model, coefs: np.ndarray, saved: Mapping[str, Any]) -> Fit:
    optima = tuple(
        Optimum(values, **{key: kind(decode(verdict[key])) for key, kind in _VERDICT.items()})
        for values, verdict in zip(coefs, saved["optima"], strict=True)
    )
    if saved["method"] != "given":
        model._climber(saved["method"])  # Refuses a method that this version lacks.
    search = Search(optima, int(saved["failed_starts"]), str(saved["caution"]))
    return Fit(model, search, saved["method"])
