"""Saved files: their container, arrays, model description and migrations."""
