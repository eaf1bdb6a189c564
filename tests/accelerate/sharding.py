"""`accelerate` on a mesh. `test_transformations.py` runs this file with four devices."""

import jax
import pytest
from jax import P

from jaxops import accelerate
from tests.accelerate.checks import kernels, noise, stock_operations, with_gradients
from tests.accelerate.test_transformations import W, block
from tests.support.checks import assert_close
from tests.transforms.meshes import BOTH, mesh, run

X = noise(4, 8, 8, 4)


def model(x, w):
    return jax.image.resize(block(x, w), (len(x), 16, 12, 4), "linear")


def manual(f):
    return jax.shard_map(f, in_specs=(P(BOTH), P()), out_specs=P(BOTH))


@pytest.mark.parametrize("order", ["model", "step"])
@pytest.mark.parametrize(
    ("kind", "f"), [("Auto", model), ("Explicit", block), ("Auto", manual(model))]
)
def test_a_sharded_batch_stays_where_it_is(order, kind, f):
    def loss(x, w):
        return (f(x, w) ** 2).sum(axis=(1, 2, 3))

    def pulled_back(f):
        return lambda x, w: jax.vjp(f, x, w)[1](f(x, w))

    with jax.set_mesh(mesh(kind)):
        ours = pulled_back(accelerate(loss)) if order == "model" else accelerate(pulled_back(loss))
        specs = (P(BOTH), P())
        found, expected = (run(g, (X, W), specs) for g in (ours, pulled_back(loss)))
        lowered = jax.jit(ours).lower(*jax.device_put((X, W), specs))
    assert_close(found, expected)
    assert jax.tree.map(jax.typeof, found) == jax.tree.map(jax.typeof, expected)
    assert "conv_kernel_gradient" in kernels(lowered)
    # The halves of a resize's gradient lie in two shard_maps, where no rule sees both.
    assert stock_operations(lowered) <= ({"dot_general"} if order == "step" else set())


def test_inside_shard_map():
    with jax.set_mesh(mesh("Explicit")):
        found, expected = (
            run(jax.grad(lambda x, w, f=f: manual(f)(x, w).sum(), (0, 1)), (X, W), (P(BOTH), P()))
            for f in (accelerate(model), model)
        )
    assert_close(found, expected)


@pytest.mark.parametrize("specs", [(P(None, "a"), P()), (P("a"), P(None, None, None, "b"))])
def test_any_other_sharding_gives_the_same_numbers(specs):
    with jax.set_mesh(mesh("Auto")):
        found = run(accelerate(with_gradients(model)), (X, W), specs, local=False)
    assert_close(found, with_gradients(model)(X, W))
