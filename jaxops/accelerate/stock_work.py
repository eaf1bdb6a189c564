"""Counts the work that XLA's CPU back end does for a stock equation, in the units of `rates.py`."""

import math

from jax.extend.core import JaxprEqn

from jaxops.accelerate.operations import Work, count_elements, get_avals, get_shape, get_size

# XLA compiles a loop over arrays this small, convolutions included, into one function.
_MAX_INLINED_ELEMENTS = 8192


def count_stock_work(equation: JaxprEqn, input_elements: int) -> Work:
    """`input_elements` is the size of the swap's first operand, before any `pad` of it."""
    name = equation.primitive.name
    if name == "conv_general_dilated":
        return _count_convolution(equation)
    if name == "dot_general":
        return _count_product(equation)
    if name.startswith(("gather", "scatter")):
        return _count_indexing(equation)
    return _count_windows(equation, input_elements)


def _count_convolution(equation: JaxprEqn) -> Work:
    """Eigen multiplies patches by weights, group by group, and does not skip a dilation's zeros."""
    params, (lhs, rhs, out) = equation.params, get_avals(equation)
    lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
    rhs_shape = get_shape(rhs)
    batch_groups = get_size(params["batch_group_count"])
    groups = get_size(params["feature_group_count"]) * batch_groups
    outputs, inputs = rhs_shape[rhs_spec[0]], rhs_shape[rhs_spec[1]]
    pixels = count_elements(out) // outputs
    depth = count_elements(rhs) // outputs
    elements = sum(map(count_elements, (lhs, rhs, out)))
    patches = pixels * depth * groups
    products = pixels * depth * outputs
    is_dilated = max(params["lhs_dilation"]) > 1
    is_pointwise = depth == inputs and max(params["window_strides"]) == 1 and not is_dilated
    if is_pointwise and depth == 1 and outputs == groups and max(params["rhs_dilation"]) == 1:
        return "scaling", {"element": elements}
    is_over_images = lhs_spec[1] < lhs_spec[0]
    # The gradient of a kernel with one channel is as fast as an inlined one, at any size.
    has_one_channel = is_over_images and outputs == get_shape(lhs)[lhs_spec[0]] == 1
    if elements <= _MAX_INLINED_ELEMENTS or has_one_channel:
        # XLA's own loops skip padding and the zeros of a dilation.
        taps = min(depth, count_elements(lhs) / get_shape(lhs)[lhs_spec[0]])
        return "convolution in loops", {
            "product": pixels * outputs * taps / math.prod(params["lhs_dilation"])
        }
    if batch_groups > 1:
        return "batch-grouped convolution", {
            "element": elements,
            "product": products,
            "patch element": patches,
            "product with another group": products * groups if outputs > groups else 0,
        }
    if is_dilated and inputs < 8:
        patches //= math.prod(params["lhs_dilation"])
    if groups > 1:
        kind = "grouped convolution"
    elif is_pointwise:
        kind = "pointwise convolution"
    elif is_over_images:
        kind = "convolution over images"
    elif is_dilated:
        kind = "dilated convolution"
    else:
        kind = "2-D convolution" if out.ndim == 4 else "convolution"
    is_channels_last = out_spec[1] == out.ndim - 1
    return kind, {
        "call": groups,
        "element": elements,
        "weight": count_elements(rhs),
        "transposed element": 0 if is_channels_last else elements,
        "patch element": patches,
        "narrow patch element": patches if inputs < 8 else 0,
        "3-D patch element": patches if out.ndim == 5 and inputs > 1 else 0,
        "product": products,
    }


def _count_product(equation: JaxprEqn) -> Work:
    """`jax.image.resize` computes a dense matrix of weights for each axis, and multiplies by it."""
    (contracted, _), _ = equation.params["dimension_numbers"]
    lhs, rhs, out = get_avals(equation)
    depth = math.prod(get_shape(lhs)[axis] for axis in contracted)
    weights = min(lhs, rhs, key=lambda aval: aval.ndim)
    return "matrix product", {
        "element": count_elements(lhs) + count_elements(rhs) + count_elements(out),
        "weight": count_elements(weights),
        "product": count_elements(out) * depth,
    }


def _count_indexing(equation: JaxprEqn) -> Work:
    if equation.primitive.name == "gather":
        return "gather", {"element": count_elements(equation.outvars[0].aval)}
    return "scatter", {"element": count_elements(equation.invars[-1].aval)}


def _count_windows(equation: JaxprEqn, input_elements: int) -> Work:
    name, params = equation.primitive.name, equation.params
    is_scatter = name.startswith("select_and_scatter")
    source = get_avals(equation)[name.startswith("select_and")]
    result = (equation.invars if is_scatter else equation.outvars)[0].aval
    shape, windows = get_shape(source), params["window_dimensions"]
    taps = count_elements(result) * math.prod(map(min, windows, shape))
    sides = zip(shape, windows, params["window_strides"], params["padding"], strict=True)
    wide = [(n, window, stride, padding) for n, window, stride, padding in sides if window > 1]
    if not is_scatter and all(window == n and not any(padding) for n, window, _, padding in wide):
        return "reduction", {"element": count_elements(source)}
    if name.startswith("reduce_window") and len(wide) == 1:
        n, window, stride, padding = wide[0]
        if (window, stride) == (n, 1) and sorted(padding) == [0, n - 1]:
            taps = min(taps, 16 * count_elements(result))  # XLA rewrites a prefix sum as a tree
    if name == "reduce_window_sum" and input_elements < count_elements(source):
        if input_elements * math.prod(windows) < 2 * count_elements(result):
            return "broadcast", {"element": count_elements(result)}  # the gradient of tiled windows
        return "padded window sum", {"element": count_elements(source), "tap": taps}
    is_tiled = all(window == stride for _, window, stride, _ in wide)
    if name.startswith("select_and"):
        kind = "window scatter" if is_scatter else "window gather"
    elif source.dtype.kind in "biu":
        kind = "integer windows"
    elif is_tiled and max(params["window_dilation"]) == 1:
        kind = "tiled windows"
    else:
        kind = "window sum" if name == "reduce_window_sum" else "window extreme"
    return kind, {
        "element": count_elements(source) + count_elements(result),
        "tap": taps,
        "tap of several axes": taps if len(wide) > 1 else 0,
        "16-bit tap": taps if source.dtype.itemsize == 2 else 0,
    }
