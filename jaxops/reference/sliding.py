"""Sliding windows as XLA's own reductions, in memory of the order of the data."""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops.plans.pooling import Sliding
from jaxops.reference.regular import Windows

# `reduce_window` combines a window's cells one by one, and a longer float32 sum would drift.
_LONGEST_CHAIN, _SUM_BLOCK = 256, 64


class Monoid(NamedTuple):
    """Combines values, in any order. They are arrays or tuples of arrays, as `identity` is."""

    identity: Any
    combine: Callable[[Any, Any], Any]

    @property
    def unrolled(self) -> bool:
        """XLA fails to partition a `reduce_window` of arrays that are not sharded alike."""
        return isinstance(self.identity, tuple)

    @property
    def block(self) -> int:
        """A window along one axis is cut into blocks of this length, if it holds more than two."""
        return 4 if self.unrolled else 32


def addition(dtype: np.dtype) -> Monoid:
    return Monoid(np.zeros((), dtype), lax.add)


def slide(x: Any, windows: Windows, monoid: Monoid) -> Any:
    """Combines the cells of each window. Padding holds the identity."""
    if all(s == Sliding(s.n, s.n) for s in windows.values()):
        return total(x, windows, monoid, keepdims=True)
    if not monoid.unrolled and math.prod(s.window for s in windows.values()) <= _LONGEST_CHAIN:
        return _reduce_window(x, windows, monoid)
    for position, s in windows.items():
        x = _along(x, position, s, monoid)
    return x


def spread(g: jax.Array, windows: Windows) -> jax.Array:
    """The transpose of summing each window."""
    zero, overlapping = np.zeros((), g.dtype), {}
    for position, s in windows.items():
        if s.dilation == 1 and (s.stride == s.window or s.m == 1):
            g = _pad(jnp.repeat(g, s.window, position), position, zero, -s.low, -s.high)
        else:
            low, high = (s.extent - 1 - padding for padding in (s.low, s.high))
            g = _pad(g, position, zero, low, high, s.stride - 1)
            if s.window > 1:
                overlapping[position] = Sliding(s.n + s.extent - 1, s.window, 1, s.dilation)
    return slide(g, overlapping, addition(g.dtype))


def total(x: Any, positions: Collection[int], monoid: Monoid, keepdims: bool = False) -> Any:
    """Combines all the cells of some axes."""
    if not positions:
        return x
    axes = [_rank(x) + position for position in positions]
    y = lax.reduce(x, *monoid, axes)
    return jax.tree.map(lambda a: lax.expand_dims(a, axes), y) if keepdims else y


def long_sum(x: jax.Array, position: int) -> jax.Array:
    """Sums an axis block by block, since XLA may add a reduction's terms one by one."""
    while (n := x.shape[position]) > _SUM_BLOCK:
        blocks = Sliding(n, _SUM_BLOCK, _SUM_BLOCK, high=-n % _SUM_BLOCK)
        x = _reduce_window(x, {position: blocks}, addition(x.dtype))
    return x.sum(position, x.dtype)


def _along(x: Any, position: int, s: Sliding, monoid: Monoid) -> Any:
    """`slide` along one axis, in short chains however long the window is."""
    short = s.window <= 2 * monoid.block
    if short and not monoid.unrolled:
        return _reduce_window(x, {position: s}, monoid)
    x = _pad(x, position, monoid.identity, s.low, s.high)
    s = Sliding(s.low + s.n + s.high, s.window, s.stride, s.dilation)
    if s.m == 1:
        return total(_cut(x, position, 0, s.n, s.dilation), [position], monoid, keepdims=True)
    if short:
        starts, span = range(0, s.extent, s.dilation), s.n - s.extent + 1
        parts = [_cut(x, position, start, start + span, s.stride) for start in starts]
    else:
        parts = (_by_rows if s.dilation == 1 < s.stride else _by_blocks)(x, position, s, monoid)
    return functools.reduce(monoid.combine, parts)


def _by_rows(x: Any, position: int, s: Sliding, monoid: Monoid) -> list[Any]:
    """With the axis cut into rows of one stride, a window is whole rows and the start of one."""
    whole, rest = divmod(s.window, s.stride)
    count = -(-s.n // s.stride)

    def as_rows(a: jax.Array) -> jax.Array:
        axis = a.ndim + position
        return a.reshape(*a.shape[:axis], count, s.stride, *a.shape[axis + 1 :])

    rows = jax.tree.map(as_rows, _pad(x, position, monoid.identity, 0, count * s.stride - s.n))
    parts = []
    if whole:
        of_rows = Sliding(count, whole, high=s.m + whole - 1 - count)
        parts.append(_along(total(rows, [position], monoid), position, of_rows, monoid))
    if rest:
        starts = total(_cut(rows, position, 0, rest), [position], monoid)
        parts.append(_cut(starts, position, whole, count))
    return parts


def _by_blocks(x: Any, position: int, s: Sliding, monoid: Monoid) -> list[Any]:
    """With a block combined at every cell, a window is a dilated one of blocks, and a rest."""
    whole, rest = divmod(s.window, monoid.block)
    block = Sliding(s.n, monoid.block, 1, s.dilation)
    of_blocks = Sliding(
        block.m, whole, s.stride, monoid.block * s.dilation, high=-rest * s.dilation
    )
    parts = [_along(_along(x, position, block, monoid), position, of_blocks, monoid)]
    if rest:
        last = Sliding(s.n, rest, s.stride, s.dilation, low=-whole * monoid.block * s.dilation)
        parts.append(_along(x, position, last, monoid))
    return parts


def _reduce_window(x: Any, windows: Windows, monoid: Monoid) -> Any:
    every = [Sliding(1, 1)] * _rank(x)
    for position, s in windows.items():
        every[position] = s
        # No window fits in less than a stride, so that much can stay at the end.
        x = _pad(x, position, monoid.identity, min(s.low, 0), s.high * (s.high <= -s.stride))
    return lax.reduce_window(
        x,
        *monoid,
        window_dimensions=[s.window for s in every],
        window_strides=[s.stride for s in every],
        padding=[(max(s.low, 0), max(s.high, 0)) for s in every],
        window_dilation=[s.dilation for s in every],
    )


def _pad(x: Any, position: int, value: Any, low: int, high: int, between: int = 0) -> Any:
    """Negative amounts remove cells."""
    amounts = [(0, 0, 0)] * _rank(x)
    amounts[position] = (low, high, between)
    return (
        jax.tree.map(lambda a, v: lax.pad(a, v, amounts), x, value) if any(amounts[position]) else x
    )


def _cut(x: Any, position: int, start: int, end: int, step: int = 1) -> Any:
    return jax.tree.map(lambda a: lax.slice_in_dim(a, start, end, step, a.ndim + position), x)


def _rank(x: Any) -> int:
    return jax.tree.leaves(x)[0].ndim
