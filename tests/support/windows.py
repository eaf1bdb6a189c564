"""What the tests of pooling and resize share: plans as matrices, random images, and PyTorch."""

import dataclasses

import jax
import numpy as np
import torch
from hypothesis import strategies as st

from jaxops.ops.resizing import parse_resampling
from tests.support.checks import assert_close


def unfolded(axis):
    """`first`, `count` and `offset` of every output, as `ffi/runtime/plan.h` finds them."""
    o = np.arange(axis.m)
    skipped = np.clip((o - axis.loop_start) // axis.period, 0, axis.repeats)
    entry = o - skipped * axis.period
    return axis.first[entry] + skipped * axis.advance, axis.count[entry], axis.offset[entry]


def entries(axis):
    """The output, input and weight of every tap whose weight is not zero, by output."""
    first, count, offset = unfolded(axis)
    output, tap = np.nonzero(np.arange(axis.taps) < count[:, None])
    weight = axis.weights[offset[output] + tap * axis.weight_step]
    return tuple(a[weight != 0] for a in (output, first[output] + tap * axis.step, weight))


def matrix(axis):
    output, cell, weight = entries(axis)
    result = np.zeros((axis.m, axis.n))
    result[output, cell] = weight
    return result


def resize_axes(shape, size, method, scale=None, convention="jax", antialias=None, **options):
    how = parse_resampling(method, convention, antialias, options.pop("align_corners", False))
    how = dataclasses.replace(how, **options)
    return how.axes(shape, size or tuple(map(how.size, shape, scale)), scale)


def resize_by_plan(x, size, method, **options):
    """`jaxops.resize` over every axis of `x`, in float64 and with nothing to compile."""
    for axis in resize_axes(x.shape, size, method, **options):
        x = np.tensordot(x, matrix(axis), (0, 1))
    return x


def _lengths(rank):
    return [13, 1, 2, 3, 4, 5, 7, 11, 12, 16, 23, 31, 37, 8] if rank < 3 else [6, 1, 2, 3, 7, 11, 5]


def sizes(rank):
    return st.tuples(*[st.sampled_from(_lengths(rank))] * rank)


def new_sizes(rank):
    """The same sizes in another order, so that even the simplest example resizes something."""
    return st.tuples(*[st.sampled_from(_lengths(rank)[::-1])] * rank)


@dataclasses.dataclass(frozen=True)
class Images:
    """Random `(2, channels, *sizes)` arrays, and a layout in which to hand them to jaxops."""

    sizes: tuple[int, ...]
    channels: int
    layout: str

    def random(self, sizes=None, levels=None, dtype=np.float32):
        """Normal values, or integers below `levels`."""
        shape = (2, self.channels, *(sizes or self.sizes))
        rng = np.random.default_rng([len(shape), sizes is None, *shape])
        values = rng.standard_normal(shape) if levels is None else rng.integers(0, levels, shape)
        return values.astype(dtype)

    def call(self, operator, *arrays, **options):
        """Calls `operator` in this layout, on channels-first arrays and for such results."""
        results = operator(*map(self._arranged, arrays), layout=self.layout, **options)
        return jax.tree.map(self._channels_first, results)

    def _arranged(self, x):
        if self.layout == "NCHW4":
            return x.reshape(2, -1, 4, *x.shape[2:]).transpose(0, 1, 3, 4, 2)
        return x.transpose(0, *range(2, x.ndim), 1) if self.layout.endswith("C") else x

    def _channels_first(self, y):
        if self.layout == "NCHW4":
            return y.transpose(0, 1, 4, 2, 3).reshape(2, -1, *y.shape[2:4])
        return y.transpose(0, -1, *range(1, y.ndim - 1)) if self.layout.endswith("C") else y


@st.composite
def images(draw, ranks=(2, 1, 3)):
    rank = draw(st.sampled_from(ranks))
    axes = "DHW"[-rank:]
    layouts = [f"N{axes}C", f"NC{axes}", f"N{axes}", *["NCHW4"] * (rank == 2)]
    layout = draw(st.sampled_from(layouts))
    channels = draw(st.sampled_from([4, 8] if layout == "NCHW4" else [3, 1, 4, 17]))
    return Images(draw(sizes(rank)), channels, layout)


def jax_vjp(function, x, cotangent):
    """The value of `function` and its gradient, from one compilation."""

    def both(x, cotangent):
        y, pullback = jax.vjp(function, x)
        return y, *pullback(cotangent)

    return jax.jit(both)(x, cotangent)


def torch_vjp(function, x, images, dtype=torch.float64):
    """A random cotangent, and as float32 the value of `function` and its gradient."""
    x = torch.tensor(x, dtype=dtype, requires_grad=True)
    y = function(x)
    cotangent = images.random(y.shape[2:])
    y.backward(torch.tensor(cotangent, dtype=dtype))
    return cotangent, (y.detach().float().numpy(), x.grad.float().numpy())


def assert_near(actual, expected, tolerance=1e-5):
    """For values of the order of 1, in any floats, which may all cancel to nearly 0."""
    wide = jax.tree.map(lambda a: np.asarray(a, np.float64), (actual, expected))
    assert_close(*wide, scale=1, tolerance=tolerance)
