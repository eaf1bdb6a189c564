"""Real models of Flax, Equinox and Keras keep their values and gradients."""

import functools
import logging
import re

import equinox as eqx
import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest
from flax import nnx

import jaxops
from jaxops import accelerate
from tests.accelerate.checks import PAGE, noise, with_gradients
from tests.support.checks import assert_close, assert_equal

RECIPES = dict(
    re.findall(r"^### (.*?)\n.*?^```python\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)
)


@pytest.fixture(autouse=True)
def settings_of_users(caplog):
    caplog.set_level(logging.INFO, "jaxops")
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def replaced(caplog):
    """The kinds of work that were replaced, of which none may have been left."""
    assert [message for message in caplog.messages if message.startswith("left")] == []
    return {m.rpartition(", ")[2] for m in caplog.messages if m.startswith("replaced")}


def compare(loss, *arguments):
    """Each of a network's layers adds its own rounding, hence ten times the error of one sum."""
    expected = jax.jit(jax.value_and_grad(loss))(*arguments)
    for ours in (jax.value_and_grad(accelerate(loss)), accelerate(jax.value_and_grad(loss))):
        assert_close(jax.jit(ours)(*arguments), expected, tolerance=1e-4)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return x + nn.Conv(8, (3, 3), kernel_dilation=2, feature_group_count=8)(nn.gelu(x)), None


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.Conv(8, (5, 5), 2, padding="CIRCULAR")(x), (3, 3), (2, 2), "SAME")
        stack = nn.scan(nn.remat(Block), {"params": 0}, split_rngs={"params": True}, length=2)
        x = nn.avg_pool(stack()(x, None)[0], (3, 3), padding="SAME", count_include_pad=False)
        x = jax.image.resize(nn.ConvTranspose(6, (3, 3), (2, 2))(x), (2, 16, 20, 6), "bilinear")
        return nn.Conv(4, (3,), padding="CAUSAL")(x)


def test_flax_linen(caplog):
    x = noise(2, 24, 24, 3)
    compare(
        lambda p: jnp.square(Linen().apply(p, x)).mean(),
        jax.jit(Linen().init)(jax.random.key(0), x),
    )
    assert replaced(caplog) == {
        "a convolution",
        "a transposed convolution",
        "the gradient of a convolution's kernel",
        "a maximum of windows",
        "the gradient of max pooling",
        "a sum of windows",
        "the gradient of a sum of windows",
        "a linear resize",
        "the gradient of a linear resize",
    }


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(4, 4, (3, 3, 3), use_bias=False, rngs=rngs)
        self.tied = self.conv
        self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)

    def __call__(self, x):
        x = self.dropout(nnx.silu(self.norm(self.conv(x))))
        return self.tied(nnx.max_pool(x, (2, 2, 2), (2, 2, 2)))


@pytest.mark.parametrize("order", ["step", "step, with no jit", "around jit", "model"])
def test_flax_nnx_updates_its_statistics_and_its_optimizer(caplog, order):
    def step(model, optimizer, x, wrap=lambda f: f):
        loss, gradients = nnx.value_and_grad(lambda m: jnp.square(wrap(m)(x)).mean())(model)
        optimizer.update(model, gradients)
        return loss

    def trained(step):
        model = Nnx(nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
        losses = [step(model, optimizer, noise(2, 4, 6, 6, 4, seed=seed)) for seed in (1, 2)]
        return losses, nnx.to_pure_dict(nnx.state((model, optimizer), nnx.Not(nnx.RngKey)))

    ours = {
        "step": nnx.jit(accelerate(step)),
        "step, with no jit": accelerate(step),
        "around jit": accelerate(nnx.jit(step)),
        "model": nnx.jit(functools.partial(step, wrap=accelerate)),
    }[order]
    assert_close(trained(ours), trained(nnx.jit(step)), tolerance=1e-4)
    assert "a convolution" in replaced(caplog)


def test_an_nnx_model_from_outside_a_trace_may_be_read():
    model, x = Nnx(nnx.Rngs(0)), noise(2, 4, 6, 6, 4)
    model.eval()
    before = jax.tree.leaves(nnx.state(model, nnx.BatchStat))
    compare(lambda x: jnp.square(accelerate(model)(x)).mean(), x)
    assert_equal(jax.tree.leaves(nnx.state(model, nnx.BatchStat)), before)


def test_what_an_nnx_model_adds_or_counts_is_kept():
    class Counting(nnx.Module):
        def __init__(self):
            self.calls = jnp.zeros(())

        def __call__(self, x, total):
            self.calls += 1
            total[...] += x
            self.seen = nnx.Intermediate(2 * x)

    model, total = Counting(), nnx.Variable(jnp.zeros(()))
    for x in (3.0, 4.0):
        accelerate(model)(x, total)
    assert (model.calls, total[...], model.seen.get_value()) == (2, 7, 8)


def test_an_nnx_model_from_outside_a_trace_may_not_be_changed():
    with pytest.raises(flax.errors.TraceContextError):
        jax.jit(accelerate(Nnx(nnx.Rngs(0))))(noise(2, 4, 6, 6, 4))


def test_equinox(caplog):
    keys = jax.random.split(jax.random.key(0), 3)
    layers = [
        eqx.nn.Conv2d(3, 8, 3, 2, 1, key=keys[0]),
        eqx.nn.MaxPool2d(3, 2, use_ceil=True),
        eqx.nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2, key=keys[1]),
        eqx.nn.Lambda(jax.nn.silu),
        eqx.nn.AvgPool2d(2, 2),
        eqx.nn.Lambda(lambda x: jax.image.resize(x, (4, 12, 12), "nearest")),
        eqx.nn.Conv2d(4, 4, 3, groups=4, key=keys[2]),
    ]
    arrays, rest = eqx.partition(eqx.nn.Sequential(layers), eqx.is_array)
    x = noise(2, 3, 24, 24)
    compare(lambda arrays: jnp.square(jax.vmap(eqx.combine(arrays, rest))(x)).mean(), arrays)
    assert {"the gradient of max pooling", "the gradient of a nearest resize"} < replaced(caplog)


@pytest.mark.parametrize("pool", [eqx.nn.MaxPool2d(3, 2, 1), eqx.nn.AvgPool2d(2, 2)])
def test_equinox_pools_with_no_transpose(pool):
    x, step = noise(2, 3, 8, 10), with_gradients(jax.vmap(pool))
    program = jax.jit(accelerate(step)).lower(x).compile()
    assert_close(program(x), step(x))
    assert not re.findall(r" (?:transpose|copy)\(", program.as_text())


def test_keras_applications(caplog):
    with keras.StatelessScope(initialize_variables=False):  # which would compile for each shape
        model = keras.applications.MobileNet((32, 32, 3), 0.25, weights=None, include_top=False)

    def value(variable, seed):
        if len(variable.shape) == 1:
            return 0.1 * noise(*variable.shape, seed=seed) + (
                variable.name in ("gamma", "moving_variance")
            )
        inputs = 9 if "dw" in variable.path else np.prod(variable.shape[:-1])
        return noise(*variable.shape, seed=seed) * np.float32(2 / inputs) ** 0.5

    weights, statistics = (
        [value(variable, seed) for seed, variable in enumerate(variables)]
        for variables in (model.trainable_variables, model.non_trainable_variables)
    )
    x = noise(2, 32, 32, 3)
    compare(lambda w: jnp.square(model.stateless_call(w, statistics, x)[0]).mean(), weights)
    assert sum(message.endswith(", a convolution") for message in caplog.messages) == 2 * 27
    assert "the gradient of a convolution's kernel" in replaced(caplog)


@pytest.mark.parametrize("framework", ["Flax linen", "Flax NNX", "Equinox", "Keras"])
def test_each_recipe_gives_what_it_would_without_jaxops(caplog, monkeypatch, framework):
    def result():
        names = {}
        exec(compile(RECIPES[framework], "accelerate.md", "exec"), names)
        return names["y"]

    found = result()
    assert {"a convolution", "the gradient of a convolution's kernel"} <= replaced(caplog)
    monkeypatch.setattr(jaxops, "accelerate", lambda f: f)
    assert_close(found, result(), tolerance=1e-4)
