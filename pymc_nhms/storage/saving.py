"""Saving fits and posteriors. docs/saving.md describes the format."""

import json
import os
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pymc_nhms.definition import Definition
from pymc_nhms.search.optimum import Search
from pymc_nhms.specification.named_parameters import to_dataset
from pymc_nhms.storage import container, description
from pymc_nhms.storage.arrays import pack, pack_dataset, safe_name
from pymc_nhms.storage.plain import encode
from pymc_nhms.storage.saved_tables import table_arrays

#: What a file keeps of each optimum.
VERDICT: dict[str, Any] = {
    "value": float, "converged": bool, "status": str, "problem": str, "starts": int,
    "is_in_data": bool,
}  # fmt: skip


def save_fit(definition: Definition, search: Search, method: str, path: str | os.PathLike) -> None:
    """Write the optima of a search, with their model and data."""
    spec, coefs = definition.problem.spec, np.array([optimum.coefs for optimum in search.optima])
    fit = {
        "method": method,
        "failed_starts": int(search.failed_starts),
        "caution": search.caution,
        "optima": [{key: encode(getattr(o, key)) for key in VERDICT} for o in search.optima],
    }
    groups = {
        "params": pack_dataset(to_dataset(spec, coefs[0])),
        "coefficients": pack(description.coefficient_arrays(spec, coefs)),
    }
    _save(definition, {"fit": fit}, groups, path)


def save_posterior(definition: Definition, idata: xr.DataTree, path: str | os.PathLike) -> None:
    """Write every group of a posterior, with its model and data."""
    nodes = {node.path: node.to_dataset(inherit=False) for node in idata.subtree}
    names = {place: safe_name(f"idata_{place[1:]}") for place in nodes}
    groups = {names[place]: pack_dataset(node) for place, node in nodes.items()}
    _save(definition, {"posterior": names}, groups, path)


def _save(definition: Definition, header: dict, groups: dict, path: str | os.PathLike) -> None:
    header |= {"model": description.describe_model(definition), "tables": {}}
    tables = {"data": definition.fitted_table}
    if definition.problem.table is not definition.fitted_table:
        tables["applied"] = definition.problem.table
    for name, table in tables.items():
        arrays, header["tables"][name] = table_arrays(table)
        groups[name] = pack(arrays)
    header["recipes"] = {name: recipe for name, (_, recipe) in groups.items()}
    attrs = {
        "format": container.FORMAT,
        "created_by": f"pymc-nhms {version('pymc-nhms')}",
        "description": json.dumps(header, allow_nan=False),
    }
    datasets = {name: group for name, (group, _) in groups.items()}
    container.write(xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **datasets}), path)
