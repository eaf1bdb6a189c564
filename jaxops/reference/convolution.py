"""Convolution, as XLA's dense one or as one masked matrix product for each tap."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops import dtypes
from jaxops.plans.convolution import Convolution
from jaxops.reference.shapes import mapped

Mask = jax.Array | None
"""Bool, with the batch axes of the images. None stands for every pixel."""

Form = Callable[[jax.Array, jax.Array, Mask, Convolution], jax.Array]
"""Takes `x`, the kernel and the mask to sums that are right where the mask is set, and else 0."""


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    mask: Mask,
    bias: jax.Array | None,
    base: jax.Array | None,
    plan: Convolution,
) -> jax.Array:
    """Computes `where(mask, conv(x, kernel) + bias, base)`."""

    def result(form: Form) -> jax.Array:
        y = form(x, kernel, mask, plan)
        if bias is not None:
            y = y if y.dtype == bias.dtype else y.astype(dtypes.sum_dtype(y.dtype))
            y += spread(bias.astype(y.dtype), y.shape, plan)
        return _where(mask, y.astype(x.dtype), 0 if base is None else base, plan)

    return _choose(result, mask, plan, x.dtype)


def input_gradient(g: jax.Array, kernel: jax.Array, mask: Mask, plan: Convolution) -> jax.Array:
    x = jnp.zeros_like(g, shape=(*plan.batch(g.shape), *plan.in_shape))

    def gradient(form: Form, kernel: jax.Array) -> jax.Array:
        return jax.vjp(lambda x: form(x, kernel, mask, plan).astype(g.dtype), x)[1](g)[0]

    return _choose(functools.partial(_with_care, gradient, kernel), mask, plan, g.dtype)


def kernel_gradient(
    x: jax.Array, g: jax.Array, mask: Mask, plan: Convolution, batch_rank: int
) -> jax.Array:
    """A sum for each element of the first `batch_rank` axes, in the type of sums."""

    def gradient(form: Form, x: jax.Array, g: jax.Array = g, mask: Mask = mask) -> Any:
        kernel = jnp.zeros_like(x, dtypes.sum_dtype(x.dtype), plan.kernel_shape)
        return jax.vjp(lambda k: form(x, k, mask, plan).astype(g.dtype), kernel)[1](g)[0]

    def result(form: Form) -> jax.Array:
        if not batch_rank:
            return _with_care(gradient, x, form)
        each = form if form is _plain else _by_taps  # vmap makes groups, which a CPU is slow at
        return mapped(functools.partial(gradient, each), batch_rank)(x, g, mask)

    return _choose(result, mask, plan, x.dtype)


def spread(bias: jax.Array, shape: tuple[Any, ...], plan: Convolution) -> jax.Array:
    """`bias` at every pixel of a result of `shape`."""
    return lax.broadcast_in_dim(bias, shape, [len(shape) + plan.channel_axis])


def _choose(result: Callable[[Form], jax.Array], mask: Mask, plan: Convolution, dtype: Any) -> Any:
    """Calls `result` with the fastest form that is right.

    XLA's grouped convolutions are slower on a CPU than the products are. In float64, and where a
    kernel or a result outgrows the image, XLA skips the padding, which a NaN must meet. With no
    mask, any other platform gets exactly what a user of `lax` would.
    """
    if 0 in plan.kernel_shape:
        return result(_by_taps)
    fits = all(max(s.window, s.m) <= s.n for s in plan.axes)
    careful = _widened if fits and dtype != jnp.float64 and plan.groups == 1 else _by_taps
    if mask is not None:
        return result(careful)
    return lax.platform_dependent(cpu=lambda: result(careful), default=lambda: result(_plain))


def _with_care(
    gradient: Callable[[Form, jax.Array], jax.Array], factor: jax.Array, form: Form
) -> jax.Array:
    """The gradient, with a NaN or an infinity only where the products have one.

    `_widened` multiplies the zeros of inactive outputs by whatever `factor` holds, and so would
    spread a NaN to taps that never read it.
    """
    if form is not _widened:
        return gradient(form, factor)
    # Inside a `cond`, XLA's CPU back end would run this forty times slower.
    dense = gradient(form, jnp.where(jnp.isfinite(factor), factor, 0))

    def corrected(dense: jax.Array) -> jax.Array:
        by_taps = gradient(_by_taps, factor)
        return jnp.where(jnp.isfinite(by_taps), dense, by_taps)

    finite = jnp.isfinite(factor.sum(dtype=dtypes.sum_dtype(factor.dtype)))
    return lax.cond(finite, lambda dense: dense, corrected, dense)


def _where(mask: Mask, y: jax.Array, other: Any, plan: Convolution) -> jax.Array:
    return y if mask is None else jnp.where(jnp.expand_dims(mask, plan.channel_axis), y, other)


def _plain(x: jax.Array, kernel: jax.Array, mask: Mask, plan: Convolution) -> jax.Array:
    """XLA's convolution in the dtype of `x`, as a user of `lax` would have it."""
    batch, spatial = plan.batch(x.shape), "DHW"[-len(plan.axes) :]
    layout = f"NC{spatial}" if plan.channels_first else f"N{spatial}C"
    y = lax.conv_general_dilated(
        x.reshape(math.prod(batch), *plan.in_shape),
        kernel.astype(x.dtype),
        window_strides=[s.stride for s in plan.axes],
        padding=[(s.low, s.high) for s in plan.axes],
        rhs_dilation=[s.dilation for s in plan.axes],
        dimension_numbers=(layout, f"{spatial}IO", layout),
        feature_group_count=plan.groups,
        precision=plan.precision,
    )
    return _where(mask, y.reshape(*batch, *plan.out_shape), 0, plan)


def _widened(x: jax.Array, kernel: jax.Array, mask: Mask, plan: Convolution) -> jax.Array:
    return _plain(x.astype(dtypes.sum_dtype(x.dtype)), kernel, mask, plan)


def _by_taps(x: jax.Array, kernel: jax.Array, mask: Mask, plan: Convolution) -> jax.Array:
    wide, batch = dtypes.sum_dtype(x.dtype), plan.batch(x.shape)
    image = jnp.moveaxis(x, plan.channel_axis, -1).astype(wide)
    padded = jnp.pad(image, [*[(0, 0)] * len(batch), *((s.low, s.high) for s in plan.axes), (0, 0)])
    group_in, group_out = plan.in_channels // plan.groups, plan.out_channels // plan.groups
    taps, pixels = math.prod(plan.window), (*batch, *plan.out_sizes)
    weights = kernel.astype(wide).reshape(taps, group_in, plan.groups, group_out)

    @jax.checkpoint  # or the gradient keeps a copy of the image for each tap
    def product(tap: jax.Array, matrices: jax.Array) -> jax.Array:
        seen = padded
        for axis, s in reversed(list(enumerate(plan.axes, len(batch)))):
            tap, k = divmod(tap, s.window)
            seen = lax.dynamic_slice_in_dim(seen, k * s.dilation, (s.m - 1) * s.stride + 1, axis)
            seen = lax.slice_in_dim(seen, 0, None, s.stride, axis)
        seen = seen if mask is None else jnp.where(mask[..., None], seen, 0)
        seen = seen.reshape(*pixels, plan.groups, group_in)
        return jnp.einsum("...gi,igo->...go", seen, matrices, precision=plan.precision)

    total, _ = lax.scan(
        lambda total, step: (total + product(*step), None),
        jnp.zeros_like(padded, shape=(*pixels, plan.groups, group_out)),
        (jnp.arange(taps, dtype=jnp.int32), weights),
    )
    y = total.reshape(*pixels, plan.out_channels)
    return _where(mask, jnp.moveaxis(y, -1, plan.channel_axis), 0, plan)
