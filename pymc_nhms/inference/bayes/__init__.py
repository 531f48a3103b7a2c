"""The posterior: its mode, NUTS, variational EM, and the labels of the regimes in its draws."""
