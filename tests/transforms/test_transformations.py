"""Every operator under JAX's transformations. Both implementations must take each, and agree."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.flatten_util import ravel_pytree

import jaxops
from jaxops import backends
from jaxops.engines.indexed import follow
from jaxops.primitive.factory import Call, NativePrimitive
from tests.cases.typical import CASES, ENGINES
from tests.support.checks import assert_close, assert_equal
from tests.support.compare import with_gradients
from tests.support.processes import run

IMPLEMENTATIONS = [None, "reference"]


def every(cases):
    return pytest.mark.parametrize("case", cases, ids=repr)


def test_the_typical_cases_have_every_operator():
    assert {case.op for case in CASES} == set(jaxops.__all__) - {
        "Convention",
        "accelerate",
        "export_checks",
    }


@pytest.mark.parametrize(("flag", "value"), [(jax.debug_nans, np.nan), (jax.debug_infs, np.inf)])
def test_debug_flags_name_the_kernel_that_made_the_value(flag, value):
    finite = jnp.ones((1, 4, 4, 1), jnp.bfloat16)
    invalid = finite.at[0, 0, 0, 0].set(value)
    with flag(True):
        assert_equal(jaxops.avg_pool(finite, 2, 2), finite[:, :2, :2])
        with pytest.raises(FloatingPointError, match=rf"\({value}\) encountered in jaxops_"):
            jaxops.avg_pool(invalid, 2, 2)


def loss(f):
    return lambda x: jnp.sin(f(x)).sum()


def second_derivatives(f, x):
    """Forward over reverse, reverse over reverse and reverse over forward."""
    return (
        jax.hessian(loss(f))(x),
        jax.grad(lambda x: (jax.grad(loss(f))(x) ** 2).sum())(x),
        jax.grad(lambda x: jax.jvp(loss(f), [x], [jnp.cos(x)])[1])(x),
    )


def per_example(f, x):
    """Hessian-vector products and Jacobians. Every differentiated array is mapped."""
    xs = jnp.stack([x, -x])
    products = jax.vmap(lambda x, v: jax.jvp(jax.grad(loss(f)), [x], [v])[1])(xs, jnp.cos(xs))
    return products, jax.vmap(jax.jacfwd(f))(xs)


def control_flow(f, x):
    @jax.checkpoint
    def step(x, on):
        return x * (1 + jax.lax.cond(on, loss(f), jnp.sum, x) / 1000), None

    return jax.grad(lambda x: jax.lax.scan(step, x, jnp.array([True, False, True]))[0].sum())(x)


@every(ENGINES)
@pytest.mark.parametrize("transform", [second_derivatives, per_example, control_flow])
def test_derivatives_compose(case, transform):
    def under(implementation):
        function, primals = case.as_function(case.arrays(), implementation)
        x, unravel = ravel_pytree(primals)
        return jax.jit(functools.partial(transform, lambda x: function(*unravel(x))))(x)

    assert_close(*map(under, IMPLEMENTATIONS))


@every([case for case in CASES if case.differentiated and (case.linear or case.op == "mask_conv")])
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_linear_transpose_is_the_pullback(case, implementation):
    x, *others = case.arrays()
    options = {} if case.op != "mask_conv" else dict.fromkeys(("bias", "base"))
    given = {**dict(zip(list(case.inputs)[1:], others, strict=True)), **case.options, **options}

    def f(x, implementation=implementation):
        return getattr(jaxops, case.op)(x, **given, implementation=implementation)

    y, pullback = jax.vjp(functools.partial(f, implementation=None), x)
    assert_close(jax.linear_transpose(f, x)(y), pullback(y))


def subsets(case):
    """All of the arrays, and each alone."""
    positions = tuple(range(len(case.inputs)))
    return list(dict.fromkeys([positions, *((i,) for i in positions)]))


@pytest.mark.parametrize(
    ("case", "implementation", "mapped"),
    [(case, None, mapped) for case in CASES for mapped in subsets(case)]
    + [(case, "reference", subsets(case)[-1]) for case in ENGINES],
    ids=repr,
)
def test_nested_vmap_is_a_loop(case, implementation, mapped):
    """The outer map is over a last axis of `mapped`, and the inner one over a second axis of x."""
    rng, first = case.rng(), mapped[0]
    draws = [[case.arrays(rng) for _ in range(2)] for _ in range(3)]

    def argument(i, outer, inner):
        return draws[outer if i in mapped else 0][inner if i == first else 0][i]

    def stacked(i):
        def row(outer):
            both = [argument(i, outer, inner) for inner in range(2)]
            return np.stack(both, 1) if i == first else both[0]

        return np.stack([row(outer) for outer in range(3)], -1) if i in mapped else row(0)

    positions = range(len(case.inputs))
    f = functools.partial(with_gradients, case, implementation)
    f = jax.vmap(f, [1 if i == first else None for i in positions])
    f = jax.vmap(f, [-1 if i in mapped else None for i in positions])
    actual = jax.device_get(jax.jit(f)(*map(stacked, positions)))
    for at in np.ndindex(3, 2):
        expected = with_gradients(case, None, *(argument(i, *at) for i in positions))
        assert_close(jax.tree.map(lambda a, at=at: a[at], actual), expected)


@every(CASES)
@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
def test_donation_and_x64_change_nothing(case):
    arrays = case.arrays()
    expected = with_gradients(case, None, *arrays)
    donating = jax.jit(
        functools.partial(with_gradients, case, None), donate_argnums=range(len(arrays))
    )
    with jax.enable_x64():
        assert_equal(donating(*map(jnp.array, arrays)), expected)
        assert_close(case(*arrays, implementation="reference"), expected[0])


@every(CASES)
def test_disable_jit_changes_nothing(case):
    arrays = case.arrays()
    expected = with_gradients(case, None, *arrays)
    with jax.disable_jit():
        assert_close(with_gradients(case, None, *arrays), expected)


@every(CASES)
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_weak_types_and_numpy_doubles_count_as_float32(case, implementation):
    def types(convert):
        arrays = [convert(a) if a.dtype == np.float32 else a for a in case.arrays()]
        results = jax.eval_shape(functools.partial(with_gradients, case, implementation), *arrays)
        return [(r.shape, r.dtype) for r in jax.tree.leaves(results)]

    expected = types(jnp.asarray)
    assert types(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=True)) == expected
    assert types(lambda a: a.astype(np.float64)) == expected


def exported(case, implementation, platforms):
    """The results and gradients for any size of batch."""
    (batch,) = export.symbolic_shape("b")
    shapes = [
        jax.ShapeDtypeStruct((batch, *i.shape[1:]) if i.batched else i.shape, i.dtype)
        for i in case.inputs.values()
    ]
    checks = jaxops.export_checks() if implementation is None else ()
    f = jax.jit(functools.partial(with_gradients, case, implementation))
    return export.export(f, platforms=platforms, disabled_checks=checks)(*shapes)


@pytest.mark.kernels
@every(CASES)
def test_export_takes_a_symbolic_batch(case):
    arrays = [
        a[:3] if i.batched else a for a, i in zip(case.arrays(), case.inputs.values(), strict=True)
    ]
    assert_equal(exported(case, None, None).call(*arrays), with_gradients(case, None, *arrays))


@every(ENGINES)
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_export_serves_several_platforms(case, implementation):
    arrays = case.arrays()
    found = exported(case, implementation, ("cpu", "tpu", "rocm"))
    assert ("@jaxops_" in found.mlir_module()) == (implementation is None)
    assert_close(found.call(*arrays), with_gradients(case, None, *arrays))


def test_an_export_of_another_version_gets_an_error_that_names_it():
    case = ENGINES[2]
    saved = exported(case, None, None)
    assert f"jaxops_weighted_of_version_{backends.VERSION}" in saved.mlir_module()
    other = "9" * len(backends.VERSION)
    module = saved.mlir_module_serialized.replace(backends.VERSION.encode(), other.encode())
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"of_version_{other}"):
        dataclasses.replace(saved, mlir_module_serialized=module).call(*case.arrays())


class Scale(NativePrimitive):
    """A product, whose author has given no rule for the second factor."""

    def batch_rank(self, x, factor):
        return x.ndim

    def results(self, x, factor):
        return [(x.shape, x.dtype)]

    def call(self, backend, x, factor):
        return Call({})

    def reference(self, x, factor):
        return [x * factor]

    def transpose(self, g, x, factor, **params):
        return self(g, factor, **params)


@pytest.mark.parametrize("through", ["primitive", "follow"])
def test_an_undefined_derivative_is_an_error(through):
    scale, x, options = Scale("scale"), np.float32([2, 3]), {"implementation": "reference"}

    def f(x, factor):
        if through == "follow":
            return follow(scale, x, factor, **options).sum()
        return scale(x, factor, **options)[0].sum()

    assert_equal(jax.grad(f)(x, 2 * x), 2 * x)
    for derivative in (jax.grad(f, 1), jax.jacfwd(f, 1), jax.grad(f, (0, 1))):
        with pytest.raises(TypeError, match="jaxops_scale has no derivative in its operand 1"):
            derivative(x, x)


@pytest.mark.thorough
def test_the_persistent_cache_serves_another_process(tmp_path):
    script = f"""
import jax, tests.conftest
from tests.cases.typical import ENGINES
from tests.support.compare import with_gradients
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda name, **_: print(name.rpartition("/")[2]))
print([jax.tree.map(lambda a: a.tolist(), with_gradients(c, None, *c.arrays())) for c in ENGINES])
"""
    first, second = (run("-c", script).splitlines() for _ in range(2))
    assert first.count("cache_misses") == second.count("cache_hits") == len(ENGINES)
    assert first[-1] == second[-1]
