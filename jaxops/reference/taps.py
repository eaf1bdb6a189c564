"""The windows of a plan as index arrays."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.plans.axis import Axis


class Taps(NamedTuple):
    """Arrays of shape `(outputs, taps)`. The taps that pad a window are in bounds and not live."""

    index: jax.Array  # type: ignore[assignment]
    live: jax.Array
    weight_index: jax.Array

    def weights(self, table: np.ndarray, dtype: np.dtype) -> jax.Array:
        """Each tap's entry of `table`, which is laid out like the axis's weights, or 0."""
        return jnp.where(self.live, jnp.asarray(table, dtype)[self.weight_index], 0)


def taps_of(axis: Axis) -> Taps:
    """Unfolds `axis`. The constants are as small as the plan, and XLA computes the rest."""
    outputs = jnp.arange(axis.m, dtype=np.int32)
    skipped = jnp.clip((outputs - axis.loop_start) // axis.period, 0, axis.repeats)
    table = jnp.asarray(np.stack([axis.first, axis.count, axis.offset]), np.int32)
    first, count, offset = table[:, outputs - skipped * axis.period, None]
    tap = jnp.arange(axis.taps, dtype=np.int32)[None]
    live = tap < count
    tap = jnp.where(live, tap, 0)
    index = first + skipped[:, None] * axis.advance + tap * axis.step
    return Taps(index, live, offset + tap * axis.weight_step)


def gather(x: jax.Array, index: jax.Array, position: int) -> jax.Array:
    """Replaces the axis of `x` at the negative `position` with the axes of `index`."""
    return jnp.take(x, index, axis=position, mode="clip")


def weighed(x: jax.Array, index: jax.Array, weight: jax.Array, position: int) -> jax.Array:
    """`gather`, times the weights. One of zero passes nothing, not even a NaN."""
    values = gather(x, index, position)
    weight = align(weight, values, position)
    # With the product last, XLA's CPU back end fuses it into a sum, and crashes from 7 axes up.
    return jnp.where(weight != 0, values * weight, 0)


def align(table: jax.Array, like: jax.Array, position: int) -> jax.Array:
    """Gives `table` the rank of `like`, with its last axis at the negative `position`."""
    after = -position - 1
    return table.reshape((1,) * (like.ndim - table.ndim - after) + table.shape + (1,) * after)
