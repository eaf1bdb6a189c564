"""Estimates whether a swap's kernels are faster on a CPU than its stock operation."""

import collections
from collections.abc import Iterator, Sequence

from jax.extend.core import Jaxpr

from jaxops.accelerate.kernel_work import count_kernel_work
from jaxops.accelerate.operations import Copy, Work, count_bytes, count_elements, list_operations
from jaxops.accelerate.rates import NANOSECONDS
from jaxops.accelerate.stock_work import count_stock_work
from jaxops.primitive.swap import Unsuitable

# An estimate may be off by a factor of 2, and a wrong replacement is the worse of the two errors.
_MARGIN, _MIN_GAIN_MICROSECONDS = 1.25, 20


def require_gain(stock: Jaxpr, fast: Jaxpr, fused: Sequence[bool]) -> None:
    """Raises `Unsuitable` unless `fast` is estimated to be clearly faster, in twice the memory.

    `fused` says, for each operand and then the result, whether XLA could fuse `stock` with the
    equation on that side.
    """
    arrays = [count_bytes(aval) for aval in (*stock.in_avals, *stock.out_avals)]
    stock_bytes, fast_bytes = (sum(arrays) + _count_temporary_bytes(j) for j in (stock, fast))
    if fast_bytes > 2 * stock_bytes:
        raise Unsuitable(f"the kernels would need {fast_bytes} bytes, and XLA {stock_bytes}")
    stock_time, fast_time = (
        _estimate_microseconds(work) for work in count_work(stock, fast, fused)
    )
    if _MARGIN * fast_time + _MIN_GAIN_MICROSECONDS >= stock_time:
        raise Unsuitable(
            f"the estimates are {stock_time:.0f} µs for XLA and {fast_time:.0f} µs for the kernels"
        )


def count_work(
    stock: Jaxpr, fast: Jaxpr, fused: Sequence[bool]
) -> tuple[collections.Counter[tuple[str, str]], ...]:
    """For `stock` and for `fast`, the count of each kind and unit of `rates.NANOSECONDS`."""
    avals = (*stock.in_avals, *stock.out_avals)
    neighbors = sum(count_bytes(a) for a, is_fused in zip(avals, fused, strict=True) if is_fused)
    totals = []
    for jaxpr in (stock, fast):
        total: collections.Counter[tuple[str, str]] = collections.Counter()
        for (kind, units), repeats in _iterate_work(jaxpr):
            total.update({(kind, unit): count * repeats for unit, count in units.items()})
        totals.append(total)
    # Where XLA calls a library, as for a convolution, its neighbours make their own passes too.
    is_fusing = not any("conv" in kind or kind == "matrix product" for kind, _ in totals[0])
    totals[1]["neighbor", "byte"] = neighbors
    totals[0]["neighbor", "fused byte" if is_fusing else "byte"] = neighbors
    return tuple(totals)


def _iterate_work(jaxpr: Jaxpr) -> Iterator[tuple[Work, int]]:
    for action, repeats in list_operations(jaxpr):
        if isinstance(action, Copy):
            unit = "transposed element" if action.transposes else "element"
            yield ("copy", {unit: count_elements(action.aval)}), repeats
        elif action.primitive.name.startswith("jaxops_"):
            yield count_kernel_work(action), repeats
        else:
            yield count_stock_work(action, count_elements(jaxpr.in_avals[0])), repeats


def _estimate_microseconds(work: collections.Counter[tuple[str, str]]) -> float:
    return sum(NANOSECONDS[kind][unit] * count for (kind, unit), count in work.items()) / 1e3


def _count_temporary_bytes(jaxpr: Jaxpr) -> int:
    """Each copy either writes a temporary, or reads one of its own size to write the result."""
    actions = (operation.action for operation in list_operations(jaxpr))
    return sum(count_bytes(action.aval) for action in actions if isinstance(action, Copy))
