"""Interpolation at points, which a *guide* gives: a grid of them, or a matrix that makes them.

The derivative of an interpolation in a coordinate is another one, with other weights. So two
primitives, each with its transpose, give derivatives of any order. Their arrays keep the caller's
shapes, because XLA copies a result that is reshaped around an axis of length 1.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import dtypes
from jaxops.arguments import Implementation
from jaxops.engines.fanning import Fan, FanningPrimitive, unfolded
from jaxops.plans.interpolation import Lookup
from jaxops.plans.plan import Shape
from jaxops.primitive.derivatives import differentiable
from jaxops.primitive.factory import Call, Result, is_linear, unify
from jaxops.reference.sampling import interpolate as reference
from jaxops.reference.sampling import matrices
from jaxops.reference.shapes import mapped

_SCRATCH_PER_ELEMENT = 20  # see cuda/sampling/backward_input.cu


class Guided(FanningPrimitive):
    """What both primitives share. Their last operand is the guide."""

    def batch_rank(self, *operands: Any, fan: Fan, **params: Any) -> int:
        return len(_lists(operands[-1], params["lookup"])) - bool(fan)

    def fanned(self, **params: Any) -> None:
        return None

    def check_known(self, guide: Any) -> None:
        if is_linear(guide):
            raise TypeError(f"{self.name} is not linear in its coordinates")

    def described(self, lookup: Lookup, **attributes: int) -> dict[str, Any]:
        return {
            "taps": lookup.taps,
            "units": int(lookup.units),
            "mode": int(lookup.fill.mode),
            "folds_point": int(lookup.folds_point),
            "filled": int(any(lookup.fill.bits)),
            "orders": np.array(lookup.orders, np.int64),
            "matrix": int(lookup.matrix),
            "plane_rank": lookup.plane_rank,
            "point_rank": len(lookup.points),
            "inner_rank": lookup.layout.inner_rank,
            **attributes,
        }


def _lists(guide: Any, lookup: Lookup) -> Shape:
    """The batch axes, and the fan if there is one."""
    return guide.shape[: guide.ndim - (2 if lookup.matrix else len(lookup.points) + 1)]


def _channels(a: Any, rank: int, lookup: Lookup) -> tuple[Shape, Shape]:
    """The channel axes before and after the `rank` axes of an array's cells or points."""
    end = a.ndim - lookup.layout.inner_rank
    return a.shape[end - rank - lookup.plane_rank : end - rank], a.shape[end:]


def _values_shape(x: Any, guide: Any, lookup: Lookup) -> Shape:
    planes, inner = _channels(x, lookup.rank, lookup)
    return (*_lists(guide, lookup), *planes, *lookup.points, *inner)


def _slopes_shape(guide: Any, lookup: Lookup) -> Shape:
    if not lookup.matrix:
        return guide.shape
    return (*guide.shape[:-2], matrices.parts_of(lookup), *guide.shape[-2:])


def _flat(a: jax.Array, sizes: Shape, lookup: Lookup) -> jax.Array:
    """An image or its values as the reference takes them: `(..., planes, pixels, inner)`."""
    planes, inner = _channels(a, len(sizes), lookup)
    lead = a.shape[: a.ndim - len(planes + sizes + inner)]
    return a.reshape(*lead, *map(math.prod, (planes, sizes, inner)))


def _listed(guide: jax.Array, lookup: Lookup) -> jax.Array:
    """A guide as the reference takes it, with one axis for a grid's points."""
    shape = (*_lists(guide, lookup), math.prod(lookup.points), lookup.rank)
    return guide if lookup.matrix else guide.reshape(shape)


def _each_list(
    function: Callable[..., jax.Array], lookup: Lookup, fan: Fan, x: Any, guide: Any, *values: Any
) -> jax.Array:
    """Applies a function of the reference to each image and each of its lists of points."""
    function = functools.partial(function, lookup=lookup)
    others = [_listed(guide, lookup), *(_flat(a, lookup.points, lookup) for a in values)]
    if fan:
        function = jax.vmap(function, (None, *[0] * len(others)))
    batch_rank = x.ndim - lookup.layout.image_rank
    return mapped(function, batch_rank)(_flat(x, lookup.cells, lookup), *others)


def _total(terms: Sequence[jax.Array]) -> jax.Array | None:
    return sum(terms[1:], terms[0]) if terms else None


class Interpolate(Guided):
    """Takes images and guides to values, or if `transposed`, values and guides to images.

    `dtype` is the result's, or None for that of the first operand, as it always is if `transposed`.
    """

    differentiable = (0, 1)

    def results(
        self, x: Any, guide: Any, *, lookup: Lookup, transposed: bool, dtype: Any, fan: Fan
    ) -> Sequence[Result]:
        if not transposed:
            return [(_values_shape(x, guide, lookup), x.dtype if dtype is None else dtype)]
        batch = guide.shape[: self.batch_rank(x, guide, lookup=lookup, fan=fan)]
        planes, inner = _channels(x, len(lookup.points), lookup)
        return [((*batch, *planes, *lookup.cells, *inner), x.dtype)]

    def call(
        self, backend: str, x: Any, guide: Any, *, lookup: Lookup, transposed: bool, **_: Any
    ) -> Call:
        attributes = self.described(lookup, transposed=int(transposed))
        if not transposed:
            return Call(attributes, [lookup.fill.values])
        elements = math.prod(sum(_channels(x, len(lookup.points), lookup), lookup.cells))
        return Call(attributes, scratch=_SCRATCH_PER_ELEMENT * elements if backend == "cuda" else 0)

    def reference(self, x: Any, guide: Any, **params: Any) -> Sequence[jax.Array]:
        ((shape, dtype),) = self.results(x, guide, **params)
        lookup, fan = params["lookup"], params["fan"]
        if not params["transposed"]:
            y = _each_list(reference.sample, lookup, fan, x, guide)
            return [dtypes.rounded(y, np.dtype(dtype)).reshape(shape)]
        axis = self.batch_rank(x, guide, **params)
        arrays = [_flat(x, lookup.points, lookup), _listed(guide, lookup)]
        arrays = [a if fan else jnp.expand_dims(a, axis) for a in arrays]
        return [
            mapped(functools.partial(reference.spread, lookup=lookup), axis)(*arrays).reshape(shape)
        ]

    def jvp(self, operands: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        (x, guide), (dx, dguide), lookup = operands, tangents, params.pop("lookup")
        (y,) = self(x, guide, lookup=lookup, **params)
        if not dtypes.is_float(y.dtype):
            return [y], [None]
        terms = []
        if dx is not None and dtypes.is_float(x.dtype):
            terms += self(dx, guide, lookup=lookup.unfilled, **params)
        if dguide is not None and lookup.taps > 1:
            if lookup.matrix:
                dguide = jnp.expand_dims(dguide, -3)
                dguide = jnp.broadcast_to(dguide, _slopes_shape(guide, lookup))
            if params["transposed"]:
                terms += _moved_spread(x, guide, dguide, lookup, x.dtype, params)
            else:
                params |= {"transposed": True, "dtype": y.dtype}
                terms += _SLOPES(x, dguide, guide, lookup=lookup, **params)
        return [y], [_total(terms)]

    def transpose(
        self, g: Any, x: Any, guide: Any, *, lookup: Lookup, dtype: Any, **params: Any
    ) -> Sequence[Any]:
        self.check_known(guide)
        g = g.astype(dtypes.sum_dtype(g.dtype)) if dtype is not None else g
        (found,) = super().transpose(g, x, guide, lookup=lookup.unfilled, dtype=None, **params)
        return [found.astype(x.dtype)]

    def linearize(self, x: Any, /, *others: Any, **params: Any) -> tuple[list[Any], Sequence[Any]]:
        return self(x, *others, **params), (x, *others)

    def pullback(self, g: Any, saved: Any, /, *avals: Any, **params: Any) -> Sequence[Any]:
        x, guide = saved
        (dx,) = self.transpose(g, avals[0], guide, **params)
        if params["lookup"].taps == 1:
            return [dx]
        (slopes,) = _SLOPES(x, g, guide, **{**params, "dtype": g.dtype})
        return [dx, slopes.sum(-3) if params["lookup"].matrix else slopes]


def _channel_axes(lookup: Lookup) -> tuple[int, ...]:
    """Those of the values, counted from the end."""
    inner = lookup.layout.inner_rank
    return (-len(lookup.points) - inner - 1,) * lookup.plane_rank + (-1,) * inner


def _moves(dguide: jax.Array, guide: jax.Array, lookup: Lookup) -> list[jax.Array]:
    """The tangent of each coordinate, shaped to multiply values."""
    moves = matrices.push(dguide, guide, lookup) if lookup.matrix else jnp.unstack(dguide, axis=-1)
    shape = (*_lists(guide, lookup), *lookup.points)
    return [jnp.expand_dims(move.reshape(shape), _channel_axes(lookup)) for move in moves]


def _moved_spread(
    g: Any, guide: Any, dguide: Any, lookup: Lookup, dtype: Any, params: dict[str, Any]
) -> list[jax.Array]:
    """The tangent in the guide of the gradient in the image, or nothing if that is zero."""
    wide = g.astype(dtypes.sum_dtype(g.dtype))
    terms = []
    for axis, move in enumerate(_moves(dguide, guide, lookup)):
        if slope := lookup.unfilled.slope(axis):
            spread: dict[str, Any] = params | {"lookup": slope, "transposed": True, "dtype": None}
            terms += _INTERPOLATE(wide * move.astype(wide.dtype), guide, **spread)
    return [functools.reduce(jnp.add, terms).astype(dtype)] if terms else []


class Slopes(Guided):
    """Takes images, the cotangent of values of `dtype`, and guides to the gradient in the guides.

    That of a matrix is in parts. If `transposed`, it takes such a tangent to that of the values.
    """

    differentiable = (0, 1, 2)

    def results(
        self, x: Any, g: Any, guide: Any, *, lookup: Lookup, **params: Any
    ) -> Sequence[Result]:
        if params["transposed"]:
            return [(_values_shape(x, guide, lookup), params["dtype"])]
        return [(_slopes_shape(guide, lookup), guide.dtype)]

    def call(self, backend: str, *operands: Any, lookup: Lookup, **_: Any) -> Call:
        return Call(self.described(lookup), [lookup.fill.values])

    def reference(
        self, x: Any, g: Any, guide: Any, *, lookup: Lookup, fan: Fan, **_: Any
    ) -> Sequence[jax.Array]:
        slopes = _each_list(reference.slopes, lookup, fan, x, guide, g)
        return [slopes.reshape(_slopes_shape(guide, lookup))]

    def expansion(
        self, devices: int, *operands: Any, fan: Fan, **params: Any
    ) -> Callable[..., Any] | None:
        if params["transposed"]:
            return functools.partial(_by_axes, fan=fan, **params)
        return super().expansion(devices, *operands, fan=fan, **params)

    def without_repeats(self, operands: Any, dims: Any, **params: Any) -> tuple[Any, int] | None:
        """The second operand has a fan too."""
        if dims[0] is not None:
            return None
        x, *others = operands
        axis = x.ndim - params["lookup"].layout.image_rank
        length = next(
            a.shape[dim] for a, dim in zip(operands, dims, strict=True) if dim is not None
        )
        others = [
            jnp.moveaxis(lax.broadcast(a, [length]) if dim is None else a, dim or 0, axis)
            for a, dim in zip(others, dims[1:], strict=True)
        ]
        if not params["fan"]:
            return self(x, *others, **{**params, "fan": Fan.WHOLE})[0], axis
        (y,) = self(x, *(lax.collapse(a, axis, axis + 2) for a in others), **params)
        return unfolded(y, axis, *others[0].shape[axis : axis + 2]), axis

    def _in_shares(
        self, axis: int, split: tuple[int, int], *operands: jax.Array, **params: Any
    ) -> jax.Array:
        shares = (jnp.moveaxis(unfolded(a, axis, *split), axis, 0) for a in operands[1:])
        (y,) = self(lax.broadcast(operands[0], split[:1]), *shares, fan=Fan.SHARE, **params)
        return lax.collapse(jnp.moveaxis(y, 0, axis), axis, axis + 2)

    def jvp(self, operands: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        (x, g, guide), (dx, dg, dguide) = operands, tangents
        terms = [] if dg is None else self(x, dg, guide, **params)
        if dx is not None and dtypes.is_float(x.dtype):
            terms += self(dx, g, guide, **{**params, "lookup": params["lookup"].unfilled})
        if dguide is not None:
            terms.append(jax.jvp(functools.partial(_by_axes, x, g, **params), [guide], [dguide])[1])
        return self(*operands, **params), [_total(terms)]

    def transpose(
        self, cotangent: Any, x: Any, g: Any, guide: Any, *, transposed: bool, **params: Any
    ) -> Sequence[Any]:
        self.check_known(guide)
        if is_linear(g):
            return [None, *self(x, cotangent, guide, transposed=not transposed, **params)]
        values, dguide = (cotangent, g) if transposed else (g, cotangent)
        return _moved_spread(values, guide, dguide, params["lookup"], x.dtype, params)


def _by_axes(x: Any, g: Any, guide: Any, *, lookup: Lookup, **params: Any) -> jax.Array:
    """What `Slopes` gives, from an interpolation for each axis, which JAX can differentiate."""
    wide = dtypes.sum_dtype(x.dtype)
    zeros = jnp.zeros_like(x, wide, _values_shape(x, guide, lookup))
    forward: dict[str, Any] = params | {
        "transposed": False,
        "dtype": None if wide == x.dtype else wide,
    }
    slopes = [
        _INTERPOLATE(x, guide, lookup=slope, **forward)[0] if slope else zeros
        for slope in map(lookup.slope, range(lookup.rank))
    ]
    if params["transposed"]:
        moves = _moves(g, guide, lookup)
        terms = (s * move.astype(wide) for s, move in zip(slopes, moves, strict=True))
        return functools.reduce(jnp.add, terms).astype(params["dtype"])
    found = [(s * g.astype(wide)).sum(_channel_axes(lookup)).astype(guide.dtype) for s in slopes]
    if not lookup.matrix:
        return jnp.stack(found, -1)
    return matrices.pull([lax.collapse(a, -lookup.rank) for a in found], guide, lookup)


_INTERPOLATE, _SLOPES = Interpolate("interpolate"), Slopes("slopes")


def interpolate(
    x: jax.Array, guide: jax.Array, lookup: Lookup, dtype: np.dtype, implementation: Implementation
) -> jax.Array:
    """The values of `x` at the points of `guide`. The kernels must take all three types."""
    params: dict[str, Any] = {"lookup": lookup, "transposed": False, "fan": Fan.NONE}
    params |= {"dtype": None if dtype == x.dtype else dtype, "implementation": implementation}
    if not dtypes.is_float(dtype):
        return _INTERPOLATE(*unify(x, guide), **params)[0]
    return differentiable(_INTERPOLATE, *unify(x, guide), **params)[0]
