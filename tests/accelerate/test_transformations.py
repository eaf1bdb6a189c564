"""`accelerate` among JAX's other transformations, and what must survive it."""

import contextlib
import dataclasses
import functools
import gc
import inspect
import logging
import re
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify

import jaxops
from jaxops import accelerate
from tests.accelerate.checks import check, kernels, noise, stock_operations, with_gradients
from tests.support.checks import assert_close, assert_equal
from tests.support.processes import run

X, W = noise(2, 8, 8, 4), noise(3, 3, 4, 4, seed=1) / 6


def conv(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))


def block(x, w):
    """It keeps the shape of `x`."""
    y = lax.reduce_window(conv(x, w), -np.inf, lax.max, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")
    return jnp.tanh(lax.reduce_window(y, 0.0, lax.add, (1, 2, 2, 1), (1, 1, 1, 1), "SAME") / 4)


def twice(f):
    return lambda x, w: lax.scan(lambda x, _: (f(x, w), None), x, length=2)[0]


def looped(f):
    def body(w, carry):
        return carry[0] + 1, f(carry[1], w)

    return lambda x, w: lax.while_loop(lambda c: c[0] < 2, functools.partial(body, w), (0, x))[1]


def tangent(f):
    return lambda x, w: jax.jvp(f, (x, w), (x[::-1], w[::-1]))[1]


def gradient(f):
    return jax.grad(lambda x, w: jnp.square(f(x, w)).sum(), (0, 1))


def mapped(x_axis, w_axis):
    def transform(f):
        def stacked(a, axis):
            return a if axis is None else jnp.stack([a, -a, a[::-1]], axis)

        return lambda x, w: jax.vmap(f, (x_axis, w_axis))(stacked(x, x_axis), stacked(w, w_axis))

    return transform


TRANSFORMS = {
    "jit": jax.jit,
    "scan": twice,
    "while_loop": looped,
    "cond": lambda f: lambda x, w: lax.cond(x.sum() > 0, f, lambda x, w: -f(x, w), x, w),
    "grad of scan of checkpoint": lambda f: gradient(twice(jax.checkpoint(f))),
    "jvp": tangent,
    "jvp of grad": lambda f: tangent(gradient(f)),
    "grad of grad": lambda f: gradient(lambda x, w: gradient(f)(x, w)[1]),
    "vmap": mapped(2, None),
    "grad of vmap over kernels": lambda f: gradient(mapped(None, 0)(f)),
    "grad of vmap over both": lambda f: gradient(mapped(0, 1)(f)),
    "a gradient for each example": lambda f: mapped(0, None)(gradient(f)),
    "accelerate": accelerate,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_composes_inside_and_outside(name):
    check(block, X, W, transform=TRANSFORMS[name])


def test_linear_transpose():
    check(
        conv, X, W, transform=lambda f: lambda x, w: jax.linear_transpose(lambda x: f(x, w), x)(x)
    )


@pytest.mark.parametrize("disabled", [False, True])
def test_it_runs_without_jit(disabled):
    expected = gradient(block)(X, W)
    with jax.disable_jit(disabled):
        assert_close(gradient(accelerate(block))(X, W), expected)
        assert_close(accelerate(gradient(block))(X, W), expected)


@pytest.mark.parametrize("inner", [block, jax.jit(block)], ids=["plain", "jitted"])
def test_a_second_call_compiles_nothing(inner, caplog):
    x, w = jnp.asarray(X), jnp.asarray(W)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        jax.jit(lambda x: -x)(x)
        assert "Compiling" in caplog.text
        accelerate(inner)(x, w)
        caplog.clear()
        accelerate(inner)(x, w)
    assert "Compiling" not in caplog.text


def test_it_keeps_no_array_or_function_alive():
    x, f = jnp.asarray(X), jax.jit(lambda x, w: block(x, w))
    references = [weakref.ref(x), weakref.ref(f)]
    accelerate(f)(x, W)
    del x, f
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_own_derivative_rules_survive():
    forward, reverse = jax.custom_jvp(conv), jax.custom_vjp(conv)
    forward.defjvp(lambda primals, tangents: (conv(*primals), 3 * tangents[0]))
    reverse.defvjp(lambda x, w: (conv(x, w), w), lambda w, g: (5 * g, 7 * w))
    for f in (forward, reverse):
        check(f, X, W)
        assert_close(with_gradients(accelerate(f))(X, W), with_gradients(f)(X, W))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, gradient, lambda f: jax.jit(twice(f))])
def test_no_tracer_leaks(transform):
    with jax.checking_leaks():
        actual = transform(accelerate(conv))(X, W)
    assert_close(actual, transform(conv)(X, W))


def test_an_eager_call_accelerates_a_function_that_jit_has_cached(caplog):
    f, x, w = jax.jit(lambda x, w: conv(x, w)), jnp.asarray(X), jnp.asarray(W)
    expected = f(x, w)
    with caplog.at_level(logging.INFO, "jaxops"):
        assert_close(accelerate(f)(x, w), expected)
    assert [message.split()[0] for message in caplog.messages] == ["replaced"]


def test_an_eager_call_frees_its_intermediates():
    def f(x, w):
        padded = jnp.pad(conv(x, w), 1)
        reference = weakref.ref(padded)
        del padded
        return reference()

    assert accelerate(f)(X, W) is None


def pull_back_infinities(f):
    return lambda x, w: jax.vjp(lambda x: f(x, w), jnp.zeros_like(x))[1](x)[0]


NAN_SOURCES = {
    "convolution": conv,
    "jitted convolution": jax.jit(conv),
    "sum": lambda x, w: lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1,) * 4, "SAME"),
}


@pytest.mark.parametrize("transform", [lambda f: f, pull_back_infinities], ids=["forward", "vjp"])
@pytest.mark.parametrize("name", NAN_SOURCES)
def test_checkify_finds_a_nan_that_a_kernel_produces(name, transform):
    f = jax.jit(checkify.checkify(transform(accelerate(NAN_SOURCES[name])), checkify.nan_checks))
    assert kernels(f.lower(X, W))
    assert f(X, W)[0].get() is None
    assert "nan generated" in f(np.copysign(np.float32(np.inf), X), W)[0].get()


def test_checkify_ignores_a_nan_in_a_maximum_as_it_does_in_stock_jax():
    def f(x):
        return lax.reduce_window(x, -np.inf, lax.max, (2,))

    for g in (f, accelerate(f)):
        assert checkify.checkify(g, checkify.nan_checks)(jnp.full(3, np.nan))[0].get() is None


def test_debug_nans_names_the_stock_operation():
    x = np.copysign(np.float32(np.inf), X)
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="conv_general_dilated"):
        jax.jit(accelerate(conv))(x, W)


@contextlib.contextmanager
def enable_flag(name):
    before = getattr(jax.config, name)
    jax.config.update(name, True)
    try:
        yield
    finally:
        jax.config.update(name, before)


def with_own_jvp(f):
    wrapped = jax.custom_jvp(f)
    wrapped.defjvp(lambda primals, tangents: (primals[0], 3 * tangents[0]))
    return wrapped


def with_own_vjp(f):
    wrapped = jax.custom_vjp(f)
    wrapped.defvjp(lambda x, w: (x, w), lambda w, g: (5 * g, 7 * w))
    return wrapped


@pytest.mark.parametrize(
    ("flag", "wrap"),
    [
        ("jax_remat3", jax.checkpoint),
        ("jax_custom_jvp3", with_own_jvp),
        ("jax_custom_vjp3", with_own_vjp),
    ],
)
def test_the_hijax_forms_of_transformations_get_kernels(flag, wrap):
    def model(x, w):
        return jax.image.resize(block(x, w)[:, ::2], x.shape, "linear")

    with enable_flag(flag):
        for f in (wrap(model), jax.jit(wrap(model))):
            lowered = jax.jit(accelerate(f)).lower(X, W)
            assert kernels(lowered) == {"conv", "maximum", "weighted"}
            assert not stock_operations(lowered)
        assert_close(lowered.compile()(X, W), model(X, W))
        expected = jax.jit(gradient(f))(X, W)
        assert_close(jax.jit(gradient(accelerate(f)))(X, W), expected)
        assert_close(jax.jit(accelerate(gradient(f)))(X, W), expected)


def test_effects_keep_their_order():
    seen, total = [], jax.new_ref(jnp.zeros(()))

    def f(x, w):
        for step in range(3):
            x = conv(x, w)
            jax.debug.callback(seen.append, step, ordered=True)
            total[...] += 1
        return x

    jax.jit(accelerate(jax.jit(f)))(X, W)
    jax.effects_barrier()
    assert (seen, total[...]) == ([0, 1, 2], 3)


def test_names_survive(caplog):
    def stem(x, w):
        with jax.named_scope("first_layer"):
            return conv(x, w)

    with caplog.at_level(logging.INFO, "jaxops"):
        text = jax.jit(accelerate(stem)).lower(X, W).compile().as_text()
    assert re.search(r'"jaxops_conv".*op_name="jit\(stem\)/first_layer/', text)
    assert caplog.messages == [
        "replaced conv_general_dilated(float32[2,8,8,4], float32[3,3,4,4]) in first_layer, "
        "a convolution"
    ]
    assert inspect.signature(accelerate(stem)) == inspect.signature(stem)


@pytest.mark.parametrize(("policy", "calls"), [("dots_saveable", 1), ("nothing_saveable", 2)])
def test_a_checkpoint_policy_still_sees_a_convolution(policy, calls):
    saving = getattr(jax.checkpoint_policies, policy)
    f = jax.checkpoint(lambda x, w: jnp.sin(conv(x, w)), policy=saving)
    text = jax.jit(with_gradients(accelerate(f))).lower(X, W).as_text()
    assert text.count("@jaxops_conv(") == calls


def test_leaves_that_are_not_arrays_pass_through():
    @dataclasses.dataclass
    class Settings:
        repeats: int

    def f(inputs, *, settings, activation, name):
        x = inputs["x"]
        for _ in range(settings.repeats):
            x = activation(conv(x, inputs["w"]))
        return {"y": x, "others": (settings, name, None, 3, W)}

    options = {"settings": Settings(2), "activation": jax.nn.relu, "name": "a"}
    found, expected = (g({"x": X, "w": W}, **options) for g in (accelerate(f), f))
    assert_close(found["y"], expected["y"])
    assert all(a is b for a, b in zip(found["others"], expected["others"], strict=True))


def test_donation_and_static_arguments():
    def f(x, w, repeats):
        return functools.reduce(conv, [w] * repeats, x)

    x = jnp.array(X)
    y = jax.jit(accelerate(f), static_argnames="repeats", donate_argnames="x")(x, W, repeats=2)
    assert_close(y, f(X, W, 2))
    assert x.is_deleted()


@pytest.mark.parametrize("wrap", ["model", "step"])
def test_a_tpu_gets_the_program_of_stock_jax(wrap):
    def model(x, w):
        return jax.image.resize(block(x, w), (2, 16, 16, 4), "linear")

    def operations(f):
        text = jax.jit(f).trace(X, W).lower(lowering_platforms=("tpu",)).as_text()
        return set(re.findall(r"stablehlo\.\w+", text)), text.count("stablehlo.convolution")

    ours = gradient(accelerate(model)) if wrap == "model" else accelerate(gradient(model))
    assert operations(ours) == operations(gradient(model))


def test_an_export_with_a_symbolic_batch_for_several_platforms():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8, 8, 4"), "float32")
    export = jax.export.export(
        jax.jit(accelerate(gradient(block))),
        platforms=("cpu", "tpu"),
        disabled_checks=jaxops.export_checks(),
    )
    saved = export(shape, W)
    assert "jaxops_conv_kernel_gradient" in saved.mlir_module()
    assert_close(saved.call(X, W), gradient(block)(X, W))


def test_symbolic_spatial_sizes_are_left():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2, 2 * h, 8, 4"), "float32")
    saved = jax.export.export(jax.jit(accelerate(block)))(shape, W)
    assert_equal(saved.call(X, W), jax.jit(block)(X, W))


def test_jaxops_own_operators_are_kept():
    def f(x):
        return jaxops.max_pool(x, 2, 2, implementation="reference") + jaxops.avg_pool(x, 2, 2)

    assert kernels(jax.jit(accelerate(f)).lower(X)) == {"weighted"}


def test_what_is_not_callable_is_refused():
    with pytest.raises(TypeError, match="accelerate: fun must be callable, got ndarray"):
        accelerate(X)


@pytest.mark.thorough
def test_four_devices():
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    run("-m", "pytest", "-q", "--tb=short", "tests/accelerate/sharding.py", **settings)
