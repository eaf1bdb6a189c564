"""Cropping. Its transpose is the crop that starts as far the other way, with zeros for fill.

Under a mode several outputs copy one cell, so the transpose is a sum, with a kernel of its own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxops import dtypes
from jaxops.arguments import Implementation
from jaxops.engines.fanning import Fan, FanningPrimitive, summed_dtype
from jaxops.engines.indexed import follow
from jaxops.engines.select import stored_dtype
from jaxops.fill import Fill, Mode, channels_of
from jaxops.layout import Layout
from jaxops.plans.plan import Shape
from jaxops.primitive.factory import Call, Result
from jaxops.reference import crop as reference
from jaxops.reference.shapes import resized


class Cropping(FanningPrimitive):
    """Takes images with spatial `sizes[0]`, and their guides, to crops of `sizes[1]`.

    If `transposed`, it takes crops of `sizes[0]` to images of `sizes[1]`.
    """

    def result_shape(
        self, x: Any, guide: Any, *, layout: Layout, sizes: Any, transposed: bool, **params: Any
    ) -> Shape:
        batch = guide.shape[: self.batch_rank(guide, **params) if transposed else -self.guide_rank]
        return (*batch, *resized(x.shape[x.ndim - layout.image_rank :], layout, sizes[1]))

    def widened(self, g: jax.Array, guide: jax.Array, **params: Any) -> jax.Array:
        """A transpose, in the type of sums."""
        return self(g.astype(summed_dtype(g)), guide, **params)[0].astype(g.dtype)


class Crop(Cropping):
    """The guide is a start for each axis."""

    guide_rank = 1

    def results(self, x: Any, starts: Any, **params: Any) -> Sequence[Result]:
        return [(self.result_shape(x, starts, **params), x.dtype)]

    def call(
        self, backend: str, x: Any, starts: Any, *, layout: Layout, fill: Fill, **params: Any
    ) -> Call:
        attributes = {
            "inner_rank": layout.inner_rank,
            "transposed": int(params["transposed"]),
            "mode": int(fill.mode),
            "fill": int.from_bytes((fill.bits * 8)[:8], "little", signed=True),
        }
        varies = fill.values.size > 1
        return Call(attributes, [fill.table(channels_of(x.shape, layout))] if varies else [])

    def reference(
        self, x: Any, starts: Any, *, layout: Layout, sizes: Any, fill: Fill, **params: Any
    ) -> Sequence[jax.Array]:
        transposed, fanned = params["transposed"], bool(params["fan"])
        if fill.mode == Mode.CONSTANT:
            values = fill.placed(layout, layout.image_rank).astype(x.dtype)
            starts = -starts if transposed else starts
            return [reference.crop(x, starts, layout, sizes[1], values, fanned)]
        function = reference.uncrop if transposed else reference.folded_crop
        return [function(x, starts, layout, sizes[1], fill.mode, fanned)]

    def expansion(self, devices: int, *operands: Any, **params: Any) -> Callable[..., Any] | None:
        """The kernels sum only float32 and float64."""
        x = operands[0]
        sums = params["transposed"] and params["fill"].mode != Mode.CONSTANT
        if sums and x.dtype != summed_dtype(x):
            return functools.partial(self.widened, **params)
        if sums and not dtypes.is_float(x.dtype):
            return lambda *operands: self.reference(*operands, **params)[0]
        return super().expansion(devices, *operands, **params)

    def fanned(self, **params: Any) -> Callable[..., Any] | None:
        sizes = params.pop("sizes")

        def paste(g: jax.Array, starts: jax.Array) -> jax.Array:
            corners, starts, window = reference.windows(starts, *sizes[::-1])
            (tiles,) = self(g, starts, sizes=(sizes[0], window), fan=Fan.NONE, **params)
            wide = tiles.astype(summed_dtype(g))
            return reference.paste(wide, corners, params["layout"], sizes[1]).astype(g.dtype)

        return paste if params["transposed"] and params["fill"].mode == Mode.CONSTANT else None

    def jvp(self, operands: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        linear = {**params, "fill": params["fill"].zeroed}
        return self(*operands, **params), self(tangents[0], operands[1], **linear)

    def transpose(
        self, g: Any, x: Any, starts: Any, *, sizes: Any, transposed: bool, **params: Any
    ) -> Sequence[Any]:
        params["fill"] = params["fill"].zeroed
        return self(g, starts, sizes=sizes[::-1], transposed=not transposed, **params)


_CROP = Crop("crop")


def crop(
    x: jax.Array,
    starts: jax.Array,
    layout: Layout,
    size: Shape,
    fill: Fill,
    implementation: Implementation,
) -> jax.Array:
    """Crops each image from its own row of int32 `starts`. `fill` has the dtype of `x`."""
    params = {"layout": layout, "sizes": (layout.sizes(x.shape), size), "transposed": False}
    stored = fill.astype(stored_dtype(x.dtype))
    return follow(
        _CROP, x, starts, fill=stored, fan=Fan.NONE, implementation=implementation, **params
    )
