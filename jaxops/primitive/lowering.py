"""Lowers a primitive to its custom call, in a form that XLA can shard, or else to its reference."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, Primitive, jaxprs_in_params
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike

from jaxops import backends
from jaxops.arguments import Implementation
from jaxops.engines.choice import xla_is_faster
from jaxops.plans.plan import Shape
from jaxops.primitive.shardy_rule import sharding_rule

if TYPE_CHECKING:
    from jaxops.primitive.factory import NativePrimitive

_REGISTERED: dict[Primitive, NativePrimitive] = {}


def register(p: NativePrimitive) -> None:
    _REGISTERED[p.primitive] = p
    mlir.register_lowering(p.primitive, functools.partial(_lower, p, "other"))
    for name in ("cpu", "cuda"):
        mlir.register_lowering(p.primitive, functools.partial(_lower, p, name), platform=name)
    for target in (p.name, backends.exported_name(p.name, backends.VERSION)):
        jax.ffi.register_ffi_target_as_batch_partitionable(target)


def calls_a_kernel(jaxpr: Jaxpr, platform: str) -> bool:
    """Whether some of `jaxpr` would run on a kernel, on a platform that has them."""
    for equation in jaxpr.eqns:
        if p := _REGISTERED.get(equation.primitive):
            avals = [operand.aval for operand in equation.invars]
            if _wants_kernel(p, platform, *avals, **equation.params):
                return True
        elif any(calls_a_kernel(inner, platform) for inner in jaxprs_in_params(equation.params)):
            return True
    return False


def like(aval: Any, shape: Shape, dtype: DTypeLike) -> Any:
    """An abstract value on the mesh of `aval`, which varies over the same manual axes."""
    sharding = aval.sharding.update(spec=PartitionSpec())
    return aval.update(shape=shape, dtype=np.dtype(dtype), weak_type=False, sharding=sharding)


def _lower(p: NativePrimitive, platform: str, ctx: Any, *operands: Any, **params: Any) -> Any:
    if function := p.expansion(_device_count(ctx), *ctx.avals_in, **params):
        return mlir.lower_fun(function, multiple_results=False)(ctx, *operands)
    wanted = _wants_kernel(p, platform, *ctx.avals_in, **params)
    implementation = params.pop("implementation")
    if wanted and _has_kernels(platform, implementation, ctx):
        return (_partial_sums if p.summing else _custom_call)(p, platform, ctx, *operands, **params)
    reference = functools.partial(p.reference, **params)
    return mlir.lower_fun(reference, multiple_results=True)(ctx, *operands)


def _wants_kernel(
    p: NativePrimitive, platform: str, *avals: Any, implementation: Implementation, **params: Any
) -> bool:
    if implementation is None:
        return not xla_is_faster(platform, p.work(*avals, **params))
    return implementation == "native"


def _custom_call(p: NativePrimitive, platform: str, ctx: Any, *operands: Any, **params: Any) -> Any:
    call = p.call(backends.MODULES[platform].backend, *ctx.avals_in, **params)
    batch = ctx.avals_in[0].shape[: p.batch_rank(*ctx.avals_in, **params)]
    isolated = _isolated if platform == "cuda" else list
    values = [*isolated(operands), *map(mlir.ir_constant, call.tables)]
    avals_in = [*ctx.avals_in, *(ShapedArray(t.shape, t.dtype) for t in call.tables)]
    avals_out = list(ctx.avals_out)
    if call.scratch:
        avals_out.append(ShapedArray((*batch, call.scratch), np.dtype(np.uint8)))

    sharding, devices = {}, _device_count(ctx)
    if devices > 1 and batch:
        # XLA splits the leading axes of every operand alike, so each shard needs its own copy
        # of those that have no batch axes.
        copies = tuple(min(n, devices) if isinstance(n, int) else devices for n in batch)
        shared = {*p.shared(**params), *range(len(operands), len(values))}
        for i in shared:
            values[i], avals_in[i] = _repeat(ctx, values[i], avals_in[i], copies)
        sharding = _sharding_attributes(len(batch), avals_in, avals_out, shared)

    exporting = ctx.module_context.lowering_parameters.for_export
    lowering = jax.ffi.ffi_lowering(
        backends.exported_name(p.name, backends.VERSION) if exporting else p.name,
        extra_attributes=sharding,
        operand_output_aliases=dict(call.aliases),
    )
    inner = ctx.replace(avals_in=avals_in, avals_out=avals_out)
    results = lowering(inner, *values, **call.attributes, version=backends.VERSION)
    return isolated(results[: len(ctx.avals_out)])


def _partial_sums(
    p: NativePrimitive, platform: str, ctx: Any, *operands: Any, **params: Any
) -> Any:
    """Cuts a batch axis from the summed ones, for sharding to split, and has XLA add its parts."""
    (result,), first = ctx.avals_out, ctx.avals_in[0]
    begin = p.batch_rank(*ctx.avals_in, **params)
    end = begin + params["summed"]
    terms = math.prod(first.shape[begin:end])
    fixed = all(isinstance(n, int) for n in first.shape)
    parts = math.gcd(terms, _device_count(ctx)) if fixed else 1
    if parts == 1:
        return _custom_call(p, platform, ctx, *operands, **params)

    split = (*first.shape[:begin], parts, terms // parts)
    avals = [ShapedArray((*split, *aval.shape[end:]), aval.dtype) for aval in ctx.avals_in]
    values = [
        stablehlo.reshape(mlir.ir.RankedTensorType.get(aval.shape, x.type.element_type), x)
        for aval, x in zip(avals, operands, strict=True)
    ]
    partial = like(result, (*split[:-1], *result.shape[begin:]), result.dtype)
    inner = ctx.replace(avals_in=avals, avals_out=[partial])
    sums = _custom_call(p, platform, inner, *values, **{**params, "summed": 1})
    add = mlir.lower_fun(lambda x: x.sum(begin), multiple_results=False)
    return add(ctx.replace(avals_in=[partial]), *sums)


def _has_kernels(platform: str, implementation: Implementation, ctx: Any) -> bool:
    """Where there are none, `"native"` is an error, and a GPU's user gets a warning."""
    obstacle = backends.obstacle(platform)
    if obstacle and implementation == "native":
        raise ValueError(
            "implementation='native' needs kernels, and this computation is for "
            f"{', '.join(ctx.module_context.platforms)}: {obstacle}."
        )
    if obstacle and platform == "cuda":
        _warn_once(f"{obstacle}. Until then, it runs its slower jax.numpy reference on a GPU.")
    return obstacle is None


@functools.lru_cache(4)
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def _isolated(values: Sequence[Any]) -> list[Any]:
    """Gives each value a buffer of its own.

    On a GPU, XLA would fuse a slice of an operand, or an update by a result, into the call. The
    kernel would then get a pointer into another buffer, misaligned or overlapping its input.
    """
    return [stablehlo.OptimizationBarrierOp([value]).results[0] for value in values]


def _device_count(ctx: Any) -> int:
    """The number of devices over which XLA's partitioner may split a call."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.ShardingContext):
        return context.num_devices
    sizes = context.mesh.shape.items()
    return int(np.prod([size for name, size in sizes if name not in context.manual_axes]))


def _repeat(ctx: Any, value: Any, aval: Any, copies: Shape) -> tuple[Any, Any]:
    broadcast = functools.partial(jax.lax.broadcast, sizes=copies)
    (repeated,) = jax.make_jaxpr(broadcast)(aval).out_avals
    inner = ctx.replace(avals_in=[aval], avals_out=[repeated])
    return mlir.lower_fun(broadcast, multiple_results=False)(inner, value)[0], repeated


def _sharding_attributes(
    batch_rank: int, avals_in: Sequence[Any], avals_out: Sequence[Any], shared: Collection[int]
) -> dict[str, Any]:
    """The attributes that let XLA and Shardy split the batch axes, and no others."""
    attributes = {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_rank)})
    }
    operands, results = ([aval.shape for aval in avals] for avals in (avals_in, avals_out))
    if rule := sharding_rule(batch_rank, operands, results, shared):
        attributes["sdy.sharding_rule"] = mlir.ir.Attribute.parse(rule)
    return attributes
