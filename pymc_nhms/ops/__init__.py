"""The PyTensor Ops over the kernels."""

from pymc_nhms.ops import jax_loader  # noqa: F401  (imported for its registration)
from pymc_nhms.ops.forward import chain_loglik, forward_loglik
from pymc_nhms.ops.starts import start_laws

__all__ = ["chain_loglik", "forward_loglik", "start_laws"]
