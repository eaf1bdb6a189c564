"""Convolution, with or without a mask, and its gradients for the image and for the kernel.

Under one mask these are the three partial derivatives of the trilinear form
`sum(mask * g * conv(x, kernel))`. So each is bilinear, and its transposes are the other two.
"""

import abc
import functools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.arguments import Implementation
from jaxops.engines import polyphase
from jaxops.engines.choice import Work
from jaxops.plans.convolution import Convolution
from jaxops.primitive.derivatives import differentiable
from jaxops.primitive.factory import (
    Call,
    NativePrimitive,
    Result,
    is_linear,
    unify,
)
from jaxops.reference import convolution as reference
from jaxops.reference.shapes import mapped

_BYTES_PER_PIXEL, _BYTES_PER_IMAGE = 5, 32
_MOST_PARTIAL_SUMS = 512
_PARTIAL_SUM_BYTES = 32 << 20
_PIXELS_PER_PARTIAL_SUM = 128


class Extras(NamedTuple):
    """What may follow the two factors among a primitive's operands, in this order."""

    mask: Any = None  # with the batch axes of the first factor
    bias: Any = None
    base: Any = None  # only with a mask

    @classmethod
    def of(cls, values: Sequence[Any], masked: bool, biased: bool = False, **_: Any) -> "Extras":
        """Names the operands, or values that go with them one for one."""
        rest = iter(values[2:])
        return cls(*(next(rest, None) if given else None for given in (masked, biased, True)))


class Bilinear(NativePrimitive):
    """Its operands are two factors, and then the mask if it is `masked`."""

    differentiable = range(5)

    def batch_rank(self, first: Any, /, *others: Any, summed: int = 0, **params: Any) -> int:
        return first.ndim - params["plan"].image_rank - summed

    def call(self, backend: str, *operands: Any, **params: Any) -> Call:
        return Call(_attributes(**params))

    def work(self, *operands: Any, **params: Any) -> Work | None:
        return None if params["masked"] else Work("plain convolutions", 1)

    def expansion(self, devices: int, *operands: Any, **params: Any) -> Callable[..., Any] | None:
        dilated = params["plan"].input_dilation
        return functools.partial(self.run_phases, **params) if dilated else None

    @abc.abstractmethod
    def run_phases(self, a: jax.Array, b: jax.Array, /, **params: Any) -> jax.Array:
        """Computes a call whose plan has an `input_dilation`, which no kernel takes."""

    def jvp(self, operands: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        return self(*operands, **params), [_total(self.terms(operands, tangents, **params))]

    def terms(self, operands: Any, tangents: Any, **params: Any) -> list[Any]:
        """The product rule."""
        (a, b, *mask), (da, db) = operands[: 2 + params["masked"]], tangents[:2]
        pairs = [pair for pair, live in (((da, b), da), ((a, db), db)) if live is not None]
        return [self(*pair, *mask, **params)[0] for pair in pairs]


class Forward(Bilinear):
    """Takes `x`, the kernel and any of the `Extras`."""

    def shared(self, *, biased: bool = False, **params: Any) -> Collection[int]:
        return (1, 2 + params["masked"]) if biased else (1,)

    def results(self, x: Any, *others: Any, plan: Convolution, **params: Any) -> Sequence[Result]:
        return [((*plan.batch(x.shape), *plan.out_shape), x.dtype)]

    def call(self, backend: str, *operands: Any, biased: bool = False, **params: Any) -> Call:
        return Call(
            {**_attributes(**params), "biased": int(biased)},
            scratch=_scratch_bytes(params["plan"]) if backend == "cuda" else 0,
            aliases=dict.fromkeys(range(2 + params["masked"] + biased, len(operands)), 0),
        )

    def reference(self, *operands: Any, plan: Convolution, **params: Any) -> Sequence[jax.Array]:
        mask, bias, base = Extras.of(operands, **params)
        return [reference.convolve(operands[0], operands[1], mask, bias, base, plan)]

    def run_phases(self, x: jax.Array, kernel: jax.Array, /, **params: Any) -> jax.Array:
        return polyphase.convolve(x, kernel, params["plan"], dense)

    def without_repeats(self, operands: Any, dims: Any, **params: Any) -> tuple[Any, int] | None:
        """Many masks or bases for one image need one convolution, under the union of the masks."""
        (x, kernel), (mask, bias, base) = operands[:2], Extras.of(operands, **params)
        plan, along = params["plan"], Extras.of(dims, **params)
        if (dims[0], dims[1], along.bias) != (None, None, None):
            return None
        union = mask if along.mask is None else mask.any(along.mask)
        y = self(x, kernel, *_given(union, bias), **params)[0].astype(dtypes.sum_dtype(x.dtype))

        def select(mask: jax.Array, base: jax.Array | None) -> jax.Array:
            """In the type of sums, in which the transpose adds up the cotangents."""
            other = 0 if base is None else base.astype(y.dtype)
            return jnp.where(_as_image(mask, plan), y, other).astype(x.dtype)

        return jax.vmap(select, (along.mask, along.base))(mask, base), 0

    def terms(self, operands: Any, tangents: Any, biased: bool = False, **params: Any) -> list[Any]:
        terms = super().terms(operands, tangents, **params)
        plan, x, mask = params["plan"], operands[0], Extras.of(operands, **params).mask
        _, bias, base = Extras.of(tangents, biased=biased, **params)
        if bias is not None and mask is None:
            wide = bias.astype(dtypes.sum_dtype(bias.dtype))  # in which the transpose sums
            shape = (*plan.batch(x.shape), *plan.out_shape)
            terms.append(reference.spread(wide, shape, plan).astype(x.dtype))
        elif bias is not None:
            ones = _as_image(mask, plan).astype(bias.dtype)
            kernel = bias.reshape(plan.of_bias.kernel_shape)
            (spread,) = self(ones, kernel, mask, **{**params, "plan": plan.of_bias})
            terms.append(spread.astype(x.dtype))
        if base is not None:
            terms.append(jnp.where(_as_image(mask, plan), 0, base))
        return terms

    def transpose(
        self, g: Any, *operands: Any, biased: bool = False, **params: Any
    ) -> Sequence[Any]:
        (x, kernel), plan = operands[:2], params["plan"]
        mask, bias, base = Extras.of(operands, biased=biased, **params)
        found: list[Any] = [None] * len(operands)
        if is_linear(x):
            (found[0],) = _INPUT_GRADIENT(g, kernel, *_given(mask), **params)
        if is_linear(kernel):
            found[1] = _kernel_gradient(x, g, *_given(mask), **params)
        if is_linear(bias) and mask is None:
            pixels = tuple(i for i in range(g.ndim) if i != g.ndim + plan.channel_axis)
            found[2] = g.sum(pixels, dtypes.sum_dtype(g.dtype)).astype(bias.dtype)
        elif is_linear(bias):
            ones = _as_image(mask, plan).astype(bias.dtype)
            of_bias = {**params, "plan": plan.of_bias}
            found[3] = _kernel_gradient(ones, g.astype(bias.dtype), mask, **of_bias).ravel()
        if is_linear(base):
            found[-1] = jnp.where(_as_image(mask, plan), 0, g)
        return found

    def linearize(self, *operands: Any, **params: Any) -> tuple[list[Any], Sequence[Any]]:
        return self(*operands, **params), operands[: 2 + params["masked"]]

    def pullback(self, g: Any, saved: Any, *avals: Any, **params: Any) -> Sequence[Any]:
        """Transposes for each factor in turn, with the other one known."""
        x, kernel, *mask = saved
        dx = self.transpose(g, avals[0], kernel, *mask, **{**params, "biased": False})[0]
        return dx, *self.transpose(g, x, avals[1], *mask, *avals[len(saved) :], **params)[1:]


class InputGradient(Bilinear):
    """Its factors are `g`, the cotangent of the result, and the kernel, which may be `turned`."""

    def shared(self, **params: Any) -> Collection[int]:
        return (1,)

    def results(self, g: Any, *others: Any, plan: Convolution, **params: Any) -> Sequence[Result]:
        return [((*plan.batch(g.shape), *plan.in_shape), g.dtype)]

    def call(self, backend: str, *operands: Any, turned: bool = False, **params: Any) -> Call:
        return Call({**_attributes(**params), "turned": int(turned)})

    def reference(
        self, g: Any, kernel: Any, mask: Any = None, *, turned: bool = False, **params: Any
    ) -> Sequence[Any]:
        kernel = turn(kernel) if turned else kernel
        return [reference.input_gradient(g, kernel, mask, params["plan"])]

    def run_phases(self, g: jax.Array, kernel: jax.Array, /, **params: Any) -> jax.Array:
        plan = params["plan"]
        return polyphase.convolve(g, turn(kernel, plan.groups), plan.transpose(), dense)

    def transpose(
        self, x: Any, g: Any, kernel: Any, *mask: Any, turned: bool = False, **params: Any
    ) -> Sequence[Any]:
        if is_linear(g):
            return _FORWARD(x, turn(kernel) if turned else kernel, *mask, **params)
        found = _kernel_gradient(x, g, *mask, **params)
        return [None, turn(found) if turned else found]


class KernelGradient(Bilinear):
    """Its factors are `x` and `g`. Its result is in the type of sums, as it may be partial."""

    summing = True

    def results(self, x: Any, *others: Any, **params: Any) -> Sequence[Result]:
        batch = x.shape[: self.batch_rank(x, **params)]
        return [((*batch, *params["plan"].kernel_shape), dtypes.sum_dtype(x.dtype))]

    def call(self, backend: str, *operands: Any, **params: Any) -> Call:
        if backend != "cuda":
            return Call(_attributes(**params))
        x, plan = operands[0], params["plan"]
        images = math.prod(plan.batch(x.shape)[self.batch_rank(x, **params) :])
        return Call(_attributes(**params), scratch=_scratch_bytes(plan, images, x.dtype))

    def reference(self, x: Any, g: Any, mask: Any = None, **params: Any) -> Sequence[jax.Array]:
        return [reference.kernel_gradient(x, g, mask, params["plan"], self.batch_rank(x, **params))]

    def run_phases(self, x: jax.Array, g: jax.Array, /, **params: Any) -> jax.Array:
        def run_phase(x: jax.Array, g: jax.Array, mask: Any, plan: Convolution) -> jax.Array:
            changes: dict[str, Any] = {"plan": plan, "masked": mask is not None}
            return self(*unify(x, g, *_given(mask)), **params | changes)[0]

        batch_rank = self.batch_rank(x, **params)
        return polyphase.compute_kernel_gradient(x, g, params["plan"], batch_rank, run_phase)

    def transpose(
        self, kernel: Any, x: Any, g: Any, *mask: Any, summed: int, **params: Any
    ) -> Sequence[Any]:
        other, known = (_INPUT_GRADIENT, g) if is_linear(x) else (_FORWARD, x)
        batch_rank = self.batch_rank(x, summed=summed, **params)
        found = mapped(functools.partial(other, **params), batch_rank)(
            known, kernel.astype(known.dtype), *mask
        )
        return found if is_linear(x) else [None, *found]


_FORWARD = Forward("conv")
_INPUT_GRADIENT = InputGradient("conv_input_gradient")
_KERNEL_GRADIENT = KernelGradient("conv_kernel_gradient")


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    extras: Extras,
    plan: Convolution,
    implementation: Implementation,
) -> jax.Array:
    """Computes `where(mask, conv(x, kernel) + bias, base)`.

    `x`, `kernel` and `base` have one of the kernels' float types, and `bias` that or its type of
    sums. `mask` is bool, with the batch axes of `x`.
    """
    operands = unify(x, kernel, *_given(*extras))
    params = {"plan": plan, "masked": extras.mask is not None, "biased": extras.bias is not None}
    if 0 in plan.kernel_shape:
        return _FORWARD.reference(*operands, **params)[0]  # type: ignore[arg-type]
    return differentiable(_FORWARD, *operands, **params, implementation=implementation)[0]


def dense(x: jax.Array, kernel: jax.Array, plan: Convolution) -> jax.Array:
    """The bare primitive, with no mask. Like the next two, it takes factors of one float type."""
    return _FORWARD(*unify(x, kernel), **_dense(plan))[0]


def dense_input_gradient(
    g: jax.Array, kernel: jax.Array, plan: Convolution, turned: bool = False
) -> jax.Array:
    """The transpose of `dense` in `x`, which is a transposed convolution.

    With one group it may be given `turn(kernel)`, and `turned`. A CPU then reads that in place.
    """
    return _INPUT_GRADIENT(*unify(g, kernel), **_dense(plan), turned=turned)[0]


def turn(kernel: jax.Array, groups: int = 1) -> jax.Array:
    """The kernel of the convolution that goes the other way. Turning it again undoes this."""
    *window, inputs, outputs = kernel.shape
    kernel = jax.lax.rev(kernel, range(len(window)))
    kernel = kernel.reshape(*window, inputs, groups, outputs // groups).swapaxes(-3, -1)
    return kernel.reshape(*window, outputs // groups, groups * inputs)


def dense_kernel_gradient(x: jax.Array, g: jax.Array, plan: Convolution) -> jax.Array:
    """The transpose of `dense` in the kernel: a sum over all batch axes, in the dtype of `x`."""
    return _kernel_gradient(*unify(x, g), **_dense(plan))


def _dense(plan: Convolution) -> dict[str, Any]:
    implementation = "reference" if 0 in plan.kernel_shape else None
    return {"plan": plan, "masked": False, "implementation": implementation}


def _kernel_gradient(x: jax.Array, *others: jax.Array, **params: Any) -> jax.Array:
    summed = x.ndim - params["plan"].image_rank
    return _KERNEL_GRADIENT(x, *others, summed=summed, **params)[0].astype(x.dtype)


def _as_image(mask: jax.Array, plan: Convolution) -> jax.Array:
    return jnp.expand_dims(mask, plan.channel_axis)


def _given(*arrays: Any) -> list[Any]:
    return [array for array in arrays if array is not None]


def _total(terms: Sequence[jax.Array]) -> jax.Array | None:
    return functools.reduce(operator.add, terms) if terms else None


def _attributes(plan: Convolution, masked: bool, **_: Any) -> dict[str, Any]:
    """What `ffi/conv.cc` cannot tell from the shapes."""

    def each(field: str) -> np.ndarray:
        return np.array([getattr(s, field) for s in plan.axes], np.int64)

    return {
        **{field: each(field) for field in ("stride", "dilation", "low")},
        "masked": int(masked),
        "channels_first": int(plan.channels_first),
        "highest_precision": int(plan.precision == jax.lax.Precision.HIGHEST),
    }


def _scratch_bytes(plan: Convolution, images: int = 1, summed: np.dtype | None = None) -> int:
    """What a GPU may use to list the pixels, and to share out a gradient that sums `summed`.

    The launch lays it out, checks that the list fits, and makes as many partial sums as fit too.
    """
    pixels = images * math.prod(plan.out_sizes)
    room = _BYTES_PER_PIXEL * pixels + _BYTES_PER_IMAGE
    if summed is not None:
        one = math.prod(plan.kernel_shape) * dtypes.sum_dtype(summed).itemsize
        most = min(_MOST_PARTIAL_SUMS, _PARTIAL_SUM_BYTES // one)
        room += one * jax.core.min_dim(most, pixels // _PIXELS_PER_PARTIAL_SUM)
    return room // 16 * 16
