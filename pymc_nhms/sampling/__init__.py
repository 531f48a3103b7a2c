"""The posterior: NUTS, variational EM, the regimes' labels, and what ArviZ reads."""
