"""Static selection."""

import jax
import jax.numpy as jnp

from jaxops.plans.plan import Plan
from jaxops.reference.regular import repeating_axes, sliding_axes
from jaxops.reference.taps import gather, taps_of


def select(x: jax.Array, plan: Plan) -> jax.Array:
    sliding, repeating = sliding_axes(plan), repeating_axes(plan)
    for position, axis in plan.placed():
        if s := sliding.get(position):
            x = jax.lax.slice_in_dim(x, -s.low, s.n + s.high, s.stride, x.ndim + position)
        elif s := repeating.get(position):
            x = jnp.repeat(x, s.window, position)
        else:
            x = gather(x, taps_of(axis).index[:, 0], position)
    return x
