"""Resize."""

from jaxops import Convention
from tests.cases.record import Case, Input, Refusal, normal, special


def resize(shape, size, method="linear", source="float32", values=normal, **options):
    x = Input(shape, source, values)
    convention, overshoots = options.get("convention"), str(method).startswith(("cubic", "lanczos"))
    fixed = convention == "pillow" or (convention == "torch" and overshoots)
    floats = "float" in source and "float" in options.get("dtype", source)
    exact = (fixed and source == options.get("dtype", source) == "uint8") or "nearest" in str(
        method
    )
    traits = {"exact": exact, "levels": int(not exact), "linear": floats}
    return Case("resize", x=x, size=size, method=method, **traits, **options)


NCHW = {"layout": "NCHW"}
TORCH, OPENCV, PILLOW, MEGENGINE = (
    {"convention": name} for name in ("torch", "opencv", "pillow", "megengine")
)

CASES = [
    # Wide channels.
    resize((2, 7, 9, 40), (14, 18), values=special, **TORCH),
    resize((2, 13, 11, 19), (5, 23), "cubic", values=special),
    resize((1, 30, 33, 72), (4, 5), "lanczos3"),
    resize((2, 1, 1, 24), (5, 6), align_corners=True, **TORCH),
    resize((1, 4, 5, 70), (8, 10), "area", "uint8", **PILLOW),  # one fixed-point tap
    # Few channels.
    resize((2, 11, 37, 3), (25, 80), values=special, **OPENCV),
    resize((2, 45, 150, 3), (11, 37), "cubic", values=special),
    resize((1, 9, 70, 4), (20, 31), "lanczos4", **OPENCV),
    resize((2, 20, 90, 1), (7, 33), "area", values=special),
    resize((2, 6, 41, 2), (6, 70), "cubic", align_corners=True, **TORCH),
    # Every second or fourth pixel.
    resize((2, 1, 6, 150), (3, 75), "nearest", "uint8", **TORCH, **NCHW),
    resize((2, 1, 8, 148), (2, 37), "nearest", "bfloat16", **NCHW),
    resize((2, 6, 38, 4), (3, 19), "nearest", "uint8"),
    # Planes.
    resize((2, 3, 17, 70), (34, 140), values=special, **TORCH, **NCHW),
    resize((2, 2, 50, 210), (13, 67), "cubic", antialias=True, values=special, **TORCH, **NCHW),
    resize((1, 2, 40, 200), (9, 35), values=special, **TORCH, **NCHW),  # some inputs are not read
    resize((1, 2, 33, 66), (70, 66), "lanczos5", **NCHW),
    resize((1, 2, 15, 45), (5, 135), "cubic", values=special, **TORCH, **NCHW),  # zeros inside
    resize((3, 23, 4, 5), (7, 9), "cubic-pytorch", antialias=False, **NCHW),
    resize((1, 2, 300, 400), (2, 1), **NCHW),
    resize((1, 1, 2, 3), (150, 260), **NCHW),
    resize((2, 2, 9, 13, 4), (15, 6), "cubic", layout="NCHW4", **MEGENGINE),
    # Signals, with folded plans, and volumes.
    resize((2, 2, 15000), 5000, values=special, layout="NCW"),
    resize((2, 3001, 2), None, "cubic", scale=(2.5,), **TORCH),
    resize((2, 2, 5000), 7500, "nearest", layout="NCW"),
    resize((1, 4, 5, 6, 16), (7, 3, 11), values=special, **TORCH),
    resize((2, 1, 9, 6, 37), (4, 11, 70), "cubic", layout="NCDHW"),
    resize((2, 3, 5, 20), (7, 4, 45), "nearest", "int32", layout="NDHW"),
    # Nearest.
    resize((2, 5, 6, 20), (10, 12), "nearest", "bfloat16", special),
    resize((2, 3, 9, 70), (20, 33), "nearest-exact", values=special, **TORCH, **NCHW),
    resize((2, 9, 31, 3), (4, 80), "nearest", "uint8", **PILLOW),
    resize((2, 9, 40), (18, 80), "nearest", "bool", layout="NHW", **OPENCV),
    resize((2, 9, 12, 3), (5, 7), "nearest", "uint8", dtype="float32"),
    # Element types, and pairs of them.
    resize((2, 7, 9, 40), (14, 5), source="bfloat16", values=special),
    resize((2, 2, 9, 70), (20, 33), "cubic", "float16", special, **NCHW),
    resize((2, 9, 37, 3), (4, 70), "cubic", "float64", special),
    resize((2, 27, 150, 3), (10, 55), source="uint8", **OPENCV),
    resize((2, 40, 170, 3), (9, 37), source="uint8", antialias=True, **TORCH),
    resize((2, 2, 9, 70), (20, 150), "cubic", "int8", **MEGENGINE, **NCHW),
    resize((1, 6, 7, 40), (9, 4), "cubic", "uint16", **OPENCV),
    resize((1, 2, 12, 70), (4, 35), "area", "int16", **TORCH, **NCHW),
    resize((2, 30, 100, 3), (11, 37), "cubic", "uint8"),
    resize((2, 2, 9, 70), (20, 33), source="int8", dtype="bfloat16", **NCHW),
    resize((2, 7, 9, 20), (14, 5), source="uint8", dtype="float16", **PILLOW),
    resize((2, 7, 9, 3), (14, 5), dtype="bfloat16"),
    # Pillow's fixed point, in both orders.
    resize((2, 30, 170, 3), (13, 41), "cubic", "uint8", **PILLOW),
    resize((1, 90, 40, 4), (11, 70), "lanczos3", "uint8", **PILLOW),
    resize((2, 2, 20, 150), (45, 67), source="uint8", **PILLOW, **NCHW),
    resize((1, 9, 11, 40), (4, 25), "area", "uint8", **PILLOW),
    resize((1, 5, 6, 7, 2), (9, 4, 11), "lanczos5", "uint8", **PILLOW),
    # PyTorch's, whose weights have 16 bits, and Pillow's clipped uint16.
    resize((2, 30, 170, 3), (13, 41), "cubic", "uint8", antialias=True, **TORCH),
    resize((1, 2, 20, 70), (45, 151), "cubic", "uint8", **TORCH, **NCHW),
    resize((2, 9, 37, 1), (20, 70), "cubic", "uint16", **PILLOW),
    # MegEngine's shapes.
    resize((1, 1, 2, 3, 4), (2, 6), source="int8", layout="NCHW4", **MEGENGINE),
    resize((2, 2, 2, 2, 4), (2, 4), source="int8", layout="NCHW4", **MEGENGINE),
    resize((2, 4, 6, 8, 4), (3, 4), source="int8", layout="NCHW4", **MEGENGINE),
    # Nothing to do.
    resize((0, 4, 4, 3), (2, 7)),
    resize((2, 4, 4, 0), (2, 7), "nearest"),
    # For finite differences.
    resize((2, 5, 7, 3), (8, 3), "cubic", "float64", smooth=True),
    resize((2, 3, 5, 7), (8, 3), "nearest", "float64", smooth=True, **TORCH, **NCHW),
]

IMAGE = (1, 8, 8, 3)
SIZE = (4, 4)

REFUSALS = [
    Refusal(resize(IMAGE, None), "either size or scale, got size=None and scale=None"),
    Refusal(resize(IMAGE, SIZE, scale=2), r"either size or scale, got size=\(4, 4\) and scale=2"),
    Refusal(resize(IMAGE, 4), "size must have one entry per spatial axis.* got 4"),
    Refusal(resize(IMAGE, 4, layout="NHWC"), "a bare int needs a 1-D layout"),
    Refusal(resize(IMAGE, (1, 4, 4, 3)), "size must have 1 to 3 entries"),
    Refusal(resize(IMAGE, (4,), layout="NHWC"), r"size must have one entry per spatial axis \(2\)"),
    Refusal(resize(IMAGE, (4, 0)), "size must be between 1 and .*, got 0"),
    Refusal(resize(IMAGE, (4.0, 4)), "size must hold integers, got 4.0"),
    Refusal(
        resize(IMAGE, (4, 2**26 + 1), "cubic", "uint8", **PILLOW),
        "need a table of .* and the limit is",
    ),
    Refusal(resize(IMAGE, (4, 2**30), "nearest", **TORCH), "need a table of"),
    Refusal(resize(IMAGE, None, scale=0.1), r"scale must give sizes .* into \(0, 0\)"),
    Refusal(resize(IMAGE, None, scale=-1), "scale must be above 0 .* got -1"),
    Refusal(resize(IMAGE, None, scale=float("nan")), "scale must be above 0 .* got nan"),
    Refusal(resize(IMAGE, None, scale="2"), "scale must hold numbers, got '2'"),
    Refusal(resize((8, 8, 3), None, scale=2), "scale=2 is a bare number"),
    Refusal(resize(IMAGE, SIZE, "gaussian"), "method must be one of .* got 'gaussian'"),
    Refusal(resize(IMAGE, SIZE, "cubic-pytorch", **TORCH), "needs convention='jax', got 'torch'"),
    Refusal(resize(IMAGE, SIZE, convention="tf"), "convention must be one of .* got 'tf'"),
    Refusal(resize(IMAGE, SIZE, antialias="yes"), "antialias must be True or False"),
    Refusal(resize(IMAGE, SIZE, "area", antialias=True, **TORCH), "antialias=True cannot change"),
    Refusal(resize(IMAGE, SIZE, "area", antialias=False), "antialias=False cannot change"),
    Refusal(resize(IMAGE, SIZE, align_corners=True), "align_corners=True needs .* got 'jax'"),
    *(
        Refusal(resize(IMAGE, SIZE, method, align_corners=True, **TORCH), "align_corners=True can")
        for method in ("nearest", "nearest-exact", "area", "lanczos")
    ),
    Refusal(
        resize(IMAGE, SIZE, "area", convention=Convention(coordinates="asymmetric")),
        "needs coordinates='half_pixel', got 'asymmetric'",
    ),
    Refusal(
        resize(
            IMAGE,
            (16, 16),
            "cubic",
            "uint8",
            convention=Convention(cubic_coefficient=-3, fixed_point=True, promote_integers=False),
        ),
        "fixed_point=True, which needs weights",
    ),
    Refusal(resize(IMAGE, SIZE, source="int32", **TORCH), "x must be a float.* got int32; cast it"),
    Refusal(resize(IMAGE, SIZE, source="bool", **OPENCV), "x must be a float.* got bool; cast it"),
    Refusal(resize(IMAGE, SIZE, source="complex64", dtype="float32"), "must be a complex dtype"),
    Refusal(resize(IMAGE, SIZE, dtype="int32"), "dtype must be a float.* got int32"),
    Refusal(resize(IMAGE, SIZE, dtype="complex64"), "dtype must be a real dtype"),
    Refusal(resize(IMAGE, SIZE, dtype="pixel"), "dtype must be a real dtype.* got 'pixel'"),
    Refusal(resize(IMAGE, SIZE, dtype="float64"), "dtype=float64 needs jax_enable_x64"),
]
