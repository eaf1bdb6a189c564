"""Convolution, with a mask and with none."""

import jax
import numpy as np

from tests.cases.record import Case, Input, Refusal, normal

NCHW = {"layout": "NCHW"}
# The highest precision would sum directly, and at the default a GPU would round float32 to TF32.
WINOGRAD = {"precision": "default", "dtype": "bfloat16"}


def some(rng, shape, dtype):
    """Three cells in ten, with values other than 1 too."""
    return (rng.random(shape) < 0.3) * rng.choice([-2, 1, 3], shape)


def empty(rng, shape, dtype):
    return np.zeros(shape)


def full(rng, shape, dtype):
    return np.ones(shape)


def patch(rng, shape, dtype):
    """One rectangle in the last image."""
    mask = np.zeros(shape)
    height, width = (1, *shape)[-2:]
    mask.reshape(-1, height, width)[-1, height // 2 :, 1 : width // 2] = 1
    return mask


def spoiled(rng, shape, dtype):
    """Normal floats, but for one NaN and one infinity."""
    values = rng.standard_normal(shape)
    values.flat[rng.choice(values.size, 2)] = np.nan, np.inf
    return values


def conv(
    shape,
    outputs,
    window=3,
    strides=1,
    padding="SAME",
    dtype="float32",
    *,
    mask=some,
    mask_dtype="bool",
    shared=False,
    extras=(),
    values=(normal, normal),
    rank=2,
    **options,
):
    """`shape` has channels last in both layouts. `extras` names the bias, the base or both."""
    batch, spatial, channels = shape[: -rank - 1], shape[-rank - 1 : -1], shape[-1]
    window, steps, gaps = (
        np.broadcast_to(v, rank).tolist() for v in (window, strides, options.get("dilation", 1))
    )
    extents = [(k - 1) * gap + 1 for k, gap in zip(window, gaps, strict=True)]
    if isinstance(padding, str):
        pads = jax.lax.padtype_to_pads(spatial, extents, steps, padding)
    else:
        pads = [np.broadcast_to(p, 2) for p in (padding if np.ndim(padding) else [padding] * rank)]
    sizes = [
        int(n + sum(pad) - extent) // step + 1
        for n, pad, extent, step in zip(spatial, pads, extents, steps, strict=True)
    ]
    kernel, result = (*window, channels // options.get("groups", 1), outputs), (*sizes, outputs)
    image = (*spatial, channels)
    if options.get("layout", "").startswith("NC"):
        image, result = (channels, *spatial), (outputs, *sizes)
        kernel = (outputs, kernel[-2], *window)
    masks = [] if shared else batch
    arrays = {
        "x": Input((*batch, *image), dtype, values[0], batched=bool(batch)),
        "kernel": Input(kernel, dtype, values[1], batched=False),
        "mask": Input((*masks, *sizes), mask_dtype, mask, bool(masks), differentiable=False),
        "bias": Input((outputs,), dtype, batched=False),
        "base": Input((*batch, *result), dtype, batched=bool(batch)),
    }
    given = {key: arrays[key] for key in ("x", "kernel", "mask", *extras)}
    given |= {} if mask else {"mask": None}
    options.setdefault("precision", "highest")
    return Case("mask_conv", **given, strides=strides, padding=padding, **options)


def changed(case, **arguments):
    """`case` with other arguments. A tuple for an array is its new shape."""
    for key, value in arguments.items():
        if key in case.inputs and isinstance(value, tuple):
            arguments[key] = Input(value, case.inputs[key].dtype)
    return Case(case.op, **{**case.inputs, **case.options, **arguments})


# MegEngine's tests: N, H, W and C, output channels, window, strides, padding and dilation.
MEGENGINE = [
    ((2, 5, 5, 1), 1, (3, 3), 1, (0, 0), 1),
    ((1, 24, 24, 2), 3, (3, 5), 1, (0, 0), 1),
    ((20, 24, 21, 3), 4, (5, 3), 1, (0, 0), 1),
    ((20, 24, 21, 3), 4, (5, 3), 2, (0, 0), 1),
    ((20, 24, 21, 3), 4, (5, 3), 2, (2, 2), 1),
    ((20, 24, 21, 3), 4, (5, 3), 2, (1, 2), 1),
    ((20, 24, 21, 3), 4, (5, 3), 2, (1, 2), (2, 3)),
    ((20, 24, 21, 3), 4, (5, 3), 2, (1, 2), (3, 2)),
    ((2, 14, 14, 108), 108, (3, 3), 1, (0, 0), 1),
    ((2, 14, 14, 108), 108, (3, 3), 1, (2, 2), 1),
    ((2, 14, 14, 108), 108, (3, 3), 2, (2, 2), 1),
    ((2, 14, 14, 108), 108, (3, 3), 2, (0, 0), 1),
    ((2, 224, 224, 3), 3, (3, 3), 1, (0, 0), 1),
    ((2, 224, 224, 3), 3, (3, 3), 2, (0, 0), 1),
]
BOTH = ("bias", "base")

CASES = [
    *(
        conv(*row, dilation=dilation, shared=True, mask_dtype=f"int{8 << i % 3}", **NCHW)
        for i, (*row, dilation) in enumerate(MEGENGINE)
    ),
    conv((2, 19, 15, 16), 136, extras=BOTH, mask=full),
    conv((2, 9, 11, 8), 8, extras=BOTH, mask=empty),
    conv((3, 40, 50, 16), 24, 3, 2, extras=BOTH, mask=patch, **NCHW),
    conv((2, 2, 13, 9, 5), 7, (2, 4), (3, 1), ((4, 0), (1, 5)), dilation=(2, 1), extras=["bias"]),
    conv((23, 21, 3), 20, 7, 2, mask_dtype="float32"),
    conv((2, 9, 9, 12), 18, 1, 2, groups=3, extras=["base"], mask_dtype="uint8"),
    conv((2, 9, 10, 6), 12, groups=6, **NCHW),
    conv((2, 9, 10, 12), 12, groups=3, extras=BOTH),
    conv((2, 12, 11, 16), 8, values=(spoiled, normal)),
    conv((2, 12, 11, 16), 8, values=(normal, spoiled)),
    conv((2, 15, 19, 72), 40, dtype="bfloat16", extras=BOTH),
    conv((2, 9, 8, 32), 48, 3, 2, dtype="float16", groups=2),
    conv((2, 9, 11, 9), 5, dtype="bfloat16", extras=["base"], **NCHW),
    changed(conv((2, 8, 8, 8), 8, dtype="bfloat16"), bias=Input((8,), batched=False)),
    changed(conv((2, 8, 8, 8), 8, dtype="bfloat16"), kernel=Input((3, 3, 8, 8), batched=False)),
    conv((0, 5, 5, 2), 3, extras=BOTH),
    conv((2, 5, 5, 0), 3, extras=BOTH),
    conv((2, 5, 5, 2), 0),
    # Depthwise.
    conv((2, 20, 21, 77), 77, groups=77, extras=BOTH),
    conv((2, 12, 11, 8), 8, groups=8, values=(spoiled, spoiled)),
    conv((2, 17, 15, 24), 24, 5, 2, dtype="bfloat16", groups=24, dilation=(1, 2), extras=["bias"]),
    conv((2, 14, 19, 10), 10, (3, 2), (1, 2), groups=10, extras=BOTH, **NCHW),
    conv((2, 70, 130, 2), 2, 3, 2, groups=2, extras=BOTH, mask=patch, dtype="float16", **NCHW),
    conv((1, 6, 40, 18), 18, 3, 1, ((7, 6), (3, 9)), groups=18, values=(spoiled, spoiled), **NCHW),
    # One axis and three.
    conv((2, 150, 5), 7, 4, 3, ((9, 2),), rank=1, extras=BOTH, layout="NCW"),
    conv((2, 5, 6, 7, 8), 12, (2, 3, 2), (2, 1, 2), 2, rank=3, dilation=(2, 1, 1), extras=BOTH),
    conv((2, 5, 4, 9, 6), 6, 3, (1, 2, 1), rank=3, groups=6, layout="NCDHW"),
    # No mask: Winograd's tiles, sliding rows, a gradient that overwrites, and a flipped kernel.
    conv((1, 14, 19, 32), 40, mask=None, extras=["bias"], **WINOGRAD),
    conv((1, 19, 17, 32), 48, 4, 2, mask=None, **WINOGRAD, **NCHW),
    conv((1, 3, 12, 11, 16), 32, rank=3, mask=None, **WINOGRAD),
    conv((1, 12, 13, 32), 32, mask=None, values=(spoiled, normal), **WINOGRAD),
    conv((2, 9, 75, 20), 20, (3, 7), groups=20, dilation=(1, 2), mask=None, extras=["bias"]),
    conv((2, 9, 21, 21), 14, (3, 5), 2, groups=7, mask=None),
    conv((2, 1, 300, 1), 1, (1, 200), mask=None, extras=["bias"]),
    conv((2, 9, 12, 150), 2, (2, 7), mask=None),
    conv((2, 6, 19, 21), 15, (2, 5), groups=3, mask=None),
    conv((2, 3, 4, 18, 4), 8, 2, dtype="float16", rank=3, groups=4, mask=None, layout="NCDHW"),
    conv((2, 8, 10, 5), 9, 2, 2, mask=None),
    # Most taps are padding, which a weight that is not finite must still meet.
    *(conv((2, 3, 4, 32), 5, 5, extras=["bias"], values=(normal, v)) for v in (normal, spoiled)),
    conv((2, 40, 19), 6, 4, 1, ((9, 1),), rank=1, dilation=2, mask=None),
    # For finite differences.
    conv((2, 9, 3), 4, 3, 2, 1, "float64", rank=1, mask=None, extras=["bias"], smooth=True),
    conv((2, 6, 7, 8), 10, 3, 2, 1, "float64", groups=2, extras=BOTH, smooth=True),
    conv((2, 6, 7, 3), 3, 2, 1, 1, "float64", groups=3, dilation=2, smooth=True, **NCHW),
]

VALID = conv((2, 8, 8, 4), 6, padding="VALID", extras=BOTH)

REFUSALS = [
    Refusal(changed(VALID, **arguments), pattern)
    for arguments, pattern in [
        ({"mask": (3, 6, 6)}, r"mask must have shape \(6, 6\) or \(2, 6, 6\), .* got \(3, 6, 6\)"),
        ({"mask": (2, 6, 6, 1)}, r"mask must have shape \(6, 6\) or \(2, 6, 6\)"),
        ({"mask": (2, 8, 8)}, "sized for the input; mask_propagate"),
        ({"mask": Input((6, 6), "complex64")}, "mask must have a real dtype"),
        (
            {"kernel": (6, 4, 3, 3)},
            r"kernel must have shape \(KH, KW, 4, OC\) .* got \(6, 4, 3, 3\)",
        ),
        ({"kernel": (3, 4, 6), "layout": "NHWC"}, r"kernel must have shape \(KH, KW, 4, OC\)"),
        ({"kernel": (4, 6)}, "kernel must have 1 to 3 spatial axes"),
        ({"kernel": (9, 3, 4, 6)}, "the kernel's window must fit in the padded input"),
        ({"kernel": Input((3, 3, 4, 6), "int8")}, "kernel must have a float dtype, got int8"),
        ({"layout": "nchw"}, r"kernel must have shape \(OC, 8, KH, KW\)"),
        ({"layout": "NHW"}, "layout must have one channel axis"),
        ({"bias": (4,)}, r"bias must have shape \(6,\), got \(4,\)"),
        ({"base": (6, 6, 6)}, r"base must have shape \(2, 6, 6, 6\), got \(6, 6, 6\)"),
        ({"x": Input((2, 8, 8, 4), "uint8")}, "x must have a float dtype, got uint8; cast it"),
        ({"x": (8, 8)}, "x must have at least 3 axes"),
        ({"groups": 3}, "groups must divide the 4 channels"),
        ({"groups": 4, "kernel": (3, 3, 1, 6)}, "groups must divide the 6 output channels"),
        ({"groups": 0}, "groups must be between 1"),
        ({"strides": (1, 1, 1)}, "strides must have one entry per spatial axis"),
        ({"precision": "exact"}, "precision must be one of 'default'"),
    ]
]
