"""Max and average pooling, with sliding or adaptive windows."""

from __future__ import annotations

from typing import Any, Literal, overload

import jax

from jaxops import arguments, dtypes
from jaxops.arguments import Implementation, OutputSize, Padding, Sizes
from jaxops.engines.maximum import maximum
from jaxops.engines.weighted import mean
from jaxops.layout import LayoutName, parse_layout
from jaxops.plans import pooling
from jaxops.plans.plan import Plan
from jaxops.primitive.jitting import operator

Indexed = tuple[jax.Array, jax.Array]
Windows = Literal["torch", "paddle", "megengine", "equinox"]
Ties = Literal["first", "all"]


@overload
def max_pool(
    x: jax.typing.ArrayLike,
    window_shape: Sizes,
    strides: Sizes,
    padding: Padding = ...,
    *,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    ties: Ties = ...,
    return_indices: Literal[False] = ...,
    layout: LayoutName | None = ...,
    implementation: Implementation = ...,
) -> jax.Array: ...
@overload
def max_pool(
    x: jax.typing.ArrayLike,
    window_shape: Sizes,
    strides: Sizes,
    padding: Padding = ...,
    *,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    ties: Ties = ...,
    return_indices: Literal[True],
    layout: LayoutName | None = ...,
    implementation: Implementation = ...,
) -> Indexed: ...
@overload
def max_pool(
    x: jax.typing.ArrayLike,
    window_shape: Sizes,
    strides: Sizes,
    padding: Padding = ...,
    *,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    ties: Ties = ...,
    return_indices: bool,
    layout: LayoutName | None = ...,
    implementation: Implementation = ...,
) -> jax.Array | Indexed: ...
@operator("x")
def max_pool(
    x: jax.typing.ArrayLike,
    window_shape: Sizes,
    strides: Sizes,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    ties: Ties = "first",
    return_indices: bool = False,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array | Indexed:
    """Takes the maximum of each sliding window.

    Padding never wins, and NaN always does. A window with no real cell gives `-inf`, or an integer
    type's minimum.

    Args:
        x: `(..., *spatial, C)` unless `layout` says otherwise, in any real dtype.
        window_shape: the window's size on each of 1 to 3 spatial axes.
        strides: the distance between windows.
        padding: `"VALID"`, `"SAME"`, `"SAME_LOWER"`, an int, or an int or `(low, high)` per axis.
        dilation: the distance between the cells of a window.
        ceil_mode: adds a last, partial window, if it starts before the input ends.
        ties: gives the gradient to the `"first"` maximum in row-major order, or whole to `"all"`.
        return_indices: also returns each maximum's int32 index, flat within its spatial plane,
            or -1 for a window with no real cell.
        layout: such as `"NCHW"`, `"NDHWC"` or `"NHW"`.
        implementation: `"native"`, `"reference"`, or None for the fastest.

    Returns:
        `x` with `(n + low + high - dilation * (window - 1) - 1) // stride + 1` cells on each
        spatial axis, or a pair of that and the indices.

    Example:
        >>> x = jnp.array([1.0, 3.0, 2.0, 0.0, 5.0])
        >>> jaxops.max_pool(x, 2, 2, layout="W", ceil_mode=True)
        Array([3., 2., 5.], dtype=float32)
    """
    plan = _sliding(x, layout, window_shape, strides, padding, dilation, ceil_mode)
    return _maximum(x, plan, ties, return_indices, implementation)


@operator("x")
def avg_pool(
    x: jax.typing.ArrayLike,
    window_shape: Sizes,
    strides: Sizes,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Averages each sliding window.

    Floats are summed in at least float32. Integers are summed exactly, and their mean rounds half
    away from zero. Arguments and shapes are those of `max_pool`, except:

    Args:
        x: floats, complex numbers, or integers of at most 16 bits.
        count_include_pad: whether padding counts in the divisor. What `ceil_mode` adds past the
            padding never does.

    Example:
        >>> x = jnp.array([1.0, 2.0, 3.0, 4.0, 5.0])
        >>> jaxops.avg_pool(x, 2, 2, layout="W", ceil_mode=True)
        Array([1.5, 3.5, 5. ], dtype=float32)
    """
    counted = arguments.flag("count_include_pad", count_include_pad)
    plan = _sliding(x, layout, window_shape, strides, padding, dilation, ceil_mode, counted)
    return _mean(x, plan, implementation)


@overload
def adaptive_max_pool(
    x: jax.typing.ArrayLike,
    output_size: OutputSize,
    *,
    convention: Windows = ...,
    ties: Ties = ...,
    return_indices: Literal[False] = ...,
    layout: LayoutName | None = ...,
    implementation: Implementation = ...,
) -> jax.Array: ...
@overload
def adaptive_max_pool(
    x: jax.typing.ArrayLike,
    output_size: OutputSize,
    *,
    convention: Windows = ...,
    ties: Ties = ...,
    return_indices: Literal[True],
    layout: LayoutName | None = ...,
    implementation: Implementation = ...,
) -> Indexed: ...
@overload
def adaptive_max_pool(
    x: jax.typing.ArrayLike,
    output_size: OutputSize,
    *,
    convention: Windows = ...,
    ties: Ties = ...,
    return_indices: bool,
    layout: LayoutName | None = ...,
    implementation: Implementation = ...,
) -> jax.Array | Indexed: ...
@operator("x")
def adaptive_max_pool(
    x: jax.typing.ArrayLike,
    output_size: OutputSize,
    *,
    convention: Windows = "torch",
    ties: Ties = "first",
    return_indices: bool = False,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array | Indexed:
    """Takes the maximum of windows that are chosen to give `output_size`.

    The other arguments are those of `max_pool`.

    Args:
        x: `(..., *spatial, C)` unless `layout` says otherwise, in any real dtype.
        output_size: the result's spatial sizes. None keeps an axis as it is.
        convention: for `n` inputs and `m` outputs, `"torch"` (or `"paddle"`) gives output `o` the
            window `[floor(o*n/m), ceil((o+1)*n/m))`. `"megengine"` slides one window with stride
            `n // m`. `"equinox"` splits the axis as `numpy.array_split` does. These two need
            `m <= n`.

    Returns:
        `(..., *output_size, C)`, or a pair of that and the indices.

    Example:
        >>> jaxops.adaptive_max_pool(jnp.ones((8, 13, 10, 3)), (7, None)).shape
        (8, 7, 10, 3)
    """
    plan = _adaptive(x, layout, output_size, convention)
    return _maximum(x, plan, ties, return_indices, implementation)


@operator("x")
def adaptive_avg_pool(
    x: jax.typing.ArrayLike,
    output_size: OutputSize,
    *,
    convention: Windows = "torch",
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Averages windows that are chosen to give `output_size`.

    It has the windows and the shapes of `adaptive_max_pool`, and the arithmetic of `avg_pool`.

    Example:
        >>> jaxops.adaptive_avg_pool(jnp.array([1.0, 2.0, 3.0, 4.0, 5.0]), 3, layout="W")
        Array([1.5, 3. , 4.5], dtype=float32)
    """
    return _mean(x, _adaptive(x, layout, output_size, convention), implementation)


def _sliding(
    x: Any,
    layout: Any,
    window: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    count_padding: bool = False,
) -> Plan:
    found = parse_layout(layout, x.shape, "window_shape", window)
    axes = arguments.parse_sliding(
        found.sizes(x.shape), window, strides, padding, dilation, ceil_mode
    )
    return found.plan(pooling.sliding(s, count_padding=count_padding) for s in axes)


def _adaptive(x: Any, layout: Any, output_size: Any, convention: Any) -> Plan:
    found = parse_layout(layout, x.shape, "output_size", output_size)
    windows = pooling.ADAPTIVE[arguments.choice("convention", convention, pooling.ADAPTIVE)]
    sizes = found.sizes(x.shape)
    return found.plan(map(windows, sizes, arguments.new_sizes("output_size", output_size, sizes)))


def _maximum(x: Any, plan: Plan, ties: Any, return_indices: Any, implementation: Any) -> Any:
    arguments.check_real("x", x)
    y, *indices = maximum(
        x,
        plan,
        arguments.parse_implementation(implementation),
        ties=arguments.choice("ties", ties, ("first", "all")),
        indices=arguments.flag("return_indices", return_indices),
    )
    return (y, *indices) if indices else y


def _mean(x: Any, plan: Plan, implementation: Any) -> jax.Array:
    arguments.check_numeric("x", x)
    arguments.check_summable("x", x.dtype)
    chosen = arguments.parse_implementation(implementation)
    return dtypes.by_parts(lambda part: mean(part, plan, chosen), x)
