"""Models as models of another kind, with the same probabilities."""

import chex
import jax.numpy as jnp

from mm_jax.sequences.models import HMM, HQMM


def hmm_to_hqmm(model: HMM) -> HQMM:
    """The HQMM of n states and rank n with K[y, j] = sqrt(T[y][:, j]) e_j^T and rho = diag(x).

    See section 3.7 of the thesis. The root's derivative at a zero entry is taken as zero.

    Example:
        >>> from mm_jax.sequences import hmm_to_hqmm
        >>> from mm_jax.sequences.processes import synthetic_hmm
        >>> hmm_to_hqmm(synthetic_hmm()).kraus.shape
        (6, 6, 6, 6)
    """
    operators, initial = jnp.asarray(model.operators), jnp.asarray(model.initial_state)
    chex.assert_shape(operators, (None, len(initial), len(initial)))
    roots = jnp.where(operators == 0, 0, jnp.sqrt(jnp.where(operators == 0, 1, operators)))
    kraus = roots[:, None] * jnp.eye(len(initial), dtype=roots.dtype)[None, :, None, :]
    dtype = jnp.promote_types(roots.dtype, jnp.complex64)
    return HQMM(kraus.astype(dtype), jnp.diag(initial).astype(dtype))
