"""The rule for `lax.conv_general_dilated`.

JAX writes a convolution, a transposed one and both gradients with this one primitive. Each is one
of the engine's three passes, with its arrays' axes in some order.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import primitives

from jaxops import arguments, dtypes
from jaxops.accelerate.interior_padding import Subsampling, merge_pad
from jaxops.accelerate.site import Replacement, Site, require, require_fixed
from jaxops.accelerate.windows import Fitted, fit, prepared, restored
from jaxops.engines import convolution as engine
from jaxops.plans.axis import MAX_LENGTH
from jaxops.plans.convolution import Convolution
from jaxops.plans.pooling import Sliding

_LARGEST_WINDOW = 512  # the cells of a result that is taken for a kernel, whatever the image's size
_MAX_PHASES = 1024  # each is a call to compile


@dataclasses.dataclass(frozen=True)
class _Axis:
    """One spatial axis, in XLA's terms."""

    lhs: int
    rhs: int
    out: int
    stride: int
    padding: tuple[int, int]
    lhs_dilation: int
    rhs_dilation: int


class _Window(NamedTuple):
    """One spatial axis of the engine's forward pass, as the arguments of `fit`."""

    n: int
    window: int
    stride: int
    dilation: int
    padding: Sequence[int]
    input_dilation: int = 1


@dataclasses.dataclass(frozen=True)
class _Form:
    """A convolution, of arrays whose axes are `(batch, feature, ...)` and `(out, in, ...)`."""

    axes: Sequence[_Axis]
    feature_groups: int
    batch_groups: int
    channels_first: bool
    precision: lax.Precision

    def image(self, x: Array) -> Array:
        """Arranges `(images, channels, ...)` as the engine is to see it."""
        return x if self.channels_first else jnp.moveaxis(x, 1, -1)

    def result(self, y: Array) -> Array:
        return y if self.channels_first else jnp.moveaxis(y, -1, 1)

    def plan(
        self, windows: Sequence[_Window], inputs: int, outputs: int, groups: int
    ) -> Convolution:
        axes = tuple(axis.sliding for axis in _fit_windows(windows))
        plan = Convolution(axes, inputs, outputs, groups, self.channels_first, self.precision)
        return dataclasses.replace(plan, input_dilation=_get_input_dilation(windows))


def _get_input_dilation(windows: Sequence[_Window]) -> tuple[int, ...]:
    steps = tuple(int(w.input_dilation) for w in windows)
    return steps if max(steps) > 1 else ()


def _fit_windows(windows: Sequence[_Window]) -> list[Fitted]:
    """A dilated input needs no preparation, as the engine splits its convolution into phases."""
    if not _get_input_dilation(windows):
        return [fit(*w) for w in windows]
    axes, phase_count = [], 1
    for w in windows:
        n = (w.n - 1) * w.input_dilation + 1
        low, high = map(int, w.padding)
        s = Sliding(int(n), int(w.window), int(w.stride), int(w.dilation), low, high)
        # The input's gradient exchanges these two.
        smaller, larger = sorted((s.stride, int(w.input_dilation)))
        length = (n + abs(low) + abs(high) + 2 * s.extent) // smaller + 2 * larger
        require(max(length, s.dilation) <= MAX_LENGTH, f"an axis or a step is over {MAX_LENGTH}")
        phase_count *= min(s.window, larger // math.gcd(smaller, larger))
        axes.append(Fitted(s, (0, 0, 0)))
    require(phase_count <= _MAX_PHASES, f"its stride and dilation make over {_MAX_PHASES} phases")
    return axes


Pass = Callable[[Array, Array], Array]


def convolution(site: Site) -> Replacement:
    merged, pad = merge_pad(site)
    return site.replacement(*_choose_pass(merged), (0, 1), before=pad)


def find_slice_rule(site: Site) -> Callable[[Site], Replacement] | None:
    """A rule for the `slice` that ends the gradient of an interior `lax.pad`, and for no other."""
    if (found := Subsampling.find(site)) is None:
        return None
    return lambda _: found.make_replacement(*_choose_pass(found.merge()))


def _choose_pass(site: Site) -> tuple[str, Pass]:
    """The pass's name, and a function of the equation's operands."""
    params, (lhs, rhs), out = site.params, site.operands, site.result
    lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
    require(3 <= out.ndim <= 5, "it does not have 1 to 3 spatial axes")
    require({lhs.dtype, rhs.dtype, out.dtype} <= dtypes.FLOATS, "there are kernels only for floats")
    sizes = [
        [array.shape[i] for i in spec[2:]]
        for array, spec in ((lhs, lhs_spec), (rhs, rhs_spec), (out, out_spec))
    ]
    require_fixed(rhs.shape[rhs_spec[0]], *(n for each in sizes for n in each))
    steps = (params[key] for key in ("window_strides", "padding", "lhs_dilation", "rhs_dilation"))
    axes = [_Axis(*fields) for fields in zip(*sizes, *steps, strict=True)]
    groups = params["feature_group_count"], params["batch_group_count"]

    # Any pass could do the work. The one that JAX started from needs no array transposed.
    small = math.prod(sizes[2]) <= max(_LARGEST_WINDOW, math.prod(sizes[1]))
    of_kernel = groups[1] > 1 or (lhs_spec[1] < lhs_spec[0] and small)
    channels = lhs_spec[0 if of_kernel else 1]
    require_fixed(lhs.shape[channels])
    precision = arguments.parse_precision(params["precision"])
    form = _Form(axes, *groups, channels < max(lhs_spec[2:]), precision)
    spread = any(axis.lhs_dilation > 1 for axis in axes)
    # With one channel, the forward pass is about ten times as fast as the input gradient.
    has_one_channel = rhs.shape[rhs_spec[0]] == rhs.shape[rhs_spec[1]] == 1
    is_reversed = not has_one_channel and site.source(1, primitives.rev_p)
    if of_kernel:
        name, run = "the gradient of a convolution's kernel", _kernel_gradient(form, spread)
    elif (spread or is_reversed) and all(a.stride == 1 for a in axes):
        name, run = "a transposed convolution", _transposed(form, hwio=rhs_spec[0] == rhs.ndim - 1)
    else:
        name, run = "a convolution", _forward(form)
    dtype = lhs.dtype if lhs.dtype == out.dtype else dtypes.sum_dtype(lhs.dtype, out.dtype)

    def fast(x: Array, w: Array) -> Array:
        y = run(x.astype(dtype).transpose(lhs_spec), w.astype(dtype).transpose(rhs_spec))
        return jnp.moveaxis(y, range(y.ndim), out_spec).astype(out.dtype)

    return name, fast


def _forward(form: _Form) -> Pass:
    windows = [
        _Window(a.lhs, a.rhs, a.stride, a.rhs_dilation, a.padding, a.lhs_dilation)
        for a in form.axes
    ]
    axes = _fit_windows(windows)

    def run(x: Array, w: Array) -> Array:
        plan = form.plan(windows, x.shape[1], w.shape[0], form.feature_groups)
        image = form.image(prepared(x, enumerate(axes, 2)))
        return form.result(engine.dense(image, jnp.moveaxis(w, (0, 1), (-1, -2)), plan))

    return run


def _transposed(form: _Form, hwio: bool) -> Pass:
    """The gradient for the input of a convolution whose stride is this one's `lhs_dilation`.

    A layer stores its kernel as `hwio`. In a gradient it is reversed, and turning it undoes that.
    """
    windows, groups = [], form.feature_groups
    for a in form.axes:
        padding = [(a.rhs - 1) * a.rhs_dilation - side for side in a.padding]
        windows.append(_Window(a.out, a.rhs, a.lhs_dilation, a.rhs_dilation, padding))
    axes = _fit_windows(windows)

    def run(g: Array, w: Array) -> Array:
        plan = form.plan(windows, w.shape[0], g.shape[1], groups)
        kernel, turned = jnp.moveaxis(w, (0, 1), (-1, -2)), hwio and groups == 1
        kernel = kernel if turned else engine.turn(kernel, groups)
        dx = engine.dense_input_gradient(form.image(g), kernel, plan, turned)
        return restored(form.result(dx), enumerate(axes, 2))

    return run


def _kernel_gradient(form: _Form, spread: bool) -> Pass:
    """Here the features are the images, the result is the window, and `rhs` is a cotangent.

    For the kernel of a transposed convolution the two arrays change places, and the window turns.
    """
    swapped, groups = spread and all(a.rhs_dilation == 1 for a in form.axes), form.batch_groups
    windows = []
    for a in form.axes:
        reach = (a.out - 1) * a.stride
        n, m, stride, low, holes = (
            (a.rhs, a.lhs, a.lhs_dilation, reach - a.padding[0], 1)
            if swapped
            else (a.lhs, a.rhs, a.rhs_dilation, a.padding[0], a.lhs_dilation)
        )
        high = (m - 1) * stride + reach - (n - 1) * holes - low
        windows.append(_Window(n, a.out, stride, a.stride, (low, high), holes))
    axes = _fit_windows(windows)

    def gradient(x: Array, g: Array) -> Array:
        """Gives HWIO."""
        plan = form.plan(windows, x.shape[0], g.shape[0], groups)
        x, g = (form.image(a.swapaxes(0, 1)) for a in (prepared(x, enumerate(axes, 2)), g))
        return engine.dense_kernel_gradient(x, g, plan)

    def run(lhs: Array, rhs: Array) -> Array:
        found = engine.turn(gradient(rhs, lhs), groups) if swapped else gradient(lhs, rhs)
        return jnp.moveaxis(found, (-2, -1), (0, 1))

    return run if form.feature_groups == 1 else functools.partial(_each, run, form.feature_groups)


def _each(run: Pass, groups: int, lhs: Any, rhs: Any) -> Array:
    """A kernel's gradient for each group of images, which is what `vmap` of `grad` asks for."""
    lhs = lhs.reshape(lhs.shape[0], groups, lhs.shape[1] // groups, *lhs.shape[2:])
    rhs = rhs.reshape(groups, rhs.shape[0] // groups, *rhs.shape[1:])
    return lax.collapse(jax.vmap(run, (1, 0), 1)(lhs, rhs), 1, 3)


RULES = {primitives.conv_general_dilated_p: convolution}
