"""The cell that stands for an index outside an axis. `ffi/fill.h` has the same formulas."""

import jax
import jax.numpy as jnp

from jaxops.fill import Mode


def fold(index: jax.Array, n: int, mode: Mode) -> jax.Array:
    """Takes any integers into `[0, n)`. Under a constant fill, that is the nearest cell."""
    if mode in (Mode.CONSTANT, Mode.EDGE) or n == 1:
        return jnp.clip(index, 0, n - 1)
    if mode == Mode.WRAP:
        return index % n
    turns, rest = jnp.divmod(index, n - 1 if mode == Mode.REFLECT else n)
    return jnp.where(turns % 2 == 0, rest, n - 1 - rest)
