"""The harness of the sharding tests: it runs a case on a mesh, and compares with one device."""

import functools
import re

import jax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from tests.support.checks import assert_close
from tests.support.compare import with_gradients

BOTH = ("a", "b")


def mesh(kind, shape=(2, 2)):
    return jax.make_mesh(shape, BOTH, (getattr(AxisType, kind),) * 2)


def specs_of(case, *spec):
    return tuple(P(*spec) if i.batched else P() for i in case.inputs.values())


def run(function, arrays, specs, local=True):
    """Runs on the current mesh. If `local`, devices may exchange nothing but sums."""
    arrays = jax.device_put(tuple(arrays), specs)
    compiled = jax.jit(function).lower(*arrays).compile()
    results = compiled(*arrays)
    if local:
        assert re.findall("all-gather|all-to-all|collective-permute", compiled.as_text()) == []
        assert not jax.tree.leaves(results)[0].is_fully_replicated
    return results


class Wrapped:
    """A case whose call goes through `wrap`, which the gradient then goes through too."""

    def __init__(self, case, wrap):
        self.case, self.wrap, self.differentiated = case, wrap, case.differentiated

    def __call__(self, *arrays, implementation):
        return self.wrap(functools.partial(self.case, implementation=implementation))(*arrays)

    def as_function(self, arrays, implementation):
        return type(self.case).as_function(self, arrays, implementation)


def constrained(specs):
    """A `wrap` that shards inside the program, where the devices need not divide an axis."""
    return lambda f: lambda *arrays: f(*jax.lax.with_sharding_constraint(arrays, specs))


def check(case, implementation, kind, specs, wrap=lambda f: f, local=True, arrays=None):
    arrays = arrays or case.arrays()
    expected = with_gradients(case, None, *arrays)
    with jax.set_mesh(mesh(kind)):
        function = functools.partial(with_gradients, Wrapped(case, wrap), implementation)
        actual = run(function, arrays, specs, local)
        assert_close(actual, expected)
    return actual
