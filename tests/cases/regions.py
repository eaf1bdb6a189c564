"""Crops and RoIAlign."""

import numpy as np

import jaxops
from tests.cases.record import Case, Input, Refusal, normal, special

NCHW = {"layout": "NCHW"}


def around(rng, shape, dtype):
    return rng.integers(-4, 7, shape)


def extreme(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.choice(np.array([limits.min, limits.min + 1, limits.max, 0, 1, 2], dtype), shape)


def crop(shape, start, size, dtype="float32", values=normal, **options):
    """`start` is static, or an `Input`."""
    fill = options.get("fill")
    traits = {"exact": True, "linear": isinstance(fill, str) or not fill}
    x = Input(shape, dtype, values)
    return Case("roi_copy", x=x, start=start, size=size, **traits, **options)


def starts(*shape, dtype="int32", values=around):
    return Input(shape, dtype, values, batched=len(shape) > 1)


def inside(rng, shape, dtype):
    """Overlapping boxes, in units of the image's size, some of which overhang it."""
    corner = rng.uniform(-0.2, 0.8, (*shape[:-1], 2))
    return np.concatenate([corner, corner + rng.uniform(0.1, 0.9, corner.shape) ** 2], -1)


def on_cells(rng, shape, dtype):
    """Whole coordinates, in any order, whose samples fall on cells and on the image's border."""
    return rng.integers(-2, 11, shape)


def wild(rng, shape, dtype):
    """Inverted, empty, huge and non-finite boxes."""
    odd = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e20, -1e20, 2.0**31, -(2.0**31), -1e5, 1e-30, 0]
    boxes = np.where(rng.random(shape) < 0.25, rng.choice(odd, shape), rng.uniform(-1, 2, shape))
    boxes[..., ::7, 2:] = boxes[..., ::7, :2]
    return boxes


def align(shape, count, size, dtype="float32", boxes=inside, values=normal, **options):
    """The first axis is the batch. Boxes are scaled to the longer side of the image."""
    box_dtype = options.pop("box_dtype", "float64" if dtype == "float64" else "float32")
    plane = shape[2:4] if "C" in options.get("layout", "")[:2] else shape[1:3]
    return Case(
        "roi_align",
        x=Input(shape, dtype, values),
        boxes=Input((shape[0], count, 4), box_dtype, boxes, differentiable=False),
        output_size=size,
        linear=True,
        **{"aligned": True, "spatial_scale": 1 if boxes is on_cells else max(plane), **options},
    )


class Pyramid(Case):
    """Its arrays whose names begin with x are the list of maps."""

    def __call__(self, *arrays, implementation="native"):
        given = dict(zip(self.inputs, arrays, strict=True))
        maps = [given.pop(name) for name in self.inputs if name.startswith("x")]
        return jaxops.roi_align(maps, **given, **self.options, implementation=implementation)


def choices(count):
    """Indices, of which some are out of range."""

    def index(rng, shape, dtype):
        odd = np.append(extreme(rng, (8,), dtype), np.array([count, -1]).astype(dtype))
        usual = rng.integers(0, max(count, 1), shape).astype(dtype)
        return np.where(rng.random(shape) < 0.2, rng.choice(odd, shape), usual)

    return index


def pyramid(shape, levels, count, size, dtype="float32", boxes=inside, flat=True, **options):
    """Each level halves the one before. `flat` boxes have a `batch_index`."""
    first, index_dtype = 1 + (options.get("layout") == "NCHW"), options.pop("index_dtype", "int32")
    values, maps, scales = options.pop("values", normal), {}, []
    for level in range(levels):
        plane = tuple(-(-n // 2**level) for n in shape[first : first + 2])
        maps[f"x{level or ''}"] = Input(
            (*shape[:first], *plane, *shape[first + 2 :]), dtype, values
        )
        scales.append(max(plane))
    rows, batched = ((count,), False) if flat else ((shape[0], count), True)
    arrays = {"level": Input(rows, index_dtype, choices(levels), batched)}
    if flat:
        arrays["batch_index"] = Input(rows, index_dtype, choices(shape[0]), batched)
    box_dtype = "float64" if dtype == "float64" else "float32"
    return Pyramid(
        "roi_align",
        **maps,
        boxes=Input((*rows, 4), box_dtype, boxes, batched, differentiable=False),
        **arrays,
        output_size=size,
        **{"aligned": True, "spatial_scale": tuple(scales), **options},
    )


CASES = [
    # MegEngine's shapes.
    *(
        crop((2, 7, 8, channels), (top, left), (bottom - top, right - left), "int32")
        for channels in (1, 3)
        for top, bottom, left, right in (
            (2, 5, 3, 5),
            (0, 5, 3, 5),
            (0, 5, 0, 5),
            (0, 5, 0, 8),
            (0, 7, 0, 8),
        )
    ),
    crop((3, 9, 10, 8), starts(3, 2), (6, 7), values=special),
    crop((3, 2, 9, 40), starts(3, 2), (11, 31), fill=-1.5, **NCHW),
    crop((5, 9, 40, 3), starts(5, 2), (7, 37), "uint8", fill=114),
    crop((2, 3, 9, 50), starts(2), (5, 43), "bfloat16", fill=np.nan, **NCHW),
    crop((2, 2, 5, 6, 4), starts(2, 2, dtype="int8"), 4, "int8", fill=-128, layout="NCHW4"),
    crop((2, 3, 5, 6, 7, 2), starts(2, 3, 3), (4, 5, 6), "float16"),
    crop((2, 2, 17000), starts(2, 1), (17003,), fill=2, layout="NCW"),  # rows in pieces
    crop((4, 6, 7), starts(4, 2), (3, 1), "bool", fill=True, layout="NHW"),
    crop((4, 6, 7), starts(4, 2), (3, 5), "int4", fill=-3, layout="NHW"),
    crop((2, 6, 7, 1), (-2, 3), (9, 9), "uint64", fill=2**64 - 2),
    *(
        crop((24, 4, 5, 1), starts(24, 2, dtype=dtype, values=extreme), 3, fill=7)
        for dtype in ("int32", "uint32", "int64")
    ),
    crop((0, 4, 4, 3), starts(0, 2), 2),
    crop((5, 9, 12, 3), starts(5, 2), (12, 31), "uint8", fill=(1, 20, 114)),
    crop((3, 2, 5, 6, 4), starts(3, 2), 7, fill=(1,) * 4 + (2, 3, 4, 5), layout="NCHW4"),
    crop((1, 9000, 3), starts(1, 1), (18000,), fill=(1, 2, 3)),  # a piece ends within a pixel
    crop((1, 700, 3), starts(1, 1), (6000,), fill="symmetric"),
    crop((5, 4, 9, 3), starts(5, 2), (11, 40), "uint8", fill="reflect"),
    crop((5, 2, 4, 9), starts(5, 2), (11, 30), "bfloat16", fill="edge", **NCHW),
    crop((9, 3, 4, 20), starts(9, 2), (7, 9), values=special, fill="Reflect"),
    crop((2, 1, 2, 7, 1), starts(2, 3), (3, 5, 17), fill="wrap"),
    crop((24, 4, 5, 2), starts(24, 2, values=extreme), (6, 13), fill="symmetric"),
    crop((24, 5), starts(24, 1, values=extreme), 9, fill="edge", layout="NW"),
    crop((2, 3, 4, 2), starts(2, 2), (7, 6), "float64", fill="reflect", smooth=True),
    crop((2, 6, 7, 2), starts(2, 2), (7, 6), "float64", fill=1.5, smooth=True),
    *(
        align(shape, count, size, values=values, **options, **sampling)
        for shape, count, size, options in (
            ((2, 13, 15, 72), 5, (3, 4), {}),
            ((2, 21, 30, 3), 6, (9, 2), {}),
            ((2, 21, 12, 14), 5, (3, 5), NCHW),
            ((2, 2, 19, 45), 3, 2, NCHW),
        )
        for values, sampling in ((normal, {}), (special, {"aligned": False, "sampling_ratio": 2}))
    ),
    align((2, 2, 9, 8, 4), 3, 3, layout="NCHW4"),
    align((2, 5, 6), 40, (11, 13), sampling_ratio=1, layout="NHW"),
    align((1, 70, 90, 32), 2, (20, 24)),  # several bands, and several steps for a box
    align((2, 1, 1, 6), 3, 2, aligned=False),
    align((2, 9, 8, 16), 4, 3, "bfloat16"),
    align((2, 6, 9, 8), 4, 4, "float16", **NCHW),
    align((2, 9, 8, 2), 4, 3, box_dtype="float64", sampling_ratio=2**31 - 1),
    align((2, 8, 8, 2), 30, (2, 4), boxes=on_cells, values=special, sampling_ratio=2),
    align((2, 8, 8, 2), 30, 3, boxes=on_cells, box_dtype="int32", aligned=False),
    align((2, 8, 8, 4), 60, 3, boxes=wild),
    align((2, 5, 8, 8), 60, (2, 3), boxes=wild, sampling_ratio=3, **NCHW),
    align((2, 8, 8, 1), 60, 1, "float64", boxes=wild, aligned=False),
    align((2, 9, 8, 8), 4, 3, "uint8"),
    align((2, 18, 6, 7), 4, 3, "int8", **NCHW),
    align((2, 9, 8, 3), 4, 3, "bool"),
    pyramid((3, 13, 15, 8), 3, 40, (3, 2), values=special),
    pyramid((3, 18, 9, 8), 2, 40, 2, boxes=wild, index_dtype="uint32", sampling_ratio=2, **NCHW),
    pyramid((2, 9, 8, 3), 2, 9, 2, "bfloat16", flat=False),
    pyramid((0, 4, 4, 3), 2, 3, 2),
    pyramid((2, 4, 5, 2), 2, 9, 2, "float64", smooth=True),
    align((2, 4, 4, 3), 0, 2),
    align((0, 4, 4, 3), 2, 2),
    align((2, 4, 4, 0), 2, 2),
    align((2, 6, 7, 3), 5, (2, 3), "float64", smooth=True),
    align((2, 4, 6, 7), 5, 4, "float64", smooth=True, aligned=False, sampling_ratio=2, **NCHW),
]

IMAGE, INDICES = (2, 8, 8, 3), Input((3,), "int32")


def boxed(*shape, kind=Case, **others):
    arrays = {"x": Input(IMAGE), "boxes": Input(shape), **others}
    return kind("roi_align", **arrays, output_size=2, aligned=True)


def two_maps(second):
    return boxed(2, 3, 4, kind=Pyramid, x1=Input(second), spatial_scale=(1, 0.5))


REFUSALS = [
    Refusal(crop(IMAGE, (6, 0), 3), r"inside .* \(8, 8\), got start \(6, 0\) .* pass fill"),
    Refusal(crop(IMAGE, (-1, 0), 3), r"inside the spatial sizes"),
    Refusal(crop(IMAGE, (0.5, 0), 3), "start must hold integers, got 0.5"),
    Refusal(crop(IMAGE, (0, 0, 0), 3), r"start must have one entry per spatial axis \(2\)"),
    Refusal(crop(IMAGE, starts(3, 2), 3), r"start must have shape \(2,\) or \(2, 2\).*\(3, 2\)"),
    Refusal(crop(IMAGE, starts(2, dtype="float32"), 3), "start must have an integer dtype"),
    Refusal(crop(IMAGE, (0, 0), (0, 3)), "size must be between 1"),
    Refusal(crop(IMAGE, (0, 0), 3, "uint8", fill=256), "fill must be a value that uint8 holds"),
    Refusal(crop(IMAGE, (0, 0), 3, "int8", fill=0.5), "fill must be a value that int8 holds"),
    Refusal(crop(IMAGE, (0, 0), 3, "int8", fill=np.nan), "fill must be a value that int8 holds"),
    Refusal(crop(IMAGE, (0, 0), 3, fill=(1, 2)), r"one number, or one for each channel \(3\)"),
    Refusal(crop(IMAGE, (0, 0), 3, fill="mirror"), "fill must be one of 'edge', 'reflect'"),
    Refusal(boxed(3, 4), r"boxes must have shape \(2, K, 4\).* got \(3, 4\)"),
    Refusal(boxed(1, 3, 4), r"boxes must have shape \(2, K, 4\).* got \(1, 3, 4\)"),
    Refusal(boxed(2, 3, 5), r"boxes must have shape \(2, K, 4\).* got \(2, 3, 5\)"),
    Refusal(align(IMAGE, 3, 2, box_dtype="bool"), "boxes must hold floats or integers, got bool"),
    Refusal(align(IMAGE, 3, 2, "complex64"), "x must have a real dtype, got complex64"),
    Refusal(boxed(2, 3, 4, batch_index=INDICES), r"boxes must have shape \(K, 4\).* got \(2, 3"),
    Refusal(boxed(5, 4, batch_index=INDICES), r"batch_index must have shape \(5,\).* got \(3,\)"),
    Refusal(boxed(3, 4, batch_index=INDICES, layout="HW"), "needs x to have one batch axis"),
    Refusal(boxed(2, 3, 4, level=Input((2, 3))), "level must have an integer dtype"),
    Refusal(pyramid(IMAGE, 2, 3, 2, spatial_scale=1), "one number for each of the 2 maps, got 1"),
    Refusal(two_maps((2, 4, 4, 3)), "level must say on which of the 2 maps each box lies"),
    Refusal(two_maps((2, 4, 4, 5)), r"only in their spatial sizes, .* float32\[2, 4, 4, 5\]"),
    Refusal(align(IMAGE, 3, (2,)), "must have two spatial axes"),
    Refusal(align(IMAGE, 3, 0), "output_size must be between 1"),
    Refusal(align(IMAGE, 3, 2, aligned=None), "aligned must be True or False, got None"),
    Refusal(align(IMAGE, 3, 2, spatial_scale=0), "spatial_scale must be positive and finite"),
    Refusal(align(IMAGE, 3, 2, spatial_scale=(1, 2)), "spatial_scale must be one number"),
    Refusal(align(IMAGE, 3, 2, sampling_ratio=1.5), "sampling_ratio must hold integers"),
]
