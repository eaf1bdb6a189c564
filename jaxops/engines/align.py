"""Sampled boxes: RoIAlign, and its transpose."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.arguments import Implementation
from jaxops.engines.fanning import Fan, FanningPrimitive, unfolded
from jaxops.plans.sampling import Sampling
from jaxops.primitive.derivatives import constant, differentiable
from jaxops.primitive.factory import Call, Result, is_linear, unify
from jaxops.reference import align as reference
from jaxops.reference.shapes import resized

# What a GPU may use for each bin along a side of a box, and for the side itself. The launch lays it
# out, and checks that it fits.
_NUMBERS_PER_BIN = 4


class Align(FanningPrimitive):
    """Takes maps and boxes to bins, or if `transposed`, bins and boxes to one map.

    A box may have two more columns, which name its image in the stack and its map. `stack` is the
    length of that axis, as a tuple that is empty if the maps have none.
    """

    guide_rank = 2
    differentiable = range(sys.maxsize)  # any number of maps; `align` refuses the boxes

    def results(
        self, x: Any, *others: Any, sampling: Sampling, transposed: bool, **params: Any
    ) -> Sequence[Result]:
        boxes, layout = others[-1], sampling.layout
        image = x.shape[x.ndim - layout.image_rank :]
        if transposed:
            batch = (*boxes.shape[: self.batch_rank(boxes, **params)], *params["stack"])
            return [((*batch, *resized(image, layout, sampling.cells[0])), x.dtype)]
        dtype = reference.pooled_dtype(x.dtype)
        return [((*boxes.shape[:-1], *resized(image, layout, sampling.bins)), dtype)]

    def fanned(self, **params: Any) -> Callable[..., Any]:
        def as_one_list(*operands: jax.Array) -> jax.Array:
            *arrays, boxes = operands
            axis = boxes.ndim - 3
            if params["transposed"]:
                arrays = [jax.lax.collapse(arrays[0], axis, axis + 2)]
            (y,) = self(*arrays, jax.lax.collapse(boxes, axis, axis + 2), fan=Fan.NONE, **params)
            return y if params["transposed"] else unfolded(y, axis, *boxes.shape[-3:-1])

        return as_one_list

    def call(self, backend: str, *operands: Any, sampling: Sampling, **params: Any) -> Call:
        attributes = {
            "inner_rank": sampling.layout.inner_rank,
            "aligned": int(sampling.aligned),
            **{f"scale{level}": scale for level, scale in enumerate(sampling.scales)},
            "ratio": sampling.ratio,
            "stacked": len(params["stack"]),
            "transposed": int(params["transposed"]),
        }
        boxes = operands[-1]
        each = _NUMBERS_PER_BIN * sum(bins + 1 for bins in sampling.bins) * boxes.dtype.itemsize
        return Call(attributes, scratch=boxes.shape[-2] * each if backend == "cuda" else 0)

    def reference(self, *operands: Any, sampling: Sampling, **params: Any) -> Sequence[jax.Array]:
        ((shape, _),) = self.results(*operands, sampling=sampling, **params)
        *arrays, boxes = operands
        batch, stack, layout = boxes.shape[:-2], math.prod(params["stack"]), sampling.layout
        boxes = boxes.reshape(math.prod(batch), *boxes.shape[-2:])

        def viewed(x: jax.Array, length: int) -> jax.Array:
            end = x.ndim - layout.inner_rank
            planes = math.prod(x.shape[x.ndim - layout.image_rank : end - 2])
            sizes = (planes, *layout.sizes(x.shape), math.prod(x.shape[end:]))
            return x.reshape(boxes.shape[0], length, *sizes)

        if params["transposed"]:
            y = reference.spread(viewed(arrays[0], boxes.shape[1]), boxes, stack, sampling)
        else:
            y, *others = (
                reference.pool(viewed(x, stack), _on_level(boxes, i), sampling.level(i))
                for i, x in enumerate(arrays)
            )
            y = sum(others, y)
        return [y.reshape(shape)]

    def jvp(self, operands: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        *arrays, boxes = operands
        pairs = zip(arrays, tangents, strict=False)
        tangents = [jnp.zeros_like(x) if tangent is None else tangent for x, tangent in pairs]
        return self(*operands, **params), self(*tangents, boxes, **params)

    def transpose(
        self, g: Any, *operands: Any, sampling: Sampling, transposed: bool, **params: Any
    ) -> Sequence[Any]:
        """Each map's cotangent is a call of its own."""
        *arrays, boxes = operands
        params["transposed"] = not transposed
        return [
            self(g, _on_level(boxes, i), sampling=sampling.level(i), **params)[0]
            if is_linear(x)
            else None
            for i, x in enumerate(arrays)
        ]

    def linearize(self, *operands: Any, **params: Any) -> tuple[list[Any], Sequence[Any]]:
        return self(*operands, **params), operands[-1:]

    def pullback(self, g: Any, saved: Any, *avals: Any, **params: Any) -> Sequence[Any]:
        return self.transpose(g, *avals[:-1], *saved, **params)


def _on_level(boxes: jax.Array, level: int) -> jax.Array:
    """The boxes for a call on one map alone, in which the others' levels are out of range."""
    return jnp.concatenate([boxes[..., :5], boxes[..., 5:] - level], -1) if level else boxes


_ALIGN = Align("align")


def align(
    maps: Sequence[jax.Array],
    boxes: jax.Array,
    places: Sequence[jax.Array],
    stacked: bool,
    sampling: Sampling,
    implementation: Implementation,
) -> jax.Array:
    """Pools `boxes`, in a float that holds both the maps and them, or for integer maps in float32.

    `places` is nothing, or each box's image and level. If `stacked`, the maps' one batch axis is
    the stack of images among which the boxes choose.
    """
    source = maps[0].dtype
    floats = dtypes.is_float(source)
    wide = dtypes.sum_dtype(source, boxes.dtype) if floats else np.dtype(np.float32)
    refusal = "roi_align: boxes have no derivative; pass jax.lax.stop_gradient(boxes)"
    boxes = constant(boxes.astype(wide), refusal)
    if places:
        boxes = jnp.concatenate([boxes, jnp.stack(places, -1).astype(wide)], -1)
    taken = source in dtypes.FLOATS | dtypes.BYTES or source == np.bool_
    if not (taken and dtypes.sum_dtype(source) == wide):
        maps = [x.astype(wide) for x in maps]
    (y,) = differentiable(
        _ALIGN,
        *unify(*maps, boxes),
        sampling=sampling,
        stack=maps[0].shape[:1] if stacked else (),
        transposed=False,
        fan=Fan.NONE,
        implementation=implementation,
    )
    return y.astype(reference.pooled_dtype(source))
