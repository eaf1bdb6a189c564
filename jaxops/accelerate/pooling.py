"""Rules for `lax.reduce_window`, and for the equations that are its derivatives."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import primitives

from jaxops import dtypes
from jaxops.accelerate.operations import CANCELED_SCOPE
from jaxops.accelerate.site import Replacement, Site, require, require_fixed
from jaxops.accelerate.windows import Fitted, along, fit, prepared
from jaxops.engines.maximum import maximum
from jaxops.engines.weighted import transposed_sum, weighted
from jaxops.plans import pooling
from jaxops.plans.plan import Plan
from jaxops.plans.pooling import Sliding
from jaxops.primitive.swap import Function, Unsuitable

_MAX_STORED_WINDOWS = 2**20  # along one axis; a larger table takes seconds to compute


def window_sum(site: Site, constants: int = 0) -> Replacement:
    require(site.result.dtype in dtypes.FLOATS, f"there is no kernel that sums {site.result.dtype}")
    if not constants and (found := _sum_gradient(site)):
        return found
    axes, order = _axes(site.params, site.operands[0]), site.stored_order(0)

    def fast(x: jax.Array) -> jax.Array:
        x = prepared(x, axes.items())
        return _slide(x, axes, order, lambda x, plan: weighted(x, plan, x.dtype, None))

    return site.replacement("a sum of windows", fast, (0,), constants=constants)


def window_max(site: Site) -> Replacement:
    extreme = _extreme(site, 0, True)
    return site.replacement("a maximum of windows", extreme, (), on_gpu=_pays_on_gpu(site))


def window_min(site: Site) -> Replacement:
    return site.replacement("a minimum of windows", _extreme(site, 0, False), ())


def window_reduction(site: Site) -> Replacement:
    """JAX makes this of a reduction that it does not recognise, as when `jnp` gives the start."""
    body, start = site.params["jaxpr"], site.constant(-1) if len(site.operands) == 2 else None
    plain = len(body.eqns) == 1 and list(body.eqns[0].invars) == list(body.invars)
    reducer = plain and list(body.eqns[0].outvars) == list(body.outvars) and body.eqns[0].primitive
    if reducer is primitives.add_p and start == 0:
        return window_sum(site, constants=1)
    if reducer not in (primitives.max_p, primitives.min_p) or start is None:
        raise Unsuitable("it is not a sum from zero, or a maximum or minimum from a constant")
    largest = reducer is primitives.max_p
    extreme = _extreme(site, 0, largest)

    def fast(x: jax.Array) -> jax.Array:
        return (jnp.maximum if largest else jnp.minimum)(extreme(x), np.array(start, x.dtype))

    # Its derivative is that of `lax.max`, which shares a tie, and no kernel has that rule.
    return site.replacement("an extreme of windows", fast, None, constants=1)


def select_and_gather(site: Site) -> Replacement:
    extreme = _extreme(site, 1, site.params["select_prim"] is primitives.ge_p)

    def fast(t: jax.Array, x: jax.Array) -> jax.Array:
        return jax.jvp(extreme, (x,), (t,))[1]

    return _derivative(site, "the tangent of max pooling", fast)


def select_and_scatter(site: Site) -> Replacement:
    extreme = _extreme(site, 1, site.params["select_prim"] is primitives.ge_p)

    def fast(g: jax.Array, x: jax.Array) -> jax.Array:
        return jax.vjp(extreme, x)[1](g)[0]

    return _derivative(site, "the gradient of max pooling", fast)


def _derivative(site: Site, name: str, fast: Function) -> Replacement:
    first, second = (operand.dtype for operand in site.operands)
    require(first == second and first in dtypes.FLOATS, "its operands are not of one float type")
    return site.replacement(name, fast, (0,), on_gpu=_pays_on_gpu(site))


def _pays_on_gpu(site: Site) -> bool:
    """Only a channels-last maximum does.

    XLA would transpose around any other layout, and the division after a sum or the negations
    around a minimum would be further passes over memory.
    """
    largest = site.params.get("select_prim") is not primitives.le_p
    last = site.stored_order(-1)[-1:]
    return largest and [site.params["window_dimensions"][axis] for axis in last] == [1]


def _extreme(site: Site, position: int, largest: bool) -> Function:
    """Max or min pooling of the operand at `position`."""
    x, order = site.operands[position], site.stored_order(position)
    floats = x.dtype in dtypes.FLOATS
    require(floats or x.dtype.kind in "biu", f"there is no kernel that compares {x.dtype}")
    axes = _axes(site.params, x)
    flip: Function = (lambda x: x) if largest else jnp.negative if floats else jnp.invert

    def fast(x: jax.Array) -> jax.Array:
        x = prepared(flip(x), axes.items(), dtypes.lowest(x.dtype))
        return flip(_slide(x, axes, order, lambda x, plan: maximum(x, plan, None)[0]))

    return fast


def _sum_gradient(site: Site) -> Replacement | None:
    """JAX spreads a cotangent out with zeros, and sums that with a stride of 1.

    That is the transpose of a sum with a stride, which never sees the zeros.
    """
    pad, params = site.source(0, primitives.pad_p), site.params
    ones = {*params["window_strides"], *params["base_dilation"]} == {1}
    if not (pad and pad.constant(1) == 0 and ones and not any(map(any, params["padding"]))):
        return None
    axes = {}
    for i, (low, high, holes) in enumerate(pad.params["padding_config"]):
        window, dilation = params["window_dimensions"][i], params["window_dilation"][i]
        if (window, low, high, holes) != (1, 0, 0, 0):
            require_fixed(*site.result.shape[i:])
            reach = (window - 1) * dilation
            axes[i] = _fit_window(
                site.result.shape[i], window, holes + 1, dilation, (reach - low, reach - high)
            )
    if not axes or 0 in pad.operands[0].shape or any(any(a.preparation) for a in axes.values()):
        return None

    order = pad.stored_order(0)

    def fast(g: jax.Array) -> jax.Array:
        return _slide(g, axes, order, lambda g, plan: transposed_sum(g, plan, None))

    return site.replacement("the gradient of a sum of windows", fast, (0,), before=pad)


def _axes(params: Mapping[str, Any], x: Any) -> dict[int, Fitted]:
    """The axes that the operation changes."""
    ones = (1,) * x.ndim
    settings = zip(
        params["window_dimensions"],
        params["window_strides"],
        params.get("window_dilation", ones),
        params["padding"],
        params.get("base_dilation", ones),
        strict=True,
    )
    axes = {}
    for i, (window, stride, dilation, padding, spread) in enumerate(settings):
        if (window, stride, *padding, spread) != (1, 1, 0, 0, 1):
            require_fixed(*x.shape[i:])
            axes[i] = _fit_window(x.shape[i], window, stride, dilation, padding, spread)
    require(any(axis.sliding.window > 1 for axis in axes.values()), "its windows have one cell")
    return axes


def _fit_window(*settings: Any) -> Fitted:
    """`fit`, for a plan. That stores each window near an edge, and one for all the others."""
    axis = fit(*settings)
    window = axis.sliding
    edge_windows = (window.extent + max(window.low, window.high)) // window.stride
    stored_windows = min(window.m, 4 * edge_windows)
    require(
        stored_windows <= _MAX_STORED_WINDOWS,
        f"its plan would store {stored_windows} windows, over the limit of {_MAX_STORED_WINDOWS}",
    )
    return axis


def _slide(
    x: jax.Array,
    axes: Mapping[int, Fitted],
    order: list[int],
    engine: Callable[[jax.Array, Plan], jax.Array],
) -> jax.Array:
    """Works on `x` as it is stored, in `order`.

    Equinox moves the channels last to pool, and back. This undoes both moves, so XLA drops them.
    """
    if [axis for axis in order if axis in axes] != sorted(axes):  # which would break ties otherwise
        order = list(range(x.ndim))

    def apply(x: jax.Array, found: list[Fitted | None]) -> jax.Array:
        sizes = x.shape[-1 - len(found) : -1]
        windows = (a.sliding if a else Sliding(n, 1) for a, n in zip(found, sizes, strict=True))
        return engine(x, Plan(tuple(pooling.sliding(s, divide=False) for s in windows), 1))

    added, moves = [i for i in range(x.ndim) if i not in order], np.argsort(order)
    with jax.named_scope(CANCELED_SCOPE):
        stored = lax.squeeze(x, added).transpose(np.argsort(moves).tolist())
    y = along(stored, {order.index(i): axis for i, axis in axes.items()}, apply)
    with jax.named_scope(CANCELED_SCOPE):
        return lax.expand_dims(y.transpose(moves.tolist()), added)


RULES = {
    primitives.reduce_window_sum_p: window_sum,
    primitives.reduce_window_max_p: window_max,
    primitives.reduce_window_min_p: window_min,
    primitives.reduce_window_p: window_reduction,
    primitives.select_and_gather_add_p: select_and_gather,
    primitives.select_and_scatter_add_p: select_and_scatter,
}
