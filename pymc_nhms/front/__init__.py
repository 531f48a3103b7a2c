"""Model, Fit and Posterior: thin classes that delegate to the layers above."""
