"""For formulas whose last bits decide which cells count."""

import jax
import jax.numpy as jnp
import numpy as np


def unfused(x: jax.Array) -> jax.Array:
    """Keeps XLA from merging the operation that made `x` with the next, which would round less."""
    return jnp.where(jnp.isnan(x), np.inf, x)
