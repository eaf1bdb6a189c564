"""Explicit sharding, which puts a mesh into every array's type."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec


def automatically(function: Callable[..., Any], arrays: dict[str, Any]) -> Any:
    """Calls `function(**arrays)` with every explicit mesh axis made automatic.

    So no engine or reference needs a sharding rule for types, and the arrays need not be sharded
    alike. An axis of a result is sharded as that of the first array, if it has the same length.
    """
    types = [jax.typeof(array) for array in jax.tree.leaves(list(arrays.values()))]
    meshes = [jax.sharding.get_abstract_mesh(), *(t.sharding.mesh for t in types)]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(**arrays)

    def sharded(result: jax.Array) -> jax.Array:
        axes = zip(types[0].sharding.spec, types[0].shape, result.shape, strict=False)
        spec = PartitionSpec(*(names if n == m else None for names, n, m in axes))
        return jax.sharding.reshard(result, NamedSharding(mesh, spec))

    def call(arrays: dict[str, jax.Array]) -> Any:
        automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
        with jax.sharding.use_abstract_mesh(automatic):
            results = function(**jax.sharding.reshard(arrays, PartitionSpec()))
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.tree.map(sharded, results)

    # A `shard_map` over some of the axes cannot save an array of another mesh for the gradient.
    return (jax.checkpoint(call) if mesh.manual_axes else call)(arrays)
