"""Channels-last networks whose pooling and resize can be jaxops's or stock JAX's."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.harness import inputs
from benchmarks.harness.case import Case

Library = Callable[[Case], Callable[..., Array]]


class Layers:
    """Takes each weight from `weights` in the order of use, and adds it there if it is new."""

    def __init__(self, library: Library, weights: list[Any]) -> None:
        self._library, self._weights, self._used = library, weights, 0

    def _weight(self, shape: tuple[int, ...], dtype: Any) -> Array:
        if self._used == len(self._weights):
            scale = math.sqrt(24 / math.prod(shape[:-1]))  # He's variance, for noise within ±0.5
            self._weights.append(
                (inputs.values(shape, "float32", self._used) * scale).astype(dtype)
            )
        self._used += 1
        return self._weights[self._used - 1]

    def conv(self, x: Array, features: int, window: int = 3, stride: int = 1) -> Array:
        kernel = self._weight((window, window, x.shape[-1], features), x.dtype)
        layouts = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, layouts)

    def normed_conv(self, x: Array, features: int, window: int = 3, stride: int = 1) -> Array:
        return jax.nn.standardize(self.conv(x, features, window, stride), (0, 1, 2))

    def op(self, op: str, x: Array, **options: Any) -> Array:
        batch, *spatial, channels = x.shape
        return self._library(
            Case("", op, (batch, channels, *spatial), options, dtype=x.dtype.name)
        )(x)


def resnet18(layers: Layers, x: Array) -> Array:
    x = jax.nn.relu(layers.normed_conv(x, 64, 7, 2))
    x = layers.op("max_pool", x, window_shape=3, strides=2, padding=1)
    for features in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = features // x.shape[-1]
        y = layers.normed_conv(jax.nn.relu(layers.normed_conv(x, features, 3, stride)), features)
        x = jax.nn.relu(y + (x if stride == 1 else layers.normed_conv(x, features, 1, stride)))
    return layers.conv(layers.op("adaptive_avg_pool", x, output_size=(1, 1)), 1000, 1)


def unet(layers: Layers, x: Array) -> Array:
    def double(x: Array, features: int) -> Array:
        for _ in range(2):
            x = jax.nn.relu(layers.normed_conv(x, features))
        return x

    skips = []
    for features in (16, 32, 64):
        skips.append(double(x, features))
        x = layers.op("max_pool", skips[-1], window_shape=2, strides=2)
    x = double(x, 64)
    for skip in reversed(skips):
        x = layers.op("resize", x, size=skip.shape[1:3])
        x = double(jnp.concatenate([skip, x], -1), max(skip.shape[-1] // 2, 16))
    return layers.conv(x, 8, 1)


def conv_relu_max(layers: Layers, x: Array) -> Array:
    x = jax.nn.relu(layers.conv(x, 64))
    return layers.op("max_pool", x, window_shape=3, strides=2, padding=1)


def conv_relu_avg(layers: Layers, x: Array) -> Array:
    x = jax.nn.relu(layers.conv(x, 64, 1))
    return layers.op("avg_pool", x, window_shape=2, strides=2)
