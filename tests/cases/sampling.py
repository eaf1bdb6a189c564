"""grid_sample and warp."""

import numpy as np

from tests.cases.record import Case, Input, Refusal, normal, special

NCHW = {"layout": "NCHW"}
PIXELS = {"normalized": False}
ODD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e20, -1e20, 2.0**31, -(2.0**31), 1e7, -1e5, 1e-30, 0]


def around(rng, shape, dtype):
    """Normalized points, of which some lie outside the image."""
    return rng.uniform(-1.3, 1.3, shape)


def halves(rng, shape, dtype):
    """Pixel indices that lie on cells and half-way between them, inside and outside."""
    return rng.integers(-12, 30, shape) / 2


def wild(rng, shape, dtype):
    """Points that are far away, huge or not finite."""
    return np.where(rng.random(shape) < 0.15, rng.choice(ODD, shape), rng.normal(0, 3, shape))


def crowded(rng, shape, dtype):
    return rng.uniform(0.1, 0.12, shape)


def turned(rng, shape, dtype):
    """Matrices near the identity, with a mild perspective if they are square."""
    rank = shape[-1] - 1
    spread = np.outer([*[1] * rank, 0.02], [*[0.25] * rank, 2])[: shape[-2]]
    return np.eye(*shape[-2:]) + spread * rng.standard_normal(shape)


def broken(rng, shape, dtype):
    """Matrices with odd entries, and with whole ones, which are often singular."""
    whole = rng.integers(-1, 2, shape)
    return np.where(rng.random(shape) < 0.05, rng.choice(ODD[:3], shape), whole)


def _traits(method, options):
    linear = isinstance(options.get("fill", ""), str)
    return {"method": method, "exact": method == "nearest", "levels": 1, "linear": linear}


def sample(shape, points, method="linear", source="float32", grid=around, values=normal, **options):
    """`points` is the grid's shape after the batch, which is the first axis."""
    grid_dtype = options.pop("grid_dtype", "float64" if source == "float64" else "float32")
    precise = (grid_dtype == "float64") == (source == "float64")  # as the comparator expects
    return Case(
        "grid_sample",
        x=Input(shape, source, values),
        grid=Input((shape[0], *points), grid_dtype, grid, differentiable=precise),
        **_traits(method, options),
        **options,
    )


def warp(shape, matrix, size, method="linear", source="float32", entries=turned, **options):
    """`matrix` is its whole shape."""
    matrix_dtype = "float64" if source == "float64" else "float32"
    return Case(
        "warp",
        x=Input(shape, source, options.pop("values", normal)),
        matrix=Input(matrix, matrix_dtype, entries, batched=len(matrix) > 2),
        size=size,
        **_traits(method, options),
        **{"inverse": True, **options},
    )


CASES = [
    # Narrow pixels: each length of a run, in pairs and alone.
    sample((2, 9, 11, 3), (13, 12, 2), values=special, fill=(1.5, np.nan, 0)),
    sample((2, 3, 6, 7), (150, 2), grid=halves, values=special, fill="edge", **PIXELS, **NCHW),
    sample((2, 5, 6, 4), (70, 2), grid=wild, fill="wrap"),
    sample((1, 4, 5, 6, 2), (3, 50, 3), grid=wild, fill="reflection", align_corners=True),
    sample((2, 7, 1, 2), (40, 2), "cubic", "bfloat16", wild, fill="reflect"),
    sample((1, 2, 5, 6, 4), (9, 9, 2), source="float16", fill=tuple(range(8)), layout="NCHW4"),
    sample((2, 5, 6), (40, 2), source="int16", dtype="float32", fill=-0.5, layout="NHW"),
    # Wide pixels, and planes that are restacked or not.
    sample((2, 6, 5, 53), (140, 2), grid=halves, values=special, fill=2, **PIXELS),
    sample((1, 3, 4, 2, 40), (30, 3), source="bfloat16", fill="border"),
    sample((2, 37, 5, 6), (130, 2), "cubic", fill=tuple(range(37)), **NCHW),
    sample((1, 70, 9, 9), (5, 2), fill="symmetric", grid_dtype="float64", **NCHW),
    sample((8, 16, 2, 3), (9, 2), **NCHW),
    # Nearest, with its ties.
    sample((2, 5, 6, 3), (90, 2), "nearest", grid=halves, fill="symmetric", **PIXELS),
    sample(
        (2, 2, 3, 4, 5), (60, 3), "nearest", "int64", wild, fill=(2**62 + 1, -1), layout="NCDHW"
    ),
    sample((2, 4, 4), (50, 2), "nearest", "bool", halves, fill="reflection", layout="NHW"),
    # Crowded cells, and the points of one image in shares.
    sample((1, 4, 5, 1), (2100, 2), grid=crowded),
    sample((1, 8, 3, 4), (2100, 2), "nearest", "bfloat16", **NCHW),
    sample((0, 4, 4, 3), (5, 2)),
    sample((2, 4, 4, 0), (5, 2)),
    sample((2, 4, 4, 3), (0, 2)),
    sample((2, 4, 5, 2), (7, 2), "cubic", "float64", fill=1.5, smooth=True),
    sample(
        (1, 2, 3, 4, 5), (9, 3), source="float64", fill="reflection", layout="NCDHW", smooth=True
    ),
    warp((2, 4, 5, 6, 1), (2, 3, 4), (5, 6, 7), fill="edge"),
    warp((2, 13, 17, 3), (2, 2, 3), (11, 19), source="uint8", fill=(114, 0, 255), inverse=False),
    warp((1, 30, 60, 3), (2, 3), (4, 50), "cubic", "uint8"),
    warp((2, 2, 9, 8), (3, 3), (50, 3), "cubic", "int8", fill="reflect", **NCHW),
    warp((2, 7, 8, 9), (2, 3, 3), (9, 21), source="uint16", dtype="bfloat16", fill="wrap"),
    warp((30, 4, 5, 1), (30, 3, 3), (3, 4), entries=broken, fill=7),
    warp((2, 5, 6, 2), (2, 2, 3), (4, 5), source="float64", inverse=False, smooth=True),
    warp((1, 3, 4, 5, 1), (4, 4), (4, 6, 6), source="float64", fill="edge", smooth=True),
]

IMAGE, VOLUME = (2, 8, 8, 3), (2, 4, 4, 4, 3)

REFUSALS = [
    Refusal(sample(IMAGE, (2, 8, 8)), r"grid must end in an axis of x, y .* \(2, 2, 8, 8\)"),
    Refusal(
        Case("grid_sample", x=Input(IMAGE), grid=Input((1, 5, 2))),
        r"grid must begin with the batch axes of x, \(2,\), got shape \(1, 5, 2\)",
    ),
    Refusal(sample((8, 8), (2,)), "needs a layout such as 'NHW'"),
    Refusal(sample(IMAGE, (5, 3), **NCHW), "a coordinate for each spatial axis of layout 'NCHW'"),
    Refusal(sample(IMAGE, (5, 2), grid_dtype="bool"), "grid must hold floats or integers"),
    Refusal(sample(VOLUME, (5, 3), "cubic"), "needs two spatial axes"),
    Refusal(sample(IMAGE, (5, 2), "area"), "method must be one of"),
    Refusal(
        sample(IMAGE, (5, 2), source="int32"), "x must be a float, or an integer of at most 16"
    ),
    Refusal(sample(IMAGE, (5, 2), align_corners=True, **PIXELS), "needs normalized=True"),
    Refusal(sample(IMAGE, (5, 2), fill="Reflection", **PIXELS), "use 'reflect' or 'symmetric'"),
    Refusal(sample(IMAGE, (5, 2), fill=(1, 2)), r"one for each channel \(3\)"),
    Refusal(sample(IMAGE, (5, 2), source="uint8", fill=-1), "a value that uint8 holds"),
    Refusal(sample((1, 2**16, 2**15, 1), (5, 2)), "2147483647 on all of them together"),
    Refusal(warp(IMAGE, (2, 2), (4, 4)), r"matrix must have shape \(2, 3\) or \(3, 3\)"),
    Refusal(warp(IMAGE, (3, 2, 3), (4, 4)), r"batch axes \(2,\) of x, got \(3, 2, 3\)"),
    Refusal(warp(IMAGE, (2, 3), 4), "size must have one entry per spatial axis"),
    Refusal(warp(IMAGE, (2, 3), (4,)), "size must have 2 or 3 entries"),
    Refusal(warp(IMAGE, (2, 3), (4, 2**30)), "size must be at most"),
    Refusal(warp(IMAGE, (2, 3), (4, 4), inverse=None), "inverse must be True or False"),
    Refusal(warp(IMAGE, (2, 3), (4, 4), fill="reflection"), "fill must be one of"),
]
