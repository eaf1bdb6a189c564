"""A function's arguments, closures and bound objects change as they do without `accelerate`."""

import functools

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxops import accelerate
from tests.accelerate.checks import kernels, noise
from tests.support.checks import assert_close
from tests.support.recipes import as_users_have_it

X, SGD = noise(2, 6, 4), optax.sgd(0.1, momentum=0.9)


@pytest.fixture(autouse=True)
def default_promotion():
    with as_users_have_it():
        yield


class Network(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.conv = nnx.Conv(4, 4, 3, use_bias=False, rngs=rngs, kernel_init=self.make_kernel)
        self.tied = self.conv
        self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
        self.calls = nnx.Variable(jnp.zeros(()))

    @staticmethod
    def make_kernel(key, shape, dtype):
        return jnp.asarray(noise(*shape) / 3)

    def __call__(self, x):
        self.calls[...] += 1
        return self.tied(self.norm(self.conv(x)))


def make_carry():
    model = Network()
    return model, nnx.Optimizer(model, SGD, wrt=nnx.Param)


def train(carry):
    model, optimizer = carry
    optimizer.update(model, nnx.grad(lambda model: jnp.square(model(X) - 1).mean())(model))
    return carry


def assert_same_objects(actual, expected):
    """The graphs hold the structure, the shared references and the static attributes."""
    (graph, state), (expected_graph, expected_state) = nnx.split(actual), nnx.split(expected)
    assert graph == expected_graph
    assert_close(nnx.to_pure_dict(state), nnx.to_pure_dict(expected_state), tolerance=1e-4)


def scan_steps(wrap, carry):
    step = wrap(lambda carry, _: (train(carry), None))
    nnx.scan(step, in_axes=(nnx.Carry, 0), out_axes=(nnx.Carry, 0))(carry, jnp.arange(5))


LOOPS = {
    "fori_loop": lambda wrap, carry: nnx.fori_loop(0, 5, wrap(lambda _, c: train(c)), carry),
    "while_loop": lambda wrap, carry: nnx.while_loop(
        wrap(lambda carry: carry[1].step[...] < 5), wrap(train), carry
    ),
    "scan": scan_steps,
    "cond": lambda wrap, carry: nnx.cond(True, wrap(train), wrap(lambda c: c), carry),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_step_that_returns_its_carry_trains_the_callers_model(name):
    actual, expected = make_carry(), make_carry()
    LOOPS[name](accelerate, actual)
    LOOPS[name](lambda f: f, expected)
    assert actual[1].step[...] == (1 if name == "cond" else 5)
    assert_same_objects(actual, expected)


def add_submodule(model, y):
    model.extra = nnx.Dict(scale=nnx.Param(y.sum()))


def delete_attribute(model, y):
    if hasattr(model, "extra"):
        del model.extra


def replace_variable(model, y):
    model.calls = nnx.Variable(y.max())


def untie_layers(model, y):
    model.tied = nnx.clone(model.conv)


def scale_kernel(model, y):
    model.conv.kernel[...] *= jnp.tanh(jnp.abs(y).mean())


MUTATIONS = [
    add_submodule,
    delete_attribute,
    replace_variable,
    untie_layers,
    scale_kernel,
    lambda model, y: model.eval(),
    lambda model, y: model.train(),
    lambda model, y: setattr(model, "mean", nnx.Intermediate(y.mean())),
    lambda model, y: model.calls.set_metadata(tag="counted"),
]
TRANSFORMS = {
    "none": lambda f: f,
    "jit": nnx.jit,
    "remat": nnx.remat,
    "grad": lambda f: nnx.jit(nnx.grad(f, argnums=2)),
    "vmap": lambda f: (
        lambda *args: nnx.vmap(lambda _, *args: f(*args), in_axes=(0, None, None, None))(
            jnp.arange(2), *args
        )
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@settings(max_examples=4)
@given(st.lists(st.sampled_from(MUTATIONS), min_size=1, max_size=4), st.booleans())
def test_any_mutations_are_kept(name, mutations, is_inside):
    def mutate(model, norm, x):
        assert norm is model.norm
        y = model(x)
        for mutation in mutations:
            mutation(model, y)
        return jnp.square(model(x)).mean()

    def run(wrap):
        model, transform = Network(), TRANSFORMS[name]
        before = (model.conv, model.conv.kernel, model.norm)
        function = transform(wrap(mutate)) if is_inside else wrap(transform(mutate))
        result = function(model, model.norm, X)
        after = (model.conv, model.conv.kernel, model.norm)
        return model, result, [a is b for a, b in zip(before, after, strict=True)]

    (model, result, identities), expected = run(accelerate), run(lambda f: f)
    assert_same_objects(model, expected[0])
    assert_close(result, expected[1], tolerance=1e-4)
    assert identities == expected[2]


def test_eval_is_kept():
    model = Network()
    accelerate(lambda model: model.eval())(model)
    assert model.norm.use_running_average


def test_an_attention_cache_is_created():
    attention = nnx.MultiHeadAttention(2, 4, decode=True, rngs=nnx.Rngs(0))
    accelerate(lambda attention: attention.init_cache(X.shape))(attention)
    assert attention.cached_key.shape == (2, 6, 2, 2)


@pytest.mark.parametrize(
    "bind",
    [
        lambda m: m.__call__,
        lambda m: functools.partial(Network.__call__, m),
        lambda m: lambda x: m(x),
    ],
    ids=["method", "partial", "closure"],
)
def test_a_bound_module_is_updated(bind):
    actual, expected = Network(), Network()
    assert_close(accelerate(bind(actual))(X), expected(X), tolerance=1e-4)
    assert_same_objects(actual, expected)
    step = nnx.jit(lambda model, x: accelerate(bind(model))(x))
    assert kernels(step.lower(actual, X)) == {"conv"}


def test_containers_beside_a_module_keep_their_identity_and_get_usable_arrays():
    def record(model, history, *, metrics):
        history.append(model(X))
        metrics["mean"] = history[-1].mean()
        return model, history, metrics

    model, history, metrics = Network(), [], {}
    results = accelerate(record)(model, history, metrics=metrics)
    assert all(a is b for a, b in zip(results, (model, history, metrics), strict=True))
    y = Network()(X)
    assert_close((history, metrics), ([y], {"mean": y.mean()}), tolerance=1e-4, scale=1)


def test_a_side_effect_under_jit_holds_a_value_of_that_jit():
    def step(x):
        outputs = []
        accelerate(lambda x: outputs.append(Network()(x)))(x)
        return outputs[0]

    assert_close(jax.jit(step)(X), Network()(X), tolerance=1e-4)
