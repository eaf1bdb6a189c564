"""Pooling and mask propagation."""

from tests.cases.record import Case, Input, Refusal, hostile, normal, sparse, special, tied


def maximum(shape, window, strides, padding="VALID", dtype="float32", values=tied, **options):
    x = Input(shape, dtype, values)
    geometry = {"window_shape": window, "strides": strides, "padding": padding}
    return Case("max_pool", x=x, exact=True, **geometry, **options)


def average(shape, window, strides, padding="VALID", dtype="float32", values=normal, **options):
    x = Input(shape, dtype, values)
    geometry = {"window_shape": window, "strides": strides, "padding": padding}
    return Case("avg_pool", x=x, exact="int" in dtype, linear=True, **geometry, **options)


def adaptive(kind, shape, size, dtype="float32", **options):
    x = Input(shape, dtype, tied if kind == "max" and "smooth" not in options else normal)
    traits = {"exact": kind == "max" or "int" in dtype, "linear": kind == "avg"}
    return Case(f"adaptive_{kind}_pool", x=x, output_size=size, **traits, **options)


def propagate(shape, window, strides=1, padding="VALID", dtype="int32", values=sparse, **options):
    mask = Input(shape, dtype, values, batched=len(shape) > 2, differentiable=False)
    geometry = {"window_shape": window, "strides": strides, "padding": padding}
    return Case("mask_propagate", mask=mask, exact=True, **geometry, **options)


def half_set(rng, shape, dtype):
    return (rng.random(shape) < 0.5) * rng.choice([-2, 1, 3], shape)


NCHW = {"layout": "NCHW"}

# Shape, window, strides, padding and options.
GEOMETRIES = [
    ((2, 9, 11, 40), 3, 2, 1, {}),
    ((2, 9, 11, 19), 3, 1, "VALID", {}),
    ((2, 8, 38, 3), 2, 2, "VALID", {}),
    ((2, 3, 21, 70), 3, 1, "VALID", NCHW),
    ((2, 3, 21, 70), 3, 2, 1, NCHW),
    ((2, 19, 7, 7), 3, 2, "SAME", NCHW),
    ((2, 2, 9, 13, 4), (2, 3), (1, 2), ((0, 1), (2, 0)), {"layout": "NCHW4"}),
    ((1, 12, 12, 24), 13, 1, 6, {}),
    ((1, 2, 40, 45), 17, 5, 3, NCHW),
    ((2, 10, 47, 1), (3, 2), (2, 3), 1, {"dilation": (2, 3), "ceil_mode": True}),
    ((2, 5, 6, 8), 2, 3, 4, {}),  # windows with no real cell
    ((2, 3, 9001), (5,), 3, "SAME_LOWER", {"layout": "NCW"}),  # a folded plan
    ((2, 33, 17), (4,), 2, 1, {"dilation": 2}),
    ((1, 5, 6, 7, 16), (3, 2, 3), (2, 2, 1), 1, {}),
    ((1, 2, 5, 6, 37), 2, 2, "VALID", {"layout": "NCDHW", "ceil_mode": True}),
    ((2, 7, 5, 70), 2, 2, "VALID", {}),
    ((1, 4, 5, 4, 67), (2, 2, 2), 2, 2, {}),
]

CASES = [
    *(maximum(*g, **options) for *g, options in GEOMETRIES),
    *(maximum(*g, values=hostile, return_indices=True, **o) for *g, o in GEOMETRIES),
    *(maximum(*g, values=hostile, ties="all", **options) for *g, options in GEOMETRIES),
    *(average(*g, values=special, **options) for *g, options in GEOMETRIES),
    *(average(*g, count_include_pad=False, **options) for *g, options in GEOMETRIES[::3]),
    *(
        pool(*g, dtype=dtype, values=values, **options)
        for *g, options in (GEOMETRIES[0], GEOMETRIES[4])
        for pool, values, dtypes in (
            (maximum, hostile, "bfloat16 float16 float64"),
            (maximum, normal, "int8 uint8 int16 uint16 int32 uint32 int64 bool"),
            (average, normal, "bfloat16 float16 float64 int8 uint8 int16 uint16"),
        )
        for dtype in dtypes.split()
    ),
    maximum(*GEOMETRIES[0][:4], dtype="bfloat16", ties="all"),
    maximum(*GEOMETRIES[10][:4], dtype="int8", values=normal, return_indices=True),
    maximum(*GEOMETRIES[10][:4], dtype="uint16", values=normal),
    average((1, 2, 150, 160), (150, 160), 1, dtype="uint8", **NCHW),
    maximum((2, 7, 5, 140), 2, 2, dtype="bfloat16", values=hostile),
    maximum((0, 4, 4, 3), 2, 2),
    average((2, 4, 4, 0), 2, 2),
    *(
        adaptive(kind, shape, size, **options)
        for kind in ("max", "avg")
        for shape, size, options in (
            ((2, 13, 10, 24), (7, 4), {}),
            ((2, 3, 3, 4), (5, 7), NCHW),
            ((2, 40, 7, 7), 1, NCHW),
            ((2, 30, 30, 20), 1, {}),
            ((1, 2, 61, 59), (None, 6), NCHW),
            ((1, 5, 7, 8, 2), (3, 4, 3), {}),
            ((1, 2, 23, 290), (5, 100), {"convention": "equinox", **NCHW}),
        )
    ),
    maximum((1, 3, 70000), 70000, 1, values=normal, layout="NCW"),
    average((1, 3, 70000), 70000, 1, values=tied, layout="NCW"),  # a long sum must not drift
    # MegEngine's shapes.
    *(
        adaptive(kind, (2, 3, i, i + 1), (i - cut, i - 2), convention="megengine", **NCHW, **ties)
        for kind, ties in (("max", {"ties": "all"}), ("avg", {}))
        for sizes, cut in ((range(36, 40), 4), (range(5, 10), 3))
        for i in sizes
    ),
    *(
        propagate((ih, iw), (kh, kw), (sh, sw), (ph, pw), values=half_set, dilation=(dh, dw))
        for ih, iw, kh, kw, sh, sw, ph, pw, dh, dw in (
            (5, 5, 3, 2, 1, 1, 0, 0, 1, 1),
            (5, 5, 2, 3, 2, 2, 0, 0, 1, 1),
            (5, 5, 3, 3, 2, 2, 1, 2, 1, 1),
            (5, 5, 3, 3, 2, 1, 1, 2, 1, 1),
            (5, 5, 3, 3, 1, 2, 2, 2, 1, 1),
            (24, 23, 4, 4, 1, 1, 3, 2, 1, 1),
            (24, 23, 4, 4, 1, 1, 3, 2, 2, 2),
            (24, 23, 4, 4, 1, 1, 3, 2, 2, 3),
            (24, 23, 4, 4, 1, 1, 3, 2, 3, 3),
        )
    ),
    propagate((2, 20, 150), 3, 1, "SAME", dtype="bool"),
    propagate((2, 20, 150), 3, 2, 1, dtype="float32"),
    propagate((2, 9, 9, 1), 3, dtype="uint8", layout="NHWC"),
    # For finite differences.
    maximum((2, 6, 7, 3), 3, 2, 1, "float64", normal, smooth=True),
    maximum((2, 3, 6, 7), 3, 1, 1, "float64", normal, smooth=True, ties="all", **NCHW),
    average((2, 6, 7, 3), 3, 2, 1, "float64", smooth=True),
    adaptive("max", (2, 6, 7, 3), (4, 3), "float64", smooth=True),
    adaptive("avg", (2, 3, 6, 7), (4, 9), "float64", smooth=True, **NCHW),
]

IMAGE = (1, 8, 8, 3)

REFUSALS = [
    Refusal(maximum(IMAGE, 0, 1), "window_shape must be between 1 and .*, got 0"),
    Refusal(maximum(IMAGE, 2.0, 1), "window_shape must hold integers, got 2.0"),
    Refusal(maximum(IMAGE, 9, 1), r"window_shape must fit .* got 9 .* \(8, 8\)"),
    Refusal(maximum(IMAGE, (1, 2, 2, 1), 1), "window_shape must have 1 to 3 entries"),
    Refusal(maximum(IMAGE, 2, None), "strides must hold integers, got None"),
    Refusal(maximum(IMAGE, 2, (1, 1, 1)), r"strides must have one entry per spatial axis \(2\)"),
    Refusal(maximum(IMAGE, 2, 1, "FULL"), "padding must be one of 'VALID', .* got 'FULL'"),
    Refusal(maximum(IMAGE, 2, 1, -1), "padding must be between 0 and .*, got -1"),
    Refusal(maximum(IMAGE, 2, 1, ((1, 1, 1), 1)), r"padding must be an int or \(low, high\)"),
    Refusal(maximum(IMAGE, 2, 1, 2**30), "padding and dilation must keep an axis within"),
    Refusal(maximum(IMAGE, 2, 1, dilation=0), "dilation must be between 1"),
    Refusal(maximum(IMAGE, 2, 1, ceil_mode="no"), "ceil_mode must be True or False, got 'no'"),
    Refusal(maximum(IMAGE, 2, 1, ties="last"), "ties must be one of 'first', 'all', got 'last'"),
    Refusal(maximum(IMAGE, 2, 1, layout="NHCW"), "layout must be one of .* got 'NHCW'"),
    Refusal(maximum(IMAGE, 2, 1, layout="NCHW4"), "x must end in an axis of 4"),
    Refusal(maximum(IMAGE, 2, 1, dtype="complex64"), "x must have a real dtype, got complex64"),
    Refusal(maximum((8, 8, 3), 2, 1), "bare number.* pass a tuple .* or a layout"),
    Refusal(maximum((8, 8), (2, 2), 1), "x must have at least 3 axes"),
    Refusal(maximum((1, 0, 8, 3), 2, 1, 1), "non-zero spatial sizes"),
    Refusal(average(IMAGE, 2, 1, dtype="int32"), "got int32; cast it"),
    Refusal(average(IMAGE, 2, 1, dtype="bool"), "got bool; cast it"),
    Refusal(adaptive("avg", IMAGE, 0), "output_size must be between 1"),
    Refusal(adaptive("avg", IMAGE, 9, convention="megengine"), "output_size must not exceed"),
    Refusal(adaptive("max", IMAGE, 2, convention="jax"), "convention must be one of 'torch'"),
    Refusal(propagate((1, 8, 8, 1), 3), "last axis may be a channel .* pass a layout"),
    Refusal(propagate((2, 8, 8, 3), 3, 1, "SAME"), "more than one axis besides .* pass a layout"),
    Refusal(propagate((2, 8, 3), (3,)), "more than one axis besides .* pass a layout"),
    Refusal(propagate((8,), 3), "mask must have 2 axes"),
]
