"""Convolution, at the pixels that a mask picks or at all of them."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from jaxops import arguments, dtypes
from jaxops.arguments import Implementation, Padding, Sizes
from jaxops.engines.convolution import Extras, convolve
from jaxops.layout import LayoutName, parse_layout
from jaxops.narrowing import narrow_mask
from jaxops.plans.convolution import Convolution
from jaxops.plans.plan import Shape
from jaxops.primitive.jitting import operator


@operator("x", "kernel", "mask", "bias", "base", narrow={"mask": narrow_mask})
def mask_conv(
    x: jax.typing.ArrayLike,
    kernel: jax.typing.ArrayLike,
    mask: jax.typing.ArrayLike | None = None,
    strides: Sizes = 1,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    groups: int = 1,
    bias: jax.typing.ArrayLike | None = None,
    base: jax.typing.ArrayLike | None = None,
    precision: jax.lax.PrecisionLike = None,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Computes `where(mask != 0, conv(x, kernel) + bias, base)`, and skips inactive pixels.

    The convolution is a cross-correlation along 1 to 3 axes, as in `lax` and PyTorch. It is
    differentiable in `x`, `kernel`, `bias` and `base`, and its gradients skip them too, unless
    the mask is so dense that computing every pixel is faster. An output depends only on its own
    window, and what no active output reads, NaN included, reaches neither the result nor a
    gradient.

    Args:
        x: floats, `(..., H, W, C)`, or `(..., C, H, W)` under `layout="NCHW"`.
        kernel: `(KH, KW, C // groups, OC)`, or `(OC, C // groups, KH, KW)` under `"NCHW"`. With one
            axis fewer or more, the convolution is 1-D or 3-D. If its dtype is not that of `x`,
            both are widened first.
        mask: on the output, `(..., OH, OW)`, in any real dtype. Its batch axes broadcast to those
            of `x`. It is traced, so a new mask never recompiles. None is a plain convolution.
        strides, padding, dilation, implementation: as in `max_pool`.
        groups: splits the channels into this many independent convolutions. `C` is depthwise.
        bias: `(OC,)`.
        base: the result at the inactive pixels, and shaped like it. Donate it to `jax.jit` to
            update it in place. The default is zero.
        precision: as in `lax`. `"highest"` sums the products directly. Otherwise a CPU may use
            Winograd's transform, and a GPU multiplies float32 as TF32.
        layout: channels last by default, or first as in `"NCW"`, `"NCHW"` and `"NCDHW"`.

    Returns:
        `(..., OH, OW, OC)`, or `(..., OC, OH, OW)` under `"NCHW"`, in the dtype of `x`.

    Example:
        >>> x, kernel = jnp.ones((3, 3, 1)), jnp.ones((3, 3, 1, 1))
        >>> jaxops.mask_conv(x, kernel, jnp.eye(3), padding="SAME")[..., 0]
        Array([[4., 0., 0.],
               [0., 9., 0.],
               [0., 0., 4.]], dtype=float32)
    """
    x, kernel = jnp.asarray(x), jnp.asarray(kernel)
    plan = _plan(x.shape, kernel.shape, strides, padding, dilation, groups, precision, layout)
    batch = plan.batch(x.shape)
    marks = None if mask is None else _marks(jnp.asarray(mask), batch, plan)
    dtype = dtypes.standard(_floats("x", x).dtype)
    if _floats("kernel", kernel).dtype != dtype:
        dtype = dtypes.sum_dtype(dtype, kernel.dtype)
    if bias is not None:
        bias = _floats("bias", bias, (plan.out_channels,))
        bias = bias if bias.dtype == dtype else bias.astype(dtypes.sum_dtype(dtype))
    if base is not None:
        base = _floats("base", base, (*batch, *plan.out_shape)).astype(dtype)
    if plan.channels_first:
        kernel = kernel.transpose(*range(2, kernel.ndim), 1, 0)
    return convolve(
        x.astype(dtype),
        kernel.astype(dtype),
        Extras(marks, bias, None if marks is None else base),
        plan,
        arguments.parse_implementation(implementation),
    ).astype(x.dtype)


def _plan(
    shape: Shape,
    kernel: Shape,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    precision: Any,
    layout: Any,
) -> Convolution:
    if layout is None:
        if not 3 <= len(kernel) <= 5:
            raise ValueError(
                f"kernel must have 1 to 3 spatial axes and then 2 of channels, got shape {kernel}"
            )
        layout = f"N{'DHW'[2 - len(kernel) :]}C"
    found = parse_layout(layout, shape, "kernel", kernel)
    if found.channels not in ("first", "last"):
        raise ValueError(
            f"layout must have one channel axis, as 'NHWC' and 'NCHW' do, got {layout!r}"
        )
    first, groups = found.channels == "first", arguments.integer("groups", groups)
    channels = shape[-found.image_rank if first else -1]
    if channels % groups:
        raise ValueError(f"groups must divide the {channels} channels of x {shape}, got {groups}")

    group = channels // groups
    if len(kernel) != found.rank + 2 or kernel[1 if first else -2] != group:
        taps = ", ".join(f"K{axis}" for axis in "DHW"[-found.rank :])
        expected = f"(OC, {group}, {taps})" if first else f"({taps}, {group}, OC)"
        raise ValueError(
            f"kernel must have shape {expected} for x {shape} with layout {layout!r} and "
            f"groups={groups}, got {kernel}"
        )
    window, outputs = (kernel[2:], kernel[0]) if first else (kernel[:-2], kernel[-1])
    if outputs % groups:
        raise ValueError(
            f"groups must divide the {outputs} output channels of kernel {kernel}, got {groups}"
        )
    axes = arguments.parse_sliding(
        found.sizes(shape), window, strides, padding, dilation, window_name="the kernel's window"
    )
    if precision is None:
        precision = jax.default_matmul_precision.value
    precision = arguments.parse_precision(precision)
    return Convolution(tuple(axes), channels, outputs, groups, first, precision)


def _floats(name: str, value: Any, shape: Shape | None = None) -> jax.Array:
    array = jnp.asarray(value)
    if not dtypes.is_float(array.dtype):
        raise TypeError(
            f"{name} must have a float dtype, got {array.dtype}; cast it first, as in "
            f"{name}.astype(jnp.float32)"
        )
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    return array


def _marks(mask: jax.Array, batch: Shape, plan: Convolution) -> jax.Array:
    """The mask as bools, with the batch axes of `x`."""
    arguments.check_real("mask", mask)
    inputs, outputs, rank = plan.in_sizes, plan.out_sizes, len(plan.axes)
    own = mask.shape[:-rank]
    if (
        mask.shape[-rank:] == outputs
        and len(own) <= len(batch)
        and all(n in (1, wanted) for n, wanted in zip(own[::-1], batch[::-1], strict=False))
    ):
        return jnp.broadcast_to(mask.astype(bool), (*batch, *outputs))
    expected = f"{outputs} or {(*batch, *outputs)}" if batch else f"{outputs}"
    message = f"mask must have shape {expected}, one cell per output pixel, got {mask.shape}"
    if inputs != outputs and inputs in (mask.shape[-rank:], mask.shape[-rank - 1 : -1]):
        message += (
            ", which is sized for the input; mask_propagate, given the kernel's window and the "
            "same strides, padding and dilation, turns it into a mask on the output"
        )
    raise ValueError(message)
