"""Compares an accelerated function with itself under stock JAX."""

import contextlib
import re
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import accelerate
from jaxops.accelerate import cost
from tests.support.checks import assert_close

PAGE = Path(__file__).parents[2] / "docs" / "accelerate.md"
_STOCK = r"stablehlo\.(convolution|reduce_window|select_and_scatter|dot_general|gather)\b"

_forcing_kernels = jax.make_user_context(False)  # keeps such programs apart in JAX's caches


@contextlib.contextmanager
def force_kernels():
    """Within it, whatever a kernel can take is lowered to that kernel, however small it is."""
    with mock.patch.object(cost, "require_gain", lambda *_: None), _forcing_kernels(True):
        yield


def noise(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(jnp.dtype(dtype))


def kernels(lowered):
    return set(re.findall(r"custom_call @jaxops_([a-z_]*[a-z])", lowered.as_text()))


def stock_operations(lowered):
    return set(re.findall(_STOCK, lowered.as_text()))


def with_gradients(f):
    """`f` with its gradients in every argument, for a cotangent that has no symmetry."""

    def both(*arguments):
        y, pullback = jax.vjp(f, *arguments)
        return y, pullback(jax.tree.map(lambda a: noise(*a.shape, dtype=a.dtype, seed=9), y))

    return both


def check(f, *arguments, transform=lambda f: f, **closeness):
    """Accelerates `f` inside `transform` and outside it. No stock operation may remain."""
    expected = jax.jit(transform(f))(*arguments)
    for ours in (transform(accelerate(f)), accelerate(transform(f))):
        lowered = jax.jit(ours).lower(*arguments)
        assert kernels(lowered)
        assert not stock_operations(lowered)
        assert_close(lowered.compile()(*arguments), expected, **closeness)
