"""Results for a model that was written in PyMC."""
