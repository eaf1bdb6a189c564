"""The partial inverse of max pooling."""

from __future__ import annotations

import math
from typing import Any

import jax

from jaxops import arguments
from jaxops.arguments import Implementation, Sizes
from jaxops.engines.indexed import saturated
from jaxops.engines.unpool import unpool
from jaxops.layout import LayoutName, parse_result_layout
from jaxops.narrowing import narrow_indices
from jaxops.plans.axis import MAX_LENGTH
from jaxops.primitive.jitting import operator


@operator("y", "indices", narrow={"indices": narrow_indices})
def max_unpool(
    y: jax.typing.ArrayLike,
    indices: jax.typing.ArrayLike,
    output_size: Sizes,
    *,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Puts each value back where `max_pool` found it, and zero everywhere else.

    An index out of range is ignored. Of the values with one index the last wins, in row-major
    order, and only it gets the gradient.

    Args:
        y: `(..., *spatial, C)` unless `layout` says otherwise, in any real dtype.
        indices: integers shaped like `y`, flat within one spatial plane of the result.
        output_size: the result's size on each of 1 to 3 spatial axes, and not the window's. A bare
            int needs a 1-D layout.
        layout: such as `"NCHW"`, `"NDHWC"` or `"NHW"`.
        implementation: `"native"`, `"reference"`, or None for the fastest.

    Returns:
        `(..., *output_size, C)`.

    Example:
        >>> x = jnp.array([1.0, 3.0, 2.0, 0.0, 5.0])
        >>> y, indices = jaxops.max_pool(x, 2, 2, layout="W", return_indices=True)
        >>> jaxops.max_unpool(y, indices, 5, layout="W")
        Array([0., 3., 2., 0., 0.], dtype=float32)
    """
    return _max_unpool(y, indices, output_size, layout, implementation)


def _max_unpool(
    y: Any, indices: Any, output_size: Any, layout: Any, implementation: Any
) -> jax.Array:
    arguments.check_real("y", y)
    found = parse_result_layout(layout, y.shape, "output_size", output_size, array="y")
    size = arguments.integers("output_size", output_size, found.rank)
    if indices.shape != y.shape:
        raise ValueError(f"indices must have the shape of y, {y.shape}, got {indices.shape}")
    for name, plane in (("output_size", size), ("y", found.sizes(y.shape))):
        if math.prod(plane) > MAX_LENGTH:
            raise ValueError(f"{name} must have at most {MAX_LENGTH} cells a plane, got {plane}")
    chosen = arguments.parse_implementation(implementation)
    return unpool(y, saturated("indices", indices), found, size, chosen)
