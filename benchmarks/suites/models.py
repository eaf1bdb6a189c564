"""Training steps and conv-ReLU-pool blocks, where a custom call also ends XLA's fusions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.harness import compare, inputs
from benchmarks.harness.agreement import require_same
from benchmarks.harness.jitted import Jitted, jitted, jitted_passes
from benchmarks.harness.machine import ON_GPU
from benchmarks.harness.trial import Trial
from benchmarks.peers import stock_jax
from benchmarks.suites import networks
from benchmarks.suites.networks import Layers, Library

_LEARNING_RATE = 0.1
# A difference in rounding flips some ReLUs, and each layer below magnifies it in the gradient.
_STEP_TOLERANCE = 0.05


class Model(NamedTuple):
    kind: str
    network: Callable[[Layers, Array], Array]
    shape: tuple[int, ...]
    dtype: str = "float32"
    backward: bool = True

    @property
    def name(self) -> str:
        passes = "f+b" if self.backward else "fwd"
        return f"{self.kind}/{self.network.__name__}/NHWC/{passes}"


MODELS = [
    Model("step", networks.resnet18, (64, 224, 224, 3) if ON_GPU else (4, 160, 160, 3)),
    Model("step", networks.unet, (16, 256, 256, 3) if ON_GPU else (2, 128, 128, 3)),
    *(
        Model(
            "block",
            network,
            (64 if ON_GPU else 4, 112, 112, 32),
            "bfloat16" if ON_GPU else "float32",
            backward,
        )
        for network in (networks.conv_relu_max, networks.conv_relu_avg)
        for backward in (False, True)
    ),
]


def prepare(model: Model) -> Trial:
    x = inputs.values(model.shape, model.dtype)
    weights: list[np.ndarray] = []
    y = jax.eval_shape(lambda x: model.network(Layers(stock_jax.operator, weights), x), x)
    build = _step if model.kind == "step" else _block
    ours, stock = (
        build(model, library, x, weights, y) for library in (compare.operator, stock_jax.operator)
    )
    require_same(ours.results(), stock.results(), _STEP_TOLERANCE if model.kind == "step" else None)
    contenders = {"jaxops": ours, "jax": stock}
    if ON_GPU and model.kind == "block":
        native = functools.partial(compare.operator, implementation="native")
        contenders |= compare.kernels_alone(ours, build(model, native, x, weights, y))
    for contender in contenders.values():
        contender.costs["transposes"] = contender.count(" transpose(")
    # The differences are a few percent, so they need more samples than an operator's.
    return Trial(model.name, f"{model.shape} {model.dtype}", contenders, budgets=20)


def _block(
    model: Model, library: Library, x: np.ndarray, weights: list[np.ndarray], y: Any
) -> Jitted:
    cotangent = inputs.values(y.shape, y.dtype, seed=3) if model.backward else None
    return jitted_passes(
        lambda x, *weights: model.network(Layers(library, list(weights)), x),
        (x, *weights),
        cotangent,
        differentiated=1 + len(weights),
    )


def _step(
    model: Model, library: Library, x: np.ndarray, weights: list[np.ndarray], y: Any
) -> Jitted:
    """One step of gradient descent on a cross-entropy loss."""

    def loss(weights: list[Array], x: Array, labels: Array) -> Array:
        logits = model.network(Layers(library, weights), x)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels, -1).mean()

    def step(weights: list[Array], x: Array, labels: Array) -> list[Array]:
        gradients = jax.grad(loss)(weights, x, labels)
        return [w - _LEARNING_RATE * g for w, g in zip(weights, gradients, strict=True)]

    def updates(stepped: list[Array]) -> list[np.ndarray]:
        return [np.asarray(new) - old for new, old in zip(stepped, weights, strict=True)]

    labels = np.random.default_rng(0).integers(0, y.shape[-1], (*y.shape[:-1], 1), np.int32)
    return dataclasses.replace(jitted(step, (weights, x, labels)), to_numpy=updates)
