"""Draws the stock operations that `accelerate` has rules for, and programs around them."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Function = Callable[..., Any]
Shape = tuple[int, ...]

_MAX_ELEMENTS = 2**22
_MAX_TAPS = 2**26  # over all windows of one program; a convolution may have 16 times as many
_CHANNELS = (1, 1, 2, 3, 3, 4, 8, 12, 16, 24, 32, 32, 48, 64, 64, 96, 128, 256, 512)
_CONTEXTS = ("alone", "alone", "elementwise", "elementwise", "loop", "vmap")
_RESIZE_METHODS = ("linear", "linear", "linear", "cubic", "lanczos3", "lanczos5")


class Operation(NamedTuple):
    """A stock function of arrays with `shapes`. `taps` measures its work."""

    function: Function
    shapes: tuple[Shape, ...]
    taps: float
    description: str


class Equation(NamedTuple):
    """An operation in a program.

    Attributes:
        derivative: `"fwd"`, `"jvp"`, or the gradient in the image (`"dx"`) or kernel (`"dw"`).
        repeats: the iterations of a loop, or the size of a `vmap`.
        mapped: the positions of the arguments that differ between those.
        inner: whether `accelerate` wraps only the operation and its elementwise neighbours, so
            that the derivative and the `vmap` are outer transformations.
    """

    name: str
    operation: Operation
    dtype: str
    derivative: str
    context: str
    repeats: int
    mapped: tuple[int, ...]
    inner: bool

    @property
    def shapes(self) -> list[Shape]:
        """The operation's arguments, and then the tangent or the cotangent if there is one."""
        shapes = list(self.operation.shapes)
        if self.derivative != "fwd":
            shapes.append(shapes[0] if self.derivative == "jvp" else _get_shape(self.operation))
        return [(self.repeats, *s) if i in self.mapped else s for i, s in enumerate(shapes)]

    def build_program(self, wrap: Callable[[Function], Function]) -> Function:
        function = self.operation.function
        if self.context == "elementwise":
            function = partial(_call_between_elementwise, function)
        function = partial(
            _differentiate, self.derivative, wrap(function) if self.inner else function
        )
        if self.context == "vmap":
            axes = tuple(0 if i in self.mapped else None for i in range(len(self.shapes)))
            function = jax.vmap(function, axes)
        elif self.context == "loop":
            function = partial(_call_in_loop, function, self.mapped)
        return function if self.inner else wrap(function)


def _call_between_elementwise(function: Function, x: jax.Array, *others: jax.Array) -> jax.Array:
    return function(2 * x + 1, *others) * 3 - 1


def _differentiate(derivative: str, function: Function, *arrays: jax.Array) -> jax.Array:
    if derivative == "fwd":
        return function(*arrays)
    *primals, direction = arrays
    if derivative == "jvp":
        return jax.jvp(function, tuple(primals), (direction,))[1]
    return jax.vjp(function, *primals)[1](direction)[derivative == "dw"]


def _call_in_loop(function: Function, mapped: tuple[int, ...], *arrays: jax.Array) -> jax.Array:
    def run_step(slices: dict[int, jax.Array]) -> jax.Array:
        return function(*(slices.get(i, array) for i, array in enumerate(arrays)))

    return lax.map(run_step, {i: arrays[i] for i in mapped})


def _get_shape(operation: Operation) -> Shape:
    operands = (jax.ShapeDtypeStruct(shape, np.float32) for shape in operation.shapes)
    return jax.eval_shape(operation.function, *operands).shape


class _Image(NamedTuple):
    batch: int
    sizes: Shape
    channels: int
    channels_last: bool

    def arrange(self, batch: Any, sizes: Any, channels: Any) -> tuple[Any, ...]:
        return (batch, *sizes, channels) if self.channels_last else (batch, channels, *sizes)

    @property
    def shape(self) -> Shape:
        return self.arrange(self.batch, self.sizes, self.channels)


def _draw_image(rng: random.Random, elements: float) -> _Image:
    rank = rng.choice((1, 2, 2, 2, 2, 3))
    channels = rng.choice([c for c in _CHANNELS if c == 1 or c * 3**rank <= elements])
    batch = rng.choice(
        [n for n in (1, 1, 2, 4, 8, 32, 256) if n == 1 or n * channels * 4**rank <= elements]
    )
    side = (elements / channels / batch) ** (1 / rank)
    sizes = [max(2, round(side * rng.choice((1, 1, rng.uniform(0.6, 1.5))))) for _ in range(rank)]
    if rng.random() < 0.6:
        sizes = [n + n % 2 for n in sizes]
    return _Image(batch, tuple(sizes), channels, rng.random() < 0.65)


def _draw_convolution(rng: random.Random, image: _Image, derivative: str) -> Operation:
    rank, inputs = len(image.sizes), image.channels
    groups = rng.choice((1, 1, 1, 1, inputs, math.gcd(inputs, rng.choice((2, 4, 8, 32)))))
    outputs = rng.choice(
        (inputs, rng.choice(_CHANNELS) if groups == 1 else inputs * rng.choice((1, 2)))
    )
    window = rng.choice((1, 1, 2, 3, 3, 3, 3, 4, 5, 7, *((15, 63) if rank == 1 else ())))
    form = rng.choice(("plain", "plain", "plain", "strided", "dilated", "transposed"))
    stride = rng.choice((2, 2, window)) if form == "strided" else 1
    dilation = rng.choice((2, 4)) if form == "dilated" else 1
    spread = 2 if form == "transposed" else 1
    reach = (window - 1) * dilation
    padding = rng.choice(((reach // 2, reach - reach // 2),) * 2 + ((0, 0),))
    axes = "DHW"[-rank:]
    layout = "".join(image.arrange("N", axes, "C"))
    kernel = (*(window,) * rank, inputs // groups, outputs)
    function = partial(
        lax.conv_general_dilated,
        window_strides=(stride,) * rank,
        padding=(padding,) * rank,
        lhs_dilation=(spread,) * rank,
        rhs_dilation=(dilation,) * rank,
        dimension_numbers=(layout, f"{axes}IO" if image.channels_last else f"OI{axes}", layout),
        feature_group_count=groups,
    )
    pixels = image.batch * math.prod(image.sizes) * spread**rank
    return Operation(
        function,
        (image.shape, kernel if image.channels_last else (outputs, inputs // groups, *kernel[:-2])),
        pixels * math.prod(kernel) * min(groups, 16) / 16,
        f"{layout}, {form} by {stride * dilation * spread}, padding {padding}, {groups} groups",
    )


def _draw_pooling(
    reducer: Function, rng: random.Random, image: _Image, derivative: str
) -> Operation:
    rank = len(image.sizes)
    window, stride = rng.choice(
        ((2, 2), (2, 2), (3, 2), (3, 1), (3, 1), (2, 1), (4, 4), (5, 1), (7, 3), (13, 1))
    )
    windows, strides, dilation = (window,) * rank, (stride,) * rank, 1
    padding: Any = rng.choice(("SAME", "VALID"))
    form = rng.choice(("plain",) * 8 + ("global", "one axis", "prefix", "dilated"))
    if form == "global":
        windows, strides, padding = image.sizes, image.sizes, "VALID"
    elif form in ("one axis", "prefix"):
        length = image.sizes[-1] if form == "prefix" else rng.choice((3, 9, 31, 101))
        windows, strides = (*(1,) * (rank - 1), length), (1,) * rank
        padding = image.arrange((0, 0), [(n - 1, 0) for n in windows], (0, 0))
    elif form == "dilated" and (derivative == "fwd" or reducer is lax.add):
        dilation = rng.choice((2, 5))

    def pool(x: jax.Array) -> jax.Array:
        limits = jnp.iinfo(x.dtype) if x.dtype.kind in "iu" else None
        low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
        start = np.array({lax.add: 0, lax.max: low, lax.min: high}[reducer], x.dtype)
        window_shape, steps = (image.arrange(1, values, 1) for values in (windows, strides))
        dilations = image.arrange(1, (dilation,) * rank, 1)
        return lax.reduce_window(x, start, reducer, window_shape, steps, padding, None, dilations)

    taps = math.prod(image.shape) * math.prod(windows)
    taps //= math.prod(strides) if derivative == "fwd" or reducer is not lax.add else 1
    text = f"window {image.arrange(1, windows, 1)}, stride {strides[0]}, dilation {dilation}"
    return Operation(pool, (image.shape,), taps, f"{text}, padding {padding}")


def _draw_resize(nearest: bool, rng: random.Random, image: _Image, derivative: str) -> Operation:
    method = "nearest" if nearest else rng.choice(_RESIZE_METHODS)
    scale = rng.choice((2, 2, 2, 4, 0.5, 0.5, 0.25, rng.uniform(0.2, 1), rng.uniform(1, 3)))
    sizes = [max(1, round(n * scale)) for n in image.sizes]
    shape, antialias = image.arrange(image.batch, sizes, image.channels), rng.random() < 0.7
    function = partial(jax.image.resize, shape=shape, method=method, antialias=antialias)
    # Stock JAX interpolates with a dense matrix for each axis.
    matrix = 0 if nearest else max(image.sizes) * max(sizes)
    taps = 16 * matrix + (0 if nearest else math.prod(shape) * max(image.sizes) / 16)
    return Operation(function, (image.shape,), taps, f"{method} to {shape}, antialias {antialias}")


# For each kind: its share of the draws, how it is drawn, and its derivatives.
_KINDS: dict[str, tuple[int, Function, tuple[str, ...]]] = {
    "conv": (9, _draw_convolution, ("fwd", "fwd", "dx", "dw")),
    "sum": (3, partial(_draw_pooling, lax.add), ("fwd", "fwd", "dx")),
    "max": (3, partial(_draw_pooling, lax.max), ("fwd", "fwd", "fwd", "dx", "dx", "jvp")),
    "min": (1, partial(_draw_pooling, lax.min), ("fwd", "fwd", "dx")),
    "resize": (3, partial(_draw_resize, False), ("fwd", "fwd", "dx")),
    "nearest": (2, partial(_draw_resize, True), ("fwd", "fwd", "dx")),
}


def draw_equation(seed: int) -> Equation:
    rng = random.Random(seed)
    (kind,) = rng.choices(list(_KINDS), [share for share, _, _ in _KINDS.values()])
    _, draw_operation, derivatives = _KINDS[kind]
    derivative, context = rng.choice(derivatives), rng.choice(_CONTEXTS)
    dtypes = ["float32"] * 8 + ["bfloat16", rng.choice(("bfloat16", "float16"))]
    if kind in ("max", "min", "nearest") and derivative == "fwd":
        dtypes += ["uint8", "int32"]
    dtype = rng.choice(dtypes)
    while True:
        elements = 2 ** rng.triangular(4, 23, 20)
        count = rng.choice((2, 8, 50, 400, 2000)) if context in ("loop", "vmap") else 1
        if elements < 8 * count:
            continue
        operation = draw_operation(rng, _draw_image(rng, elements / count), derivative)
        sizes = [count * math.prod(shape) for shape in (*operation.shapes, _get_shape(operation))]
        changes = kind == "conv" or "window" in operation.description or sizes[0] != sizes[-1]
        if (
            changes
            and min(sizes)
            and max(sizes) <= _MAX_ELEMENTS
            and count * operation.taps <= _MAX_TAPS
        ):
            break
    mapped = [0] if kind != "conv" else rng.choice(([0], [0], [1], [0, 1]))
    if derivative != "fwd":
        mapped.append(len(operation.shapes))
    inner = context != "loop" and rng.random() < 0.5
    name = f"equation/{kind}-{seed}/{context}/{dtype}/{derivative}"
    positions = tuple(mapped) if count > 1 else ()
    return Equation(name, operation, dtype, derivative, context, count, positions, inner)
