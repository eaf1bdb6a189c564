"""Single convolutions with no mask, against eager PyTorch with channels last."""

import functools
import math
import random
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
import torch.nn.functional as F

import jaxops
from benchmarks.harness import inputs
from benchmarks.harness.agreement import require_same
from benchmarks.harness.jitted import jitted_passes
from benchmarks.harness.trial import Job, Trial
from benchmarks.peers import Contender
from benchmarks.peers.torch_layers import TorchLayers

_SEEDS = range(100, 124)
_PRODUCTS = (5e7, 1e9)
_MOST_ELEMENTS = 4e6
_SIDES = {1: (200, 8000), 2: (7, 160), 3: (6, 32)}


class Layer(NamedTuple):
    """A convolution. If it is `transposed`, the layer goes from its output to its input."""

    label: str
    shape: tuple[int, ...]
    features: int
    window: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    transposed: bool = False

    @property
    def padding(self) -> int:
        return 0 if self.window == self.stride else (self.window - 1) * self.dilation // 2

    def name(self, backward: bool) -> str:
        return f"layer/{self.label}/{'f+b' if backward else 'fwd'}"


LAYERS = [
    Layer("3x3-64", (8, 56, 56, 64), 64, 3),
    Layer("3x3-512", (8, 7, 7, 512), 512, 3),
    Layer("3x3-16", (4, 128, 128, 16), 16, 3),
    Layer("3x3-strided", (8, 28, 28, 128), 256, 3, 2),
    Layer("3x3-dilated", (4, 33, 33, 128), 128, 3, dilation=2),
    Layer("7x7-small-map", (8, 11, 11, 28), 120, 7),
    Layer("1x1-widening", (8, 56, 56, 64), 256, 1),
    Layer("1x1-narrowing", (8, 14, 14, 1024), 256, 1),
    Layer("stem-7x7", (8, 224, 224, 3), 64, 7, 2),
    Layer("stem-3x3", (8, 224, 224, 3), 32, 3, 2),
    Layer("depthwise-3x3", (8, 56, 56, 144), 144, 3, groups=144),
    Layer("depthwise-3x3-strided", (8, 56, 56, 144), 144, 3, 2, 144),
    Layer("depthwise-5x5", (8, 28, 28, 240), 240, 5, groups=240),
    Layer("depthwise-7x7", (8, 56, 56, 96), 96, 7, groups=96),
    Layer("depthwise-7x7-strided", (4, 81, 81, 24), 24, 7, 2, 24),
    Layer("groups-32", (8, 56, 56, 128), 128, 3, groups=32),
    Layer("transposed-4x4", (8, 64, 64, 64), 128, 4, 2, transposed=True),
    Layer("transposed-2x2", (4, 64, 64, 64), 128, 2, 2, transposed=True),
    Layer("1d-5", (8, 2000, 64), 64, 5),
    Layer("3d-3x3x3", (2, 32, 32, 32, 32), 32, 3),
    Layer("3d-stem", (2, 32, 32, 32, 1), 16, 3),
]


def draw(seed: int) -> Layer:
    """A layer that nobody tuned for."""
    rng = random.Random(seed)

    def log_uniform(low: float, high: float) -> int:
        return round(low * (high / low) ** rng.random())

    while True:
        rank = rng.choices((1, 2, 3), (1, 8, 1))[0]
        sizes = [log_uniform(*_SIDES[rank])] * rank
        window, stride = rng.choice((1, 3, 3, 3, 5, 7)), rng.choice((1, 1, 2))
        channels, features = (
            rng.choice((8 * log_uniform(2, 64), log_uniform(3, 200))) for _ in "io"
        )
        groups = rng.choice((1, 1, 1, channels, math.gcd(channels, 16)))
        features = features if groups == 1 else channels
        dilation = rng.choice((1, 1, 1, 2)) if stride == 1 else 1
        shape = (rng.choice((1, 2, 4, 8, 16)), *sizes, channels)
        results = math.prod(shape[:-1]) // stride**rank * features
        products = results * window**rank * max(channels // groups, 8)
        if (
            _PRODUCTS[0] < products < _PRODUCTS[1]
            and max(results, math.prod(shape)) < _MOST_ELEMENTS
        ):
            return Layer(f"random-{seed}", shape, features, window, stride, groups, dilation)


def jobs() -> dict[str, Job]:
    return {
        layer.name(backward): functools.partial(prepare, layer, backward)
        for layer in (*LAYERS, *map(draw, _SEEDS))
        for backward in (False, True)
    }


def prepare(layer: Layer, backward: bool) -> Trial:
    """The backward pass finds the gradients of the image and of the kernel."""
    rank = len(layer.shape) - 2
    window, image = [layer.window] * rank, jax.ShapeDtypeStruct(layer.shape, np.float32)
    kernel = inputs.values((*window, layer.shape[-1] // layer.groups, layer.features), "float32", 2)
    options: dict[str, Any] = {"dilation": layer.dilation, "groups": layer.groups}

    def conv(x: Any, kernel: Any) -> jax.Array:
        return jaxops.mask_conv(x, kernel, None, layer.stride, layer.padding, **options)

    def transposed(y: Any, kernel: Any) -> jax.Array:
        return jax.linear_transpose(lambda x: conv(x, kernel), image)(y)[0]

    shapes = [layer.shape, jax.eval_shape(conv, image, kernel).shape]
    x, g = (inputs.values(shape, "float32") for shape in shapes[:: -1 if layer.transposed else 1])
    ours = jitted_passes(
        transposed if layer.transposed else conv, (x, kernel), g if backward else None, 2
    )
    function = getattr(F, f"conv{'_transpose' * layer.transposed}{rank}d")
    function = functools.partial(function, stride=layer.stride, padding=layer.padding, **options)
    theirs = _pytorch(function, x, kernel, g if backward else None)
    require_same(ours.results(), theirs.results())
    return Trial(layer.name(backward), repr(layer), {"jaxops": ours, "torch": theirs})


def _pytorch(function: Any, x: np.ndarray, kernel: np.ndarray, g: np.ndarray | None) -> Contender:
    tensors = TorchLayers.image(x), TorchLayers.image(np.moveaxis(kernel, -1, 0))

    def on_host(*results: Any) -> list[np.ndarray]:
        arrays = [result.movedim(1, -1).numpy(force=True) for result in results]
        return arrays[:2] + [np.moveaxis(of_kernel, 0, -1) for of_kernel in arrays[2:]]

    def both(g: Any, *tensors: Any) -> tuple[Any, ...]:
        y = function(*tensors)
        return y, *torch.autograd.grad(y, tensors, g)

    if g is None:
        return Contender(function, tensors, on_host)
    arguments = (TorchLayers.image(g), *(tensor.requires_grad_() for tensor in tensors))
    return Contender(both, arguments, lambda results: on_host(*results))
