"""Bringing the description in a file of an earlier format up to date."""

from typing import Any


def migrate(header: dict[str, Any], format: int) -> None:
    """Change ``header`` in place, from the given format to the present one."""
    if format == 1:
        # Its default was a logit in the lags alone, if the file has such a parameter.
        recipes = header["recipes"]
        group = recipes[header["posterior"]["/posterior"] if "posterior" in header else "params"]
        is_fitted = "initial_coef" in group["arrays"]
        header["model"]["default_law"] = {"is_fitted": is_fitted, "has_covariates": False}
