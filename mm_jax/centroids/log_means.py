"""The power mean in log space, which utilities and experts share."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

# Only a term of zero weight can have a positive exponent. Capped, it leaves a finite gradient.
_LARGEST_EXPONENT = 30


def _by_cumulants(gaps: Array, weights: Array, power: Array) -> Array:
    """The series in the power, which has no 0 / 0 in its value or its derivative."""
    mean = jnp.sum(weights * gaps, axis=0)
    centred = gaps - mean[None]
    scaled = power[None] * centred
    return mean + jnp.sum(weights * centred * (scaled / 2 + scaled**2 / 6), axis=0)


def _directly(gaps: Array, zero: Array, weights: Array, power: Array) -> Array:
    exponents = power[None] * gaps
    exponents = jnp.where(exponents > _LARGEST_EXPONENT, _LARGEST_EXPONENT, exponents)
    total = jnp.sum(weights * jnp.where(zero, 0, jnp.exp(exponents)), axis=0)
    # A total near 1 has lost the digits that a small power will magnify.
    excess = jnp.sum(weights * jnp.where(zero, -1, jnp.expm1(exponents)), axis=0)
    near, tiny = total > 0.5, jnp.finfo(total.dtype).tiny
    far = jnp.log(jnp.maximum(total, tiny))
    return jnp.where(near, jnp.log1p(jnp.where(near, excess, 0)), far) / power


def log_mean(logs: Array, weights: Array, power: Array) -> Array:
    """log(sum_i w_i exp(power * logs_i)) / power over axis 0, and its limits at 0 and infinity.

    The weights sum to 1 and have the rank of `logs`, which may hold minus infinity. A term of zero
    weight has no effect.
    """
    zero, present = jnp.isneginf(logs), weights > 0
    used, finite = present & ~zero, jnp.where(zero, 0, logs)
    empty, lost = ~used.any(axis=0), (present & zero).any(axis=0)
    sign = jnp.where(power < 0, -1, 1).astype(logs.dtype)
    extreme = sign * jnp.where(empty, 0, jnp.where(used, sign * finite, -jnp.inf).max(axis=0))
    anchor = lax.stop_gradient(extreme)
    gaps = jnp.where(zero, 0, finite - anchor[None])

    infinite = jnp.isinf(power)
    power = jnp.where(infinite, sign, power)
    reach = jnp.abs(power) * jnp.abs(gaps).max(axis=0)
    gentle = (power == 0) | (~lost & (reach < jnp.finfo(logs.dtype).eps ** 0.25))
    mean = anchor + jnp.where(
        gentle,
        _by_cumulants(gaps, weights, jnp.where(gentle, power, 0)),
        _directly(gaps, zero, weights, jnp.where(gentle, 1, power)),
    )
    mean = jnp.where(empty | (lost & (power <= 0)), -jnp.inf, jnp.where(infinite, extreme, mean))
    return jnp.where(jnp.isfinite(finite + weights + power).all(axis=0), mean, jnp.nan)
