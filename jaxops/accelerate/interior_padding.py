"""Merges a `lax.pad` with interior padding, or its transpose, into a convolution.

The `pad` before a convolution is its `lhs_dilation`. The transpose is a crop and a strided `slice`
after the input's gradient, and is that convolution's stride.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
from jax import lax
from jax.extend.core import primitives

from jaxops.accelerate.site import Replacement, Site
from jaxops.primitive.swap import Function


def merge_pad(site: Site) -> tuple[Site, Site | None]:
    """The equal convolution of the unpadded array, and the `pad`, or else `site` and None."""
    pad = site.source(0, primitives.pad_p)
    if pad is None or pad.constant(1) != 0 or 0 in pad.operands[0].shape:
        return site, None
    config = [pad.params["padding_config"][i] for i in site.params["dimension_numbers"].lhs_spec]
    if any(map(any, config[:2])) or not any(interior for _, _, interior in config):
        return site, None
    padding, lhs_dilation = [], []
    for (*edges, interior), sides, dilation in zip(
        config[2:], site.params["padding"], site.params["lhs_dilation"], strict=True
    ):
        pairs = list(zip(edges, sides, strict=True))
        if any(edge < 0 < side for edge, side in pairs):  # zeros replace what `pad` crops
            return site, None
        padding.append(tuple(int(side + edge * dilation) for edge, side in pairs))
        lhs_dilation.append(int(dilation * (interior + 1)))
    equation = site.equation.replace(
        invars=[pad.equation.invars[0], site.equation.invars[1]],
        params={**site.params, "padding": tuple(padding), "lhs_dilation": tuple(lhs_dilation)},
    )
    return dataclasses.replace(site, equation=equation), pad


@dataclasses.dataclass(frozen=True)
class Subsampling:
    """A crop and a strided `slice` of the result of `convolution`, as one slice."""

    convolution: Site
    slice: Site
    starts: tuple[int, ...]

    @classmethod
    def find(cls, site: Site) -> Subsampling | None:
        """Only a reversed kernel counts, as no other equation is likely to need that result."""
        if site.equation.primitive is not primitives.slice_p or not site.params["strides"]:
            return None
        crop = site.source(0, primitives.pad_p)
        convolution = (crop or site).source(0, primitives.conv_general_dilated_p)
        if convolution is None or convolution.source(1, primitives.rev_p) is None:
            return None
        config = crop.params["padding_config"] if crop else [(0, 0, 0)] * site.result.ndim
        batch, feature, *spatial = convolution.params["dimension_numbers"].out_spec
        if (
            any(low > 0 or high > 0 or interior for low, high, interior in config)
            or any(site.result.shape[i] != convolution.result.shape[i] for i in (batch, feature))
            or not all(isinstance(convolution.result.shape[i], int) for i in spatial)
            or all(site.params["strides"][i] == 1 for i in spatial)
        ):
            return None
        starts = zip(site.params["start_indices"], config, strict=True)
        return cls(convolution, site, tuple(int(start - low) for start, (low, _, _) in starts))

    def merge(self) -> Site:
        """The convolution that computes only the elements of the slice."""
        params, strides, padding = self.convolution.params, [], []
        for axis, stride, (low, high) in zip(
            params["dimension_numbers"].out_spec[2:],
            params["window_strides"],
            params["padding"],
            strict=True,
        ):
            step, first = int(self.slice.params["strides"][axis]), self.starts[axis]
            last = first + (self.slice.result.shape[axis] - 1) * step
            dropped = self.convolution.result.shape[axis] - 1 - last
            strides.append(stride * step)
            padding.append((low - first * stride, high - dropped * stride))
        equation = self.convolution.equation.replace(
            outvars=self.slice.equation.outvars,
            params={**params, "window_strides": tuple(strides), "padding": tuple(padding)},
        )
        return dataclasses.replace(self.convolution, equation=equation)

    def make_replacement(self, name: str, fast: Function) -> Replacement:
        """Its stock function is still the whole convolution, and then the slice."""
        swap, operands = self.convolution.replacement(name, fast, (0, 1))
        strides = tuple(map(int, self.slice.params["strides"]))
        stock = _Sliced(swap.stock, self.starts, strides, self.slice.result.shape)
        return Replacement(dataclasses.replace(swap, key=(swap.key, stock), stock=stock), operands)


@dataclasses.dataclass(frozen=True)
class _Sliced:
    """A slice of the result of `function`, which can be compared and hashed."""

    function: Function
    starts: tuple[int, ...]
    strides: tuple[int, ...]
    shape: tuple[Any, ...]

    def __call__(self, *operands: Any) -> jax.Array:
        axes = zip(self.starts, self.strides, self.shape, strict=True)
        limits = [start + (size - 1) * stride + 1 for start, stride, size in axes]
        return lax.slice(self.function(*operands), self.starts, limits, self.strides)
