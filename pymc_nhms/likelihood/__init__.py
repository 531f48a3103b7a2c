"""A formula model's log-likelihood and its derivatives, from compiled pieces and the kernels."""
