"""Checks of a fitted model: residuals, validation, stability and cross-validation."""
