"""The layers of a network, and their form in stock JAX, which is how Flax writes them."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.harness import inputs


class Layers(abc.ABC):
    """Takes each weight from `weights` in the order of use, and adds it there if it is new.

    Both libraries make the same weights, each in its own best layout.
    """

    relu: Callable[[Any], Any]
    relu6: Callable[[Any], Any]
    gelu: Callable[[Any], Any]
    tanh: Callable[[Any], Any]

    def __init__(self, weights: list[Any], training: bool) -> None:
        self._weights, self._used, self._training = weights, 0, training

    def _weight(self, shape: Sequence[int], arrange: Any, spread: float, mean: float = 0) -> Any:
        if self._used == len(self._weights):
            noise = inputs.values(tuple(shape), "float32", self._used)
            self._weights.append(arrange(mean + spread * noise))
        self._used += 1
        return self._weights[self._used - 1]

    def _kernel(self, shape: Sequence[int], arrange: Any = np.asarray) -> Any:
        """`(*window, inputs, outputs)`, with He's variance."""
        return self._weight(shape, arrange, math.sqrt(24 / math.prod(shape[:-1])))

    def _vectors(self, length: int, *means: float, arrange: Any = np.asarray) -> list[Any]:
        return [self._weight([length], arrange, 0.1, mean) for mean in means]

    @abc.abstractmethod
    def channels(self, x: Any) -> int: ...

    @abc.abstractmethod
    def conv(
        self,
        x: Any,
        features: int,
        window: int,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
    ) -> Any: ...

    @abc.abstractmethod
    def conv_transpose(self, x: Any, features: int, window: int, stride: int, crop: int) -> Any: ...

    @abc.abstractmethod
    def max_pool(self, x: Any, window: int, stride: int) -> Any: ...

    @abc.abstractmethod
    def batch_norm(self, x: Any) -> Any:
        """In training it uses the batch's statistics, and keeps no running ones."""

    @abc.abstractmethod
    def layer_norm(self, x: Any) -> Any: ...

    @abc.abstractmethod
    def dense(self, x: Any, features: int) -> Any: ...

    @abc.abstractmethod
    def scale(self, x: Any) -> Any: ...

    @abc.abstractmethod
    def mean(self, x: Any) -> Any:
        """Over the spatial axes."""

    @abc.abstractmethod
    def join(self, a: Any, b: Any) -> Any: ...


def margin(window: int) -> int:
    """The padding on each side, with which an odd window keeps the size."""
    return window // 2 * (window % 2)


class JaxLayers(Layers):
    relu, relu6, tanh = map(staticmethod, (jax.nn.relu, jax.nn.relu6, jnp.tanh))

    def gelu(self, x: Any) -> Any:
        return jax.nn.gelu(x, approximate=False)

    def channels(self, x: Any) -> int:
        return x.shape[-1]

    def conv(
        self,
        x: Any,
        features: int,
        window: int,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
    ) -> Any:
        rank = x.ndim - 2
        kernel = self._kernel([*[window] * rank, x.shape[-1] // groups, features])
        padding, names = [(margin(window),) * 2] * rank, self._names(rank)
        y = lax.conv_general_dilated(x, kernel, [stride] * rank, padding, None, None, names, groups)
        return y + self._along(y, 0)[0] if bias else y

    def conv_transpose(self, x: Any, features: int, window: int, stride: int, crop: int) -> Any:
        rank = x.ndim - 2
        kernel = self._kernel([*[window] * rank, x.shape[-1], features])
        padding = [(window - 1 - crop,) * 2] * rank
        return lax.conv_transpose(x, kernel, [stride] * rank, padding, None, self._names(rank))

    def max_pool(self, x: Any, window: int, stride: int) -> Any:
        def spatial(value: Any, otherwise: Any) -> list[Any]:
            return [otherwise, *[value] * (x.ndim - 2), otherwise]

        padding = spatial((margin(window),) * 2, (0, 0))
        return lax.reduce_window(
            x, -np.inf, lax.max, spatial(window, 1), spatial(stride, 1), padding
        )

    def batch_norm(self, x: Any) -> Any:
        if self._training:
            return self._normalized(x, *self._moments(x, tuple(range(x.ndim - 1))))
        return self._normalized(x, *self._along(x, 0, 1))

    def layer_norm(self, x: Any) -> Any:
        return self._normalized(x, *self._moments(x, (x.ndim - 1,)))

    def dense(self, x: Any, features: int) -> Any:
        return x @ self._kernel([x.shape[-1], features]) + self._along(x, 0, length=features)[0]

    def scale(self, x: Any) -> Any:
        return x * self._along(x, 0.1)[0]

    def mean(self, x: Any) -> Any:
        return x.mean(range(1, x.ndim - 1))

    def join(self, a: Any, b: Any) -> Any:
        return jnp.concatenate([a, b], -1)

    def _names(self, rank: int) -> tuple[str, str, str]:
        spatial = "DHW"[-rank:]
        return f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"

    def _along(self, x: Any, *means: float, length: int = 0) -> list[Any]:
        vectors = self._vectors(length or x.shape[-1], *means)
        return [lax.expand_dims(vector, range(x.ndim - 1)) for vector in vectors]

    def _moments(self, x: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
        mean, squares = (a.mean(axes, keepdims=True) for a in (x, jnp.square(x)))
        return mean, jnp.maximum(0, squares - jnp.square(mean))

    def _normalized(self, x: Any, mean: Any, variance: Any) -> Any:
        scale, bias = self._along(x, 1, 0)
        return (x - mean) * (lax.rsqrt(variance + 1e-5) * scale) + bias
