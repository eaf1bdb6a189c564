"""Resized crops."""

import numpy as np

from jaxops import Convention
from tests.cases.record import Case, Input, Refusal, normal, special
from tests.cases.resize import MEGENGINE, NCHW, OPENCV, PILLOW, TORCH


def between(low, high):
    def values(rng, shape, dtype):
        return rng.integers(low, np.add(high, 1), shape)

    values.__name__ = "between"
    return values


def wild(rng, shape, dtype):
    """Mostly small numbers, among the largest and the smallest."""
    limits = np.iinfo(np.int32)
    odd = [limits.min, limits.min + 1, limits.max, limits.max - 1, 2**30, -(2**30), 10**5, 0, -1]
    return np.where(rng.random(shape) < 0.3, rng.choice(odd, shape), rng.integers(1, 7, shape))


def resized_crop(shape, size, method="linear", source="float32", boxes="inside", **options):
    """The first axis is the batch.

    Args:
        boxes: "inside" the image or "overhanging" it; or with a scaled size and an offset each,
            "anywhere" near it or "wild".
        options: the operator's, the `values` of the image, and the `box_dtype`. With int64 boxes
            the reference has doubles, which it needs to settle ties as the kernels do.
    """
    x = Input(shape, source, options.pop("values", normal))
    rank, layout = len(size), options.get("layout", "C")
    end = len(shape) - (layout[-1] in "C4")
    n, m = np.array(shape[end - rank : end]), np.array(size)
    ranges = {"start": (0 * n, n // 2), "extent": (0 * n + 1, n - n // 2)}
    if boxes != "inside":
        ranges = {"start": (-n // 3, n // 2), "extent": (n // 3, n + 2)}
    if boxes in ("anywhere", "wild"):
        ranges |= {"scaled": (m // 2, 2 * m), "offset": (-m // 3, m // 3)}
    dtype = options.pop("box_dtype", "int32")
    arrays = {
        name: Input((shape[0], rank), dtype, wild if boxes == "wild" else between(*limits))
        for name, limits in ranges.items()
    }
    exact, clipped = "nearest" in method, options.get("convention") in ("pillow", "torch")
    linear = "float" in source and "float" in options.get("dtype", source)
    traits = {"exact": exact, "levels": 1 + clipped, "linear": linear and not options.get("fill")}
    return Case("resized_crop", x=x, **arrays, size=size, method=method, **traits, **options)


ANYWHERE, WILD, DOUBLES = {"boxes": "anywhere"}, {"boxes": "wild"}, {"box_dtype": "int64"}
PHOTOS, RGB = (6, 23, 60, 3), (1, 20, 114)
ASYMMETRIC = Convention(coordinates="asymmetric", edges="clamp")

CASES = [
    resized_crop(PHOTOS, (9, 40), values=special),
    resized_crop((6, 2, 13, 40), (20, 11), "cubic", fill=(1.5, -2), **ANYWHERE, **TORCH, **NCHW),
    resized_crop((4, 9, 8, 20), (5, 7), "lanczos3", "bfloat16", convention=ASYMMETRIC, **ANYWHERE),
    resized_crop((4, 5, 6, 7, 2), (4, 3, 9), "area", "float16", fill=np.nan, **ANYWHERE),
    resized_crop((4, 2, 9, 8, 4), (5, 7), "area", layout="NCHW4", **ANYWHERE, **OPENCV, **DOUBLES),
    resized_crop((3, 3000), (2,), layout="NW"),  # long sums
    resized_crop(PHOTOS, (17, 40), "linear", "uint8", **OPENCV),
    resized_crop(PHOTOS, (9, 25), "cubic", "uint8", fill=RGB, **ANYWHERE, **PILLOW),
    resized_crop((6, 3, 9, 30), (12, 9), "cubic", "uint8", **ANYWHERE, **TORCH, **NCHW),
    resized_crop((6, 9, 8, 1), (6, 7), "cubic", "uint16", fill=9, **ANYWHERE, **PILLOW),
    resized_crop((3, 9, 8, 3), (6, 7), "linear", "int8", fill=-3, dtype="bfloat16", **ANYWHERE),
    resized_crop(PHOTOS, (9, 40), "nearest", "uint8", fill=RGB, **ANYWHERE, **PILLOW, **DOUBLES),
    resized_crop((6, 2, 9, 8), (11, 5), "nearest", values=special, **ANYWHERE, **MEGENGINE, **NCHW),
    resized_crop((100, 7, 2), (6,), "cubic", fill=2, **WILD),
    resized_crop((100, 7, 2), (6,), "area", fill=2, **WILD),
    resized_crop((60, 7, 2), (6,), "nearest", "int64", fill=2, **WILD, **PILLOW, **DOUBLES),
    resized_crop((40, 5, 7, 1), (4, 6), "linear", "uint8", fill=114, **WILD, **PILLOW),
    resized_crop((0, 4, 4, 3), (2, 2)),
    resized_crop((2, 4, 4, 0), (2, 2)),
    resized_crop((2, 6, 7, 2), (5, 4), "cubic", "float64", fill=1.5, smooth=True, **ANYWHERE),
]

IMAGE = (2, 8, 8, 3)


def called(start=0, extent=4, size=(3, 3), source="float32", **options):
    x = Input(IMAGE, source)
    return Case("resized_crop", x=x, start=start, extent=extent, size=size, **options)


REFUSALS = [
    Refusal(called(start=(0.5, 0)), "start must have an integer dtype, got float64"),
    Refusal(called(extent=Input((2,))), "extent must have an integer dtype, got float32"),
    Refusal(called(scaled=(1, 2, 3)), r"scaled must have shape \(2,\) or \(2, 2\).* got \(3,\)"),
    Refusal(called(offset=[[1, 2], [3]]), "offset must have entries of one shape"),
    Refusal(called(extent=None), "extent must be an array, got NoneType"),
    Refusal(called(size=3), "size must have one entry per spatial axis of the result"),
    Refusal(called(size=(0, 3)), "size must be between 1"),
    Refusal(called(size=Input((2,), "int32")), "size must be static"),
    Refusal(called(fill="edge"), "fill must be one real number, or one for each channel"),
    Refusal(called(source="uint8", fill=0.5), "fill must be a value that uint8 holds"),
    Refusal(called(source="int32", **TORCH), "x must be a float, or an integer of at most 16"),
    Refusal(called(size=(2**30, 1), method="cubic"), "must need at most 2147483647 weights"),
    Refusal(called(align_corners=True), "unexpected keyword 'align_corners'"),
]
