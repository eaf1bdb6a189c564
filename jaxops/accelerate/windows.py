"""Fits XLA's windows, which may be padded by any amount on any axes, to the engines' own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxops.accelerate.site import require
from jaxops.plans.axis import MAX_LENGTH
from jaxops.plans.pooling import Sliding

_MOST_AXES = 3


class Fitted(NamedTuple):
    """A window with no negative padding, over an axis that has first been made ready for it.

    `preparation` is that step, as `lax.pad` takes it: what is cut from each end, as a negative
    number, and the holes between neighbours.
    """

    sliding: Sliding
    preparation: tuple[int, int, int]


def fit(n: int, window: int, stride: int, dilation: int, padding: Any, spread: int = 1) -> Fitted:
    """`spread` is the distance between the `n` inputs, which XLA calls their dilation."""
    low, high = map(int, padding)
    n = (n - 1) * int(spread) + 1
    whole = Sliding(n, int(window), int(stride), int(dilation), low, high)
    require(
        max(n + abs(low) + abs(high), whole.stride, whole.dilation) <= MAX_LENGTH,
        f"an axis or a step is over {MAX_LENGTH}",
    )
    # Inputs that lie past the last window, but short of another, need not be cut off.
    unread = (low + n + high - whole.extent) % whole.stride
    cut_low, cut_high = min(low, 0), 0 if unread - high < whole.stride else high
    left = n + cut_low + cut_high
    require(left > 0, "its negative padding leaves no input")
    sliding = Sliding(left, whole.window, whole.stride, whole.dilation, max(low, 0), max(high, 0))
    return Fitted(sliding, (cut_low, cut_high, int(spread) - 1))


def prepared(x: jax.Array, axes: Iterable[tuple[int, Fitted]], hole: Any = 0) -> jax.Array:
    steps = {position: axis.preparation for position, axis in axes}
    return _padded(x, steps, hole)


def restored(x: jax.Array, axes: Iterable[tuple[int, Fitted]]) -> jax.Array:
    """Puts zeros where `prepared` cuts."""
    steps = {position: (-axis.preparation[0], -axis.preparation[1], 0) for position, axis in axes}
    return _padded(x, steps, 0)


def _padded(x: jax.Array, steps: Mapping[int, tuple[int, int, int]], value: Any) -> jax.Array:
    if not any(map(any, steps.values())):
        return x
    return lax.pad(x, np.array(value, x.dtype), [steps.get(i, (0, 0, 0)) for i in range(x.ndim)])


def along[T](
    x: jax.Array, axes: Mapping[int, T], apply: Callable[[jax.Array, list[T | None]], jax.Array]
) -> jax.Array:
    """Does separable work on the `axes` of `x`, wherever they lie, with no transpose.

    `apply` gets an array with one axis of channels last, and the entry of `axes`, if any, for each
    of up to three axes before that. The last axes go first, which keeps the order of ties.
    """
    if not axes:
        return x
    last = max(axes)
    first = min(position for position in axes if position > last - _MOST_AXES)
    inner = x.shape[last + 1 :]
    flat = x.reshape(*x.shape[: last + 1], math.prod(inner))
    y = apply(flat, [axes.get(position) for position in range(first, last + 1)])
    rest = {position: axis for position, axis in axes.items() if position < first}
    return along(y.reshape(*y.shape[:-1], *inner), rest, apply)
