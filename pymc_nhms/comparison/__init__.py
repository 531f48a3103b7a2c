"""Several fits together: comparison, selection, tests and simulation studies."""
