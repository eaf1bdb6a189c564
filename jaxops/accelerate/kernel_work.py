"""Counts the work that a CPU kernel does for one custom call, in the units of `rates.py`."""

import math

from jax.extend.core import JaxprEqn

from jaxops.accelerate.operations import (
    Work,
    count_bytes,
    count_elements,
    get_avals,
    get_shape,
    round_up,
)
from jaxops.plans.polyphase import split_axis

_LANES = 8


def count_kernel_work(equation: JaxprEqn) -> Work:
    if equation.primitive.name.startswith("jaxops_conv"):
        return _count_convolution(equation)
    return _count_windows(equation)


def _count_convolution(equation: JaxprEqn) -> Work:
    name, plan = equation.primitive.name, equation.params["plan"]
    first = get_avals(equation)[0]
    images = math.prod(get_shape(first)[: -plan.image_rank])
    inputs, outputs = plan.in_channels // plan.groups, plan.out_channels // plan.groups
    pixels, taps = images * math.prod(plan.out_sizes), math.prod(plan.window)
    elements = images * math.prod(plan.in_shape) + pixels * plan.out_channels
    is_kernel_gradient = name == "jaxops_conv_kernel_gradient"
    # Each of a kernel gradient's batch elements is a call to a strategy of its own.
    sums = math.prod(get_shape(equation.outvars[0].aval)[: -len(plan.kernel_shape)])
    calls = sums if is_kernel_gradient else 1
    is_converted = plan.channels_first or first.dtype.itemsize == 2
    if plan.input_dilation:
        phases = list(map(split_axis, plan.axes, plan.input_dilation))
        pairs = math.prod(sum(len(p.outputs) * len(p.taps) for p in axis) for axis in phases)
        phase_count = math.prod(map(len, phases))
        taps, calls = pairs / math.prod(plan.out_sizes), calls * phase_count
        # Each phase may read the whole input, and XLA copies its part into the result.
        elements, is_converted = elements + phase_count * count_elements(first), True
    if name == "jaxops_conv_input_gradient":
        inputs, outputs = outputs, inputs
    is_narrow = plan.groups > 1 and 2 * max(inputs, outputs) <= _LANES
    if is_narrow:
        vectors = round_up(plan.groups * outputs, _LANES) * inputs
    else:
        vectors = plan.groups * round_up(outputs, _LANES) * inputs
    kind = "narrow" if is_narrow else "wide"
    return f"{kind} {'kernel gradient' if is_kernel_gradient else 'convolution'} kernel", {
        "call": calls,
        "weight": calls * taps * vectors,
        "row": pixels // plan.out_sizes[-1],
        "pixel": pixels,
        "pixel tap": pixels * taps * (1 if is_narrow else plan.groups),
        "pixel tap of few channels": pixels * taps * plan.groups
        if min(inputs, outputs) < 4 and not is_narrow
        else 0,
        "element": elements,
        "converted element": elements if is_converted else 0,
        "product": pixels * taps * vectors * (2 if first.dtype.itemsize == 8 else 1),
        "product of few inputs": pixels * taps * vectors if inputs < 4 else 0,
        "product of few outputs": pixels * taps * vectors if outputs < 2 * _LANES else 0,
    }


def _count_windows(equation: JaxprEqn) -> Work:
    """The kernels make one pass for each axis, and shrink an array before they enlarge it."""
    name, plan = equation.primitive.name, equation.params["plan"]
    source, result = equation.invars[0].aval, equation.outvars[0].aval
    is_transposed = equation.params.get("transposed") or name == "jaxops_route"
    elements, taps = float(count_elements(source)), 0.0
    sizes = [(a.m, a.n, a) if is_transposed else (a.n, a.m, a) for a in plan.axes]
    for n, m, axis in sorted(sizes, key=lambda size: size[1] / size[0]):
        taps += elements / n * axis.m * axis.taps
        elements *= m / n
    inner = get_shape(source)[-1] if plan.inner_rank else 1
    total = count_elements(source) + count_elements(result)
    kind = {"jaxops_weighted": "sum", "jaxops_select": "copy", "jaxops_pick": "pick"}.get(name)
    if kind is None:
        kind = (
            "argmax" if equation.params.get("winners") is not None or is_transposed else "maximum"
        )
    return f"{kind} kernel", {
        "call": 1,
        "table entry": sum(len(axis.first) for axis in plan.axes),
        "row": total / inner / max(plan.axes[-1].n, plan.axes[-1].m),
        "pixel": total / inner,
        "byte": count_bytes(source) + count_bytes(result),
        "tap": taps,
        "tap of few channels": taps if inner < _LANES else 0,
    }
