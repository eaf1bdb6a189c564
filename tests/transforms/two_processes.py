"""python -m tests.transforms.two_processes PORT INDEX: one of two that share each batch."""

import functools
import sys

import tests.conftest  # noqa: F401  (its settings come before JAX is imported)

# isort: split
import jax
from jax.sharding import NamedSharding
from jaxlib import _jax

from tests.cases.typical import ENGINES
from tests.support.checks import assert_close
from tests.support.compare import with_gradients
from tests.transforms.meshes import mesh, specs_of

# JAX has no setting that keeps Gloo on loopback.
gloo = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(
    address,
    num_processes=2,
    process_id=int(sys.argv[2]),
    cluster_detection_method="deactivate",
    coordinator_bind_address=address,
)

devices = mesh("Auto", (2, 1))
for case in ENGINES:
    arrays = case.arrays()
    shardings = [NamedSharding(devices, spec) for spec in specs_of(case, "a")]
    spread = [
        jax.make_array_from_callback(a.shape, sharding, a.__getitem__)
        for a, sharding in zip(arrays, shardings, strict=True)
    ]
    actual, expected = (
        jax.tree.leaves(with_gradients(case, "native", *a)) for a in (spread, arrays)
    )
    assert not actual[0].is_fully_replicated
    for found, whole in zip(actual, jax.device_get(expected), strict=True):
        (own,) = found.addressable_shards
        assert_close(own.data, whole[own.index])
print("agreed")
