"""Resized crops: the weighted and the selecting engine, with a plan for each crop made as it runs.

The derivative is the same call on the transposed plans.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.arguments import Implementation
from jaxops.engines.crop import Cropping
from jaxops.engines.fanning import Fan, summed_dtype
from jaxops.engines.select import stored_dtype
from jaxops.fill import Fill, channels_of
from jaxops.layout import Layout
from jaxops.plans.plan import Shape
from jaxops.plans.rule import FixedPoint, Rule
from jaxops.primitive.derivatives import differentiable
from jaxops.primitive.factory import Call, Result, unify
from jaxops.reference import resized_crop as reference

_OPTIONS = ("weighing", "origin", "fixed", "stretches", "clamps", "ceiling", "reorders")

# What a GPU may use besides the weights. The launch lays it out, and checks that it fits.
_BYTES_PER_WINDOW, _BYTES_PER_CROP = 24, 128


class ResizedCrop(Cropping):
    """The guide has rows of starts, extents, scaled sizes and offsets.

    `fills` are those of the input and of the result, each in its dtype.
    """

    guide_rank = 2

    def results(self, x: Any, guide: Any, *, fills: Any, **params: Any) -> Sequence[Result]:
        return [(self.result_shape(x, guide, **params), fills[1].dtype)]

    def call(
        self, backend: str, x: Any, guide: Any, *, layout: Layout, rule: Rule, **params: Any
    ) -> Call:
        cells, size = params["sizes"][:: -1 if params["transposed"] else 1]
        weights = list(map(rule.most_weights, cells, size))
        attributes = {
            **{name: int(getattr(rule, name)) for name in _OPTIONS},
            "radius": rule.radius,
            "parameter": float(rule.parameter),
            "most_weights": np.array(weights, np.int64),
            "inner_rank": layout.inner_rank,
            "transposed": int(params["transposed"]),
        }
        tables = [fill.table(channels_of(x.shape, layout)) for fill in params["fills"]]
        crops = guide.shape[-3] if params["fan"] else 1
        each = sum(weights) * dtypes.sum_dtype(x.dtype).itemsize + _BYTES_PER_WINDOW * sum(size)
        return Call(
            attributes, tables, crops * (each + _BYTES_PER_CROP) if backend == "cuda" else 0
        )

    def reference(
        self, x: Any, guide: Any, *, layout: Layout, rule: Rule, **params: Any
    ) -> Sequence[jax.Array]:
        size, fanned = params["sizes"][1], bool(params["fan"])
        if params["transposed"]:
            return [reference.spread(x, guide, layout, size, rule, fanned)]
        return [reference.resized_crop(x, guide, layout, size, rule, params["fills"], fanned)]

    def fanned(self, **params: Any) -> None:
        return None

    def expansion(self, devices: int, *operands: Any, **params: Any) -> Callable[..., Any] | None:
        """The kernels add a fan's crops in their own type, and sum no float of 8 bits."""
        x = operands[0]
        narrow = x.dtype != summed_dtype(x) and (params["fan"] or x.dtype not in dtypes.FLOATS)
        if not (params["transposed"] and narrow):
            return super().expansion(devices, *operands, **params)
        params["fills"] = tuple(fill.astype(summed_dtype(x)) for fill in params["fills"])
        return functools.partial(self.widened, **params)

    def jvp(self, operands: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        return self(*operands, **params), self(tangents[0], operands[1], **_linear(params))

    def transpose(
        self, g: Any, x: Any, guide: Any, *, sizes: Any, transposed: bool, **params: Any
    ) -> Sequence[Any]:
        return self(g, guide, sizes=sizes[::-1], transposed=not transposed, **_linear(params))


def _linear(params: dict[str, Any]) -> dict[str, Any]:
    return {**params, "fills": tuple(fill.zeroed for fill in params["fills"])}


_RESIZED_CROP = ResizedCrop("resized_crop")


def resized_crop(
    x: jax.Array,
    guide: jax.Array,
    layout: Layout,
    size: Shape,
    rule: Rule,
    fills: tuple[Fill, Fill],
    implementation: Implementation,
) -> jax.Array:
    """Resizes each image's box into the dtype of the second fill. The first has that of `x`."""
    source, dtype = x.dtype, fills[1].dtype
    if rule.picks:  # a gradient is never summed in the narrower of the two types
        floats = dtypes.is_float(source) and dtypes.is_float(dtype)
        result = stored_dtype(dtype if floats and dtype.itemsize > source.itemsize else source)
        x = x.astype(result)
    elif rule.fixed != FixedPoint.NO or (not rule.ceiling and dtypes.is_summed_into(source, dtype)):
        result = dtype
    else:
        result = dtypes.sum_dtype(source, dtype)
        x = x.astype(result)
    (y,) = differentiable(
        _RESIZED_CROP,
        *unify(x, guide),
        layout=layout,
        sizes=(layout.sizes(x.shape), size),
        rule=rule,
        fills=(fills[0].astype(x.dtype), fills[1].astype(result)),
        transposed=False,
        fan=Fan.NONE,
        implementation=implementation,
    )
    return dtypes.rounded(y, dtype)
