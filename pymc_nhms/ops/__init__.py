"""The PyTensor Ops over the kernels."""

from pymc_nhms.ops import jax_loader  # noqa: F401  (imported for its registration)
from pymc_nhms.ops.first_state_op import start_laws
from pymc_nhms.ops.forward_op import chain_loglik, forward_loglik

__all__ = ["chain_loglik", "forward_loglik", "start_laws"]
