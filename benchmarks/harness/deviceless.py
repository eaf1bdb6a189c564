"""Compiles for an H100 that is not there, and reads the compiled program.

It needs the `thorough` extra and `JAX_PLATFORMS=cpu`, but no card, driver or cuDNN.
XLA does no autotuning here.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import topologies

_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  l2_cache_size: 52428800
  memory_bandwidth: 3350000000000
  device_memory_size: 80000000000
}
"""


@functools.lru_cache(4)
def cards(count: int) -> jax.sharding.Mesh:
    """One machine with `count` H100s, along the axis "cards"."""
    machine = topologies.get_topology_desc(
        platform="cuda", topology=f"1x1x{count}", target_config=_H100
    )
    return jax.sharding.Mesh(machine.devices, "cards")


def compiled(function: Callable[..., Any], *arrays: Any, **options: Any) -> jax.stages.Compiled:
    """Compiles `function` for one card. Only the shapes and dtypes of `arrays` are read."""
    card = jax.NamedSharding(cards(1), jax.P())
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=card), arrays)
    return jax.jit(function, **options).lower(*shapes).compile()
