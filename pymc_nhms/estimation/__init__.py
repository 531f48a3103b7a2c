"""Point estimates of a formula model: initial values, maximum likelihood, EM and thresholds."""
