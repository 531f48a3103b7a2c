"""Loading saved fits and posteriors. docs/saving.md describes the format."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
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
from pymc_nhms.storage.arrays import unpack, unpack_dataset
from pymc_nhms.storage.migration import migrate
from pymc_nhms.storage.plain import decode
from pymc_nhms.storage.saved_tables import build_table
from pymc_nhms.storage.saving import VERDICT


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
    table = replace(tables["data"], terms=dict(header["model"]["terms"]))
    model = Model(table, **description.model_arguments(header["model"], classes))
    # A default that the file has settled is still no choice of the user's.
    model.definition.arguments["initial"] = decode(header["model"]["options"]["initial"])
    if "applied" in tables:
        model = model.redefined(model.definition.on(tables["applied"]))
    if "posterior" in header:
        places = header["posterior"].items()
        nodes = {place: unpack_dataset(groups[f"/{name}"], recipes[name]) for place, name in places}
        return Posterior(model, xr.DataTree.from_dict(nodes))
    arrays = unpack(groups["/coefficients"], recipes["coefficients"])
    coefs = description.build_coefficients(model.definition.problem.spec, arrays)
    return _fit(model, coefs, header["fit"])


def _fit(model: Model, coefs: np.ndarray, saved: Mapping[str, Any]) -> Fit:
    optima = tuple(
        Optimum(values, **{key: kind(decode(verdict[key])) for key, kind in VERDICT.items()})
        for values, verdict in zip(coefs, saved["optima"], strict=True)
    )
    if saved["method"] != "given":
        model.definition.estimator(saved["method"])  # Refuses a method that this version lacks.
    search = Search(optima, int(saved["failed_starts"]), str(saved["caution"]))
    return Fit(model, search, saved["method"])
