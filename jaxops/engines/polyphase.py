"""Runs a convolution of a dilated input as one plain call for each phase, with no dilated copy."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import dtypes
from jaxops.plans.convolution import Convolution
from jaxops.plans.plan import Shape
from jaxops.plans.polyphase import Phase, split_axis

# XLA interleaves a few phases in one loop. With more, it would hold all of them and a copy.
_MAX_FUSED_PHASES = 32


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    plan: Convolution,
    convolve_phase: Callable[[jax.Array, jax.Array, Convolution], jax.Array],
) -> jax.Array:
    first_axis = _get_first_spatial_axis(x, plan)

    def compute_part(x: jax.Array, phases: Sequence[Phase]) -> tuple[jax.Array, list[range]]:
        taps = _slice(kernel, 0, [p.taps for p in phases])
        y = convolve_phase(x, taps, _make_phase_plan(plan, phases))
        return _slice(y, first_axis, [p.positions for p in phases]), [p.outputs for p in phases]

    shape = (*plan.batch(x.shape), *plan.out_shape)
    return _interleave(compute_part, x, plan, shape, x.dtype, first_axis)


def compute_kernel_gradient(
    x: jax.Array,
    g: jax.Array,
    plan: Convolution,
    batch_rank: int,
    compute_phase: Callable[[jax.Array, jax.Array, jax.Array | None, Convolution], jax.Array],
) -> jax.Array:
    """`compute_phase` also takes a mask or None. The first `batch_rank` axes are not summed."""
    batch, first_axis = plan.batch(x.shape), _get_first_spatial_axis(x, plan)

    def compute_part(x: jax.Array, phases: Sequence[Phase]) -> tuple[jax.Array, list[range]]:
        cotangent, mask = _slice(g, first_axis, [p.outputs for p in phases]), None
        padding = [(p.positions.start, p.sliding.m - p.positions.stop) for p in phases]
        if any(map(any, padding)):  # a zero cotangent alone would pass a NaN that no output reads
            active = jnp.ones((*batch, *(len(p.outputs) for p in phases)), bool)
            mask = _pad(active, len(batch), padding)
            cotangent = _pad(cotangent, first_axis, padding)
        gradient = compute_phase(x, cotangent, mask, _make_phase_plan(plan, phases))
        return gradient, [p.taps for p in phases]

    shape = (*batch[:batch_rank], *plan.kernel_shape)
    return _interleave(compute_part, x, plan, shape, dtypes.sum_dtype(x.dtype), batch_rank)


def _interleave(
    compute_part: Callable[[jax.Array, Sequence[Phase]], tuple[jax.Array, list[range]]],
    x: jax.Array,
    plan: Convolution,
    shape: Shape,
    dtype: np.dtype,
    first_axis: int,
) -> jax.Array:
    """Writes the part of each phase into zeros, at the indices that `compute_part` returns."""
    end = first_axis + len(plan.axes)
    outer, sizes, inner = shape[:first_axis], shape[first_axis:end], shape[end:]
    combinations = list(itertools.product(*map(split_axis, plan.axes, plan.input_dilation)))
    if not combinations:
        return jnp.zeros(shape, dtype)
    # Each axis is split in two: the index within a part, and the part's first index.
    phase_axes, result = range(first_axis + 1, end + len(sizes), 2), None
    for phases in combinations:
        if len(combinations) > _MAX_FUSED_PHASES:
            x, result = lax.optimization_barrier((x, result))
        part, indices = compute_part(x, phases)
        pairs = [(-(-n // i.step), min(i.step, n)) for i, n in zip(indices, sizes, strict=True)]
        if result is None:
            result = jnp.zeros_like(part, shape=(*outer, *itertools.chain(*pairs), *inner))
        firsts = {axis: i.start for axis, i in zip(phase_axes, indices, strict=True)}
        starts = [np.uint32(firsts.get(axis, 0)) for axis in range(result.ndim)]
        result = lax.dynamic_update_slice(result, lax.expand_dims(part, phase_axes), starts)
    merged = jnp.reshape(result, (*outer, *map(math.prod, pairs), *inner))  # type: ignore[arg-type]
    return _slice(merged, first_axis, [range(n) for n in sizes])


def _make_phase_plan(plan: Convolution, phases: Sequence[Phase]) -> Convolution:
    return dataclasses.replace(plan, axes=tuple(p.sliding for p in phases), input_dilation=())


def _get_first_spatial_axis(images: jax.Array, plan: Convolution) -> int:
    return images.ndim - plan.image_rank + plan.channels_first


def _slice(array: jax.Array, first_axis: int, ranges: Sequence[range]) -> jax.Array:
    for axis, indices in enumerate(ranges, first_axis):
        array = lax.slice_in_dim(array, indices.start, indices.stop, indices.step, axis)
    return array


def _pad(array: jax.Array, first_axis: int, padding: Sequence[tuple[int, int]]) -> jax.Array:
    widths = dict(enumerate(padding, first_axis))
    return jnp.pad(array, [widths.get(axis, (0, 0)) for axis in range(array.ndim)])
