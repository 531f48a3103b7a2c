"""Finding the parameters: starting values, maximum likelihood, EM and the Bayesian methods."""
