"""Decides, for a platform, whether a swap is compiled as its kernels or as its stock operation."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr

from jaxops import backends
from jaxops.accelerate import cost
from jaxops.accelerate.operations import Copy, list_operations
from jaxops.primitive.lowering import calls_a_kernel
from jaxops.primitive.swap import Function, Swap, Unsuitable


def select_kernels(swap: Swap, platform: str, avals: Sequence[Any]) -> Jaxpr:
    """Returns the jaxpr of `swap.fast`, or raises `Unsuitable` if `swap.stock` is to run.

    `swap` and `avals` include every outer transformation, so a `vmap` counts in the estimate.
    """
    if obstacle := backends.obstacle(platform):
        raise Unsuitable(obstacle)
    if platform != "cpu" and not swap.on_gpu:
        raise Unsuitable("a GPU runs XLA's form of it")
    stock = _trace_primitives(swap.stock, avals)
    function, sharding = swap.fast, stock.out_avals[0].sharding
    if axes := sharding.mesh.explicit_axes:  # see `primitive/explicit_axes.py`
        function = jax.sharding.auto_axes(function, axes=axes, out_sharding=sharding)
    try:
        fast = _trace_primitives(function, avals)
        if not calls_a_kernel(fast, platform):
            raise Unsuitable("jaxops leaves such work to XLA")
        fused = [slot in swap.fused_slots for slot in swap.slots]
        if platform == "cpu":
            cost.require_gain(stock, fast, fused)
        _build_transposed_plans(fast)
    except ValueError as error:  # how plans and primitives report their limits
        raise Unsuitable(f"no kernel takes it, as {error}") from error
    return fast


def _trace_primitives(function: Function, avals: Sequence[Any]) -> Jaxpr:
    """Under `jax_custom_jvp3`, only `lojax` shows the primitives inside a custom derivative."""
    return jax.jit(lambda *operands: function(*operands)).trace(*avals).lojax.jaxpr


def _build_transposed_plans(jaxpr: Jaxpr) -> None:
    """Raises the `ValueError` for an oversized table now, which lowering would raise too late."""
    for equation, _ in list_operations(jaxpr):
        if isinstance(equation, Copy):
            continue
        if equation.params.get("transposed") or equation.primitive.name == "jaxops_route":
            for axis in equation.params["plan"].axes:
                if not axis.is_cheaper_untransposed:
                    _ = axis.T
