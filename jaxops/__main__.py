"""`python -m jaxops` checks an installation, and times a small model under `accelerate`."""

import functools
import math
import sys
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxops
from jaxops.backends import MODULES

_TOLERANCE = 1e-4

Run = Callable[[], list[Array]]


def with_jaxops(x: Array, implementation: Any = None) -> Array:
    y = jaxops.max_pool(x, 3, 2, "SAME", implementation=implementation)
    y = jaxops.avg_pool(y, 2, 2, implementation=implementation)
    return jaxops.resize(y, x.shape[1:3], "linear", implementation=implementation)


def inputs() -> list[np.ndarray]:
    """Sixteenths multiply and add exactly, so rounding cannot change which cell wins a maximum."""
    rng, shapes = np.random.default_rng(0), ((4, 128, 128, 3), (3, 32))
    return [rng.integers(-64, 64, shape).astype(np.float32) / 16 for shape in shapes]


def step(layers: Callable[[Array], Array]) -> Callable[[Array, Array], Any]:
    """Gives the gradients of a loss in the model's input and its weight, and its output."""

    def loss(x: Array, weight: Array) -> tuple[Array, Array]:
        y = layers(jnp.matmul(x, weight, precision="highest"))
        return jnp.square(y).mean(), y

    return jax.grad(loss, (0, 1), has_aux=True)


def _unet(kernels: list[Array], x: Array) -> Array:
    """The loss of a small U-Net with a depthwise and a transposed convolution, in stock JAX."""
    stem, depthwise, pointwise, up, head = kernels
    names = ("NHWC", "HWIO", "NHWC")

    def conv(x: Array, kernel: Array) -> Array:
        groups = x.shape[-1] // kernel.shape[2]
        return jnp.tanh(
            lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, names, groups)
        )

    skip = conv(x, stem)
    y = lax.reduce_window(skip, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
    y = conv(conv(y, depthwise), pointwise)
    y = lax.conv_transpose(y, up, (2, 2), "SAME", dimension_numbers=names)
    return jnp.square(conv(y + skip, head) - x).mean()


def _unet_inputs() -> tuple[list[Array], Array]:
    rng = np.random.default_rng(0)
    shapes = ((3, 3, 3, 32), (3, 3, 1, 32), (1, 1, 32, 64), (2, 2, 64, 32), (3, 3, 32, 3))
    kernels = [rng.normal(0, math.prod(s[:3]) ** -0.5, s).astype(np.float32) for s in shapes]
    return jax.device_put((kernels, rng.standard_normal((4, 64, 64, 3), np.float32)))


def _compile(function: Callable[..., Any], *arguments: Any) -> Run:
    jitted = jax.jit(function)
    return lambda: jax.block_until_ready(jax.tree.leaves(jitted(*arguments)))


def _backend() -> str:
    device = jax.devices()[0]
    platform = device.client.platform_version.lower()
    module = MODULES.get("cuda" if "cuda" in platform else device.platform)
    kernels = module.__name__ if module else "the jax.numpy reference (no native kernels for it)"
    return f"{kernels} on {device.device_kind}, with jax {jax.__version__}"


def _milliseconds(run: Run) -> float:
    return 1e3 * min(timeit.repeat(run, number=1, repeat=6))


def _agree(name: str, found: Sequence[Any], expected: Sequence[Any], oracle: str) -> bool:
    # In NumPy, because a maximum in XLA can drop a NaN.
    pairs = zip(*jax.device_get((found, expected)), strict=True)
    error = np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])
    verdict = "matches" if error <= _TOLERANCE else "DOES NOT MATCH"
    print(f"  {name} {verdict} {oracle} (relative error {error:.1e})")
    return bool(error <= _TOLERANCE)


def _operators_agree() -> bool:
    x, weight = map(jnp.asarray, inputs())
    print(f"Operators: max_pool, avg_pool and resize, on {x.shape}")
    ours, reference = (
        _compile(step(functools.partial(with_jaxops, implementation=choice)), x, weight)()
        for choice in (None, "reference")
    )
    results = zip(("input gradient", "weight gradient", "output"), ours, reference, strict=True)
    verdicts = [_agree(name, [a], [b], "the reference") for name, a, b in results]
    return all(verdicts)


def main() -> int:
    print(f"Back end: {_backend()}")
    if not _operators_agree():
        return 1

    kernels, x = _unet_inputs()
    print(f"Model: a small U-Net in stock JAX, on {x.shape}")
    gradient = jax.grad(_unet)
    with jax.default_matmul_precision("highest"):
        ours, stock = (_compile(f, kernels, x) for f in (jaxops.accelerate(gradient), gradient))
        if not _agree("accelerated gradient", ours(), stock(), "stock JAX's"):
            return 1
        fast, slow = _milliseconds(ours), _milliseconds(stock)
    print(f"Forward and backward: {fast:.2f} ms with accelerate, against {slow:.2f} ms without")
    print(f"Speed-up: {slow / fast:.1f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
