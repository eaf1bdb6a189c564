"""`vmap` over the starts or the boxes of one image, which is not repeated, nor is its gradient."""

import abc
import enum
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops import dtypes
from jaxops.primitive.factory import NativePrimitive


class Fan(enum.IntEnum):
    NONE = 0
    WHOLE = 1
    SHARE = 2  # of one device


class FanningPrimitive(NativePrimitive):
    """Takes images and their guides to regions, or if `transposed`, regions and guides to images.

    With the parameter `fan`, guides and regions have one more axis after the batch axes, which the
    images lack. The transpose sums over it. The guide is the last operand, and several arrays of
    images may come before it.
    """

    guide_rank: int
    """The axes of one image's guide."""

    @abc.abstractmethod
    def fanned(self, **params: Any) -> Callable[..., Any] | None:
        """The `expansion` of a call with a fan, unless the handler takes it as it is."""

    def batch_rank(self, *operands: Any, fan: Fan, **params: Any) -> int:
        return operands[-1].ndim - self.guide_rank - bool(fan)

    def without_repeats(self, operands: Any, dims: Any, **params: Any) -> tuple[Any, int] | None:
        if any(dim is not None for dim in dims[:-1]) or params["transposed"]:
            return None
        *images, guide = operands
        axis = self.batch_rank(guide, **params) - 1
        guide = jnp.moveaxis(guide, dims[-1], axis)
        if not params["fan"]:
            return self(*images, guide, **{**params, "fan": Fan.WHOLE})[0], axis
        (y,) = self(*images, lax.collapse(guide, axis, axis + 2), **params)
        return unfolded(y, axis, *guide.shape[axis : axis + 2]), axis

    def expansion(
        self, devices: int, *operands: Any, fan: Fan, **params: Any
    ) -> Callable[..., Any] | None:
        if not fan:
            return None
        axis = self.batch_rank(*operands, fan=fan, **params)
        length = operands[-1].shape[axis]
        parts = math.gcd(length, devices) if fan == Fan.WHOLE and isinstance(length, int) else 1
        if parts == 1:
            return self.fanned(**params)
        return functools.partial(self._in_shares, axis, (parts, length // parts), **params)

    def _in_shares(
        self, axis: int, split: tuple[int, int], *operands: jax.Array, **params: Any
    ) -> jax.Array:
        """Cuts a first batch axis from the fan, for sharding to split. Each part gets an image."""

        def shares(a: jax.Array) -> jax.Array:
            return jnp.moveaxis(unfolded(a, axis, *split), axis, 0)

        *images, guide = operands
        if params["transposed"]:
            (x,) = images
            (sums,) = self(
                shares(x).astype(summed_dtype(x)), shares(guide), fan=Fan.SHARE, **params
            )
            return sums.sum(0).astype(x.dtype)
        repeated = (lax.broadcast(x, split[:1]) for x in images)
        (y,) = self(*repeated, shares(guide), fan=Fan.SHARE, **params)
        return lax.collapse(jnp.moveaxis(y, 0, axis), axis, axis + 2)


def summed_dtype(x: jax.Array) -> Any:
    return dtypes.sum_dtype(x.dtype) if dtypes.is_float(x.dtype) else x.dtype


def unfolded(x: jax.Array, axis: int, outer: int, inner: int) -> jax.Array:
    """Splits one axis into two."""
    return x.reshape(*x.shape[:axis], outer, inner, *x.shape[axis + 1 :])
