"""Whole models under `accelerate`, against themselves without it, and against eager PyTorch."""

import dataclasses
import gc
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.harness import inputs
from benchmarks.harness.agreement import require_same
from benchmarks.harness.jitted import jitted
from benchmarks.harness.machine import ON_GPU
from benchmarks.harness.trial import Job, Trial
from benchmarks.peers import Contender
from benchmarks.peers.torch_layers import TorchLayers
from benchmarks.suites.architectures import (
    ARCHITECTURES,
    LEARNING_RATE,
    Architecture,
    in_stock_jax,
    step,
)
from jaxops import accelerate

# A difference in rounding flips some ReLUs, and each layer below magnifies it in the gradient.
_STEP_TOLERANCE = 0.05
# On a GPU, JAX and PyTorch round the factors of each layer to TF32, with 10 bits after the point.
_INFERENCE_TOLERANCE = 0.02 if ON_GPU else None
_GPU_BATCHES = 8


def jobs() -> dict[str, Job]:
    return {
        _name(architecture, training): partial(prepare, architecture, training)
        for architecture in ARCHITECTURES
        for training in (False, True)
    }


def _name(architecture: Architecture, training: bool) -> str:
    return f"model/{architecture.network.__name__}/{'f+b' if training else 'fwd'}"


def prepare(architecture: Architecture, training: bool) -> Trial:
    """In training, `"jaxops"` wraps the whole step and `"model"` only the model in it."""
    batch, *image = architecture.shape
    x = inputs.values((batch * (_GPU_BATCHES if ON_GPU else 1), *image), "float32")
    model, weights, y = in_stock_jax(architecture.network, training, x)
    target = inputs.values(y.shape, "float32", seed=3) if training else None
    functions: dict[str, Any] = {"jaxops": accelerate(model), "jax": model}
    if training:
        whole = step(model)
        functions = {"jaxops": accelerate(whole), "model": step(accelerate(model)), "jax": whole}
    arguments = jax.device_put((weights, x, target) if training else (weights, x))
    contenders: dict[str, Contender] = {}
    jitted(jax.numpy.negative, [x])  # the first compilation of a process starts the compiler
    for name, function in functions.items():
        jax.clear_caches()  # or the first would pay for tracing what the others share
        gc.collect()
        contenders[name] = jitted(function, arguments)
        if training:
            contenders[name] = dataclasses.replace(
                contenders[name], to_numpy=partial(_moves, weights)
            )
    contenders["torch"] = _pytorch(architecture, x, target)
    ours, *others = (contender.results() for contender in contenders.values())
    for theirs in others:
        require_same(ours, theirs, _STEP_TOLERANCE if training else _INFERENCE_TOLERANCE)
    return Trial(_name(architecture, training), f"{x.shape} float32", contenders, budgets=30)


def _moves(before: list[Any], after: list[Any]) -> list[np.ndarray]:
    """How far each weight has moved, which is the same in any layout."""
    changes = (np.asarray(new) - np.asarray(old) for old, new in zip(before, after, strict=True))
    return [np.array([np.sqrt(np.square(change).sum()) for change in changes])]


def _pytorch(architecture: Architecture, x: np.ndarray, target: np.ndarray | None) -> Contender:
    weights: list[Any] = []

    def model(x: Any) -> Any:
        return architecture.network(TorchLayers(weights, target is not None), x)

    def descend(x: Any, target: Any) -> list[Any]:
        gradients = torch.autograd.grad(torch.nn.functional.mse_loss(model(x), target), weights)
        with torch.no_grad():
            return torch._foreach_add(weights, gradients, alpha=-LEARNING_RATE)

    def on_host(tensors: Any) -> list[np.ndarray]:
        return [tensor.numpy(force=True) for tensor in tensors]

    image = TorchLayers.image(x)
    if target is None:
        return Contender(torch.no_grad()(model), (image,), lambda y: on_host([y.movedim(1, -1)]))
    model(image)
    for weight in weights:
        weight.requires_grad_()
    arguments = (image, TorchLayers.image(target))
    return Contender(descend, arguments, lambda new: _moves(on_host(weights), on_host(new)))
