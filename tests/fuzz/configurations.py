"""Random calls of every operator. Those that have other views come with their channels last."""

import math

import numpy as np

from tests.cases import convolution, pooling, regions, resize, resized_crop, sampling, unpooling

FLOATS = ["float32"] * 5 + ["bfloat16", "float16", "float64"]
SUMMABLE = [*FLOATS, "uint8", "uint8", "int8", "int16", "uint16"]
REAL = [*SUMMABLE, "bool", "int32", "uint32"]

# The elements of an input or a result. The reference's intermediates have `taps` times as many.
ELEMENTS = 40_000


def pick(rng, *options):
    return options[rng.integers(len(options))]


def between(rng, low, high):
    """An int whose logarithm is uniform."""
    return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))


def near_vector(rng):
    return max(1, pick(rng, 4, 8, 16, 32, 64, 128) + int(rng.integers(-1, 2)))


def plane(rng, rank=None):
    """Spatial sizes: tiny, around a vector's length, of several tiles, or long enough to fold."""
    rank = rank or pick(rng, 1, 2, 2, 2, 2, 3)
    long = between(rng, 4097, 13000) if rank == 1 else between(rng, 100, 700)
    last = pick(rng, between(rng, 1, 12), between(rng, 5, 100), near_vector(rng), long)
    others = [between(rng, 1, max(2, min(90, 6000 // last)) if rank == 2 else 7) for _ in "dh"]
    sizes = (*others[: rank - 1], last)
    return sizes[::-1] if rng.random() < 0.1 else sizes


def images(rng, sizes, cells=0):
    """A shape around `sizes`. `cells` is the largest plane of the call, if this one is not."""
    room = max(1, ELEMENTS // max(math.prod(sizes), cells))
    channels = pick(rng, 3, 4, between(rng, 2, 20), between(rng, 8, 150), near_vector(rng))
    channels = min(channels, max(3, room))
    return (min(between(rng, 1, 6), max(1, room // channels)), *sizes, channels)


def sliding(rng, sizes):
    """A window, strides, padding and dilation that fit `sizes`. Some windows may be empty."""
    usual = pick(rng, (2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 1, 0), (5, 1, 2), *[None] * 5)
    axes, most = [], round(400 ** (1 / len(sizes)))
    for n in sizes:
        window, stride = between(rng, 1, pick(rng, 4, most)), between(rng, 1, 5)
        stride, dilation = pick(rng, stride, stride, window), pick(rng, 1, 1, 1, 2, 3)
        low, high = (int(rng.integers(pick(rng, 1, window, window + 3))) for _ in "lh")
        if usual:
            window, stride, low, high, dilation = *usual, usual[-1], 1
        high = max(high, (window - 1) * dilation + 1 - n - low)
        axes.append((window, stride, (low, high), dilation))
    window, strides, padding, dilation = zip(*axes, strict=True)
    return window, strides, pick(rng, *[padding] * 6, "SAME", "SAME_LOWER"), dilation


def new_sizes(rng, sizes):
    """Other spatial sizes, in a simple ratio or in none."""
    ratio = pick(rng, 2, 0.5, pick(rng, 1.5, 3, 4, 0.25, 1 / 3, 2 / 3), None, None, None)
    most = 5 - len(sizes)

    def free(n):
        return pick(rng, n, between(rng, 1, 8), *(n * rng.uniform(0.1, m) for m in (1, most)))

    return tuple(max(1, round(n * ratio if ratio else free(n))) for n in sizes)


def coin(rng):
    return bool(rng.integers(2))


def windowed(rng, make, dtypes, **options):
    sizes = plane(rng)
    *geometry, dilation = sliding(rng, sizes)
    options |= {"dilation": dilation, "layout": f"N{'DHW'[-len(sizes) :]}C"}
    return make(images(rng, sizes), *geometry, pick(rng, *dtypes), **options)


def winning(rng):
    return {"ties": pick(rng, "first", "first", "all"), "return_indices": rng.random() < 0.3}


def max_pool(rng):
    return windowed(rng, pooling.maximum, FLOATS + REAL, ceil_mode=coin(rng), **winning(rng))


def avg_pool(rng):
    options = {"ceil_mode": coin(rng), "count_include_pad": coin(rng)}
    return windowed(rng, pooling.average, SUMMABLE, **options)


def mask_propagate(rng):
    return windowed(rng, pooling.propagate, ["bool", *REAL[-9:]])


def adaptive(rng, kind, dtypes, **options):
    sizes = plane(rng)
    new = pick(rng, new_sizes(rng, sizes), (between(rng, 1, 7),) * len(sizes))
    shrinks = all(m <= n for m, n in zip(new, sizes, strict=True))
    options["convention"] = "megengine" if shrinks and max(sizes) < 100 and coin(rng) else "torch"
    shape = images(rng, sizes, math.prod(new))
    return pooling.adaptive(kind, shape, new, pick(rng, *dtypes), **options)


def adaptive_max_pool(rng):
    return adaptive(rng, "max", FLOATS + REAL, **winning(rng))


def adaptive_avg_pool(rng):
    return adaptive(rng, "avg", SUMMABLE)


def max_unpool(rng):
    sizes = plane(rng)
    new = new_sizes(rng, sizes)
    shape = images(rng, sizes, math.prod(new))
    return unpooling.unpool(shape, new, pick(rng, *REAL), local=coin(rng))


def resized(rng):
    sizes = plane(rng)
    new = new_sizes(rng, sizes)
    return resizing(rng, images(rng, sizes, math.prod(new)), new)


def resizing(rng, shape, new):
    method = pick(rng, *["linear", "cubic"] * 2, "nearest", "area", f"lanczos{between(rng, 3, 5)}")
    convention = pick(rng, "jax", "torch", "torch", "opencv", "pillow", "megengine")
    options = {"convention": convention}
    if method not in ("nearest", "area"):
        options["antialias"] = pick(rng, None, True, False)
        options["align_corners"] = convention == "torch" and "z" not in method and coin(rng)
    if rng.random() < 0.2:
        options["dtype"] = pick(rng, *FLOATS)
    source = pick(rng, *(REAL if method == "nearest" else SUMMABLE), "uint8")
    return resize.resize(shape, new, method, source, **options)


def roi_copy(rng):
    sizes = plane(rng)
    new = new_sizes(rng, sizes)
    shape = images(rng, sizes, math.prod(new))

    def anywhere(rng, shape, dtype):
        return rng.integers(-np.array(new) // 2 - 1, np.array(sizes) + 1, shape)

    values = pick(rng, anywhere, anywhere, regions.around, regions.extreme)
    start = regions.starts(*shape[: pick(rng, 0, 1, 1)], len(sizes), values=values)
    fill = pick(rng, None, 1, 1, "edge", "reflect", "symmetric", "wrap")
    return regions.crop(shape, start, new, pick(rng, *REAL), fill=fill)


def cropped_and_resized(rng):
    sizes = plane(rng)
    new = new_sizes(rng, sizes)
    shape = images(rng, sizes, math.prod(new))
    like = resizing(rng, shape, new)
    options = {key: value for key, value in like.options.items() if key != "align_corners"}
    return resized_crop.resized_crop(
        shape,
        source=like.inputs["x"].dtype,
        boxes=pick(rng, "inside", "inside", "overhanging", "anywhere", "anywhere", "wild"),
        box_dtype="int64",
        fill=pick(rng, 0, 1),
        **options,
    )


def roi_align(rng):
    sizes, count = plane(rng, 2), between(rng, 1, 20)
    bins = between(rng, 1, 15), between(rng, 1, 15)
    return regions.align(
        images(rng, sizes, count * math.prod(bins)),
        count,
        bins,
        pick(rng, *FLOATS, "uint8", "bool"),
        pick(rng, regions.inside, regions.inside, regions.on_cells, regions.wild),
        aligned=coin(rng),
        sampling_ratio=pick(rng, 0, 0, 1, 2, 2, 5),
    )


def pyramid(rng):
    sizes, count = plane(rng, 2), between(rng, 1, 40)
    bins = between(rng, 1, 8), between(rng, 1, 8)
    n, *_, channels = images(rng, sizes, count * math.prod(bins))
    shape, layout = pick(rng, ((n, *sizes, channels), "NHWC"), ((n, channels, *sizes), "NCHW"))
    boxes = pick(rng, regions.inside, regions.inside, regions.wild)
    options = {"layout": layout, "aligned": coin(rng), "sampling_ratio": pick(rng, 0, 2)}
    dtype = pick(rng, *FLOATS, "int8")
    return regions.pyramid(
        shape, between(rng, 1, 4), count, bins, dtype, boxes, coin(rng), **options
    )


def mask_conv(rng):
    sizes = [between(rng, 1, n) for n in pick(rng, (300,), (24, 40), (24, 40), (6, 9, 14))]
    window, strides, padding, dilation = sliding(rng, sizes)
    groups = pick(rng, 1, 1, 1, between(rng, 2, 4), between(rng, 2, 70))
    most = 1 + 140 // groups // (1 + math.prod(window) // 12)
    each = pick(rng, *[[between(rng, 1, most) for _ in "io"]] * 2, [min(16, most)] * 2)
    inputs, outputs = (groups * (1 if groups > 4 and each[0] < 4 else n) for n in each)

    def any_density(rng, shape, dtype):
        kind = pick(rng, convolution.some, convolution.patch, None, None)
        return kind(rng, shape, dtype) if kind else rng.random(shape) < rng.uniform(-0.1, 1.1)

    return convolution.conv(
        (between(rng, 1, 3), *sizes, inputs),
        outputs,
        window,
        strides,
        padding,
        pick(rng, *FLOATS),
        mask=pick(rng, any_density, None),
        rank=len(sizes),
        shared=coin(rng),
        extras=[name for name in convolution.BOTH if coin(rng)],
        dilation=dilation,
        groups=groups,
        layout=pick(rng, "N{}C", "NC{}").format("DHW"[-len(sizes) :]),
    )


def sampled(rng):
    """The image's shape, the result's sizes, the method, the dtype and the options."""
    rank = pick(rng, 2, 2, 3)
    sizes, new = plane(rng, rank), plane(rng, rank)
    batch, *_, channels = images(rng, sizes, math.prod(new))
    channels, axes = min(channels, pick(rng, 1, 2, 3, 4, *[channels] * 4)), "DHW"[-rank:]
    layout = pick(rng, f"N{axes}C", f"NC{axes}")
    shape = (batch, *sizes, channels) if layout[-1] == "C" else (batch, channels, *sizes)
    method = pick(rng, "nearest", "linear", "linear", "cubic" if rank == 2 else "linear")
    source = pick(rng, *(REAL if method == "nearest" else SUMMABLE))
    each = tuple(rng.integers(0, 2, channels).tolist())
    fill = pick(rng, 0, 0, 1, each, "edge", "reflect", "symmetric", "wrap")
    options = {"fill": fill, "layout": layout}
    if rng.random() < 0.15:
        options["dtype"] = "float64" if source == "float64" else "float32"
    return shape, new, method, source, options


def grid_sample(rng):
    shape, new, method, source, options = sampled(rng)
    grid = pick(rng, sampling.around, sampling.around, sampling.wild, sampling.halves)
    if grid is sampling.halves:
        options["normalized"] = False
    else:
        options["fill"] = pick(rng, options["fill"], options["fill"], "border", "reflection")
        options["align_corners"] = coin(rng)
    return sampling.sample(shape, (*new, len(new)), method, source, grid, **options)


def warp(rng):
    shape, new, method, source, options = sampled(rng)
    matrix = (*shape[: pick(rng, 0, 1, 1)], len(new) + coin(rng), len(new) + 1)
    entries = pick(rng, sampling.turned, sampling.turned, sampling.broken)
    inverse = entries is sampling.turned or coin(rng)  # only whole matrices invert alike every time
    return sampling.warp(shape, matrix, new, method, source, entries, inverse=inverse, **options)


def to_size(rng, shape, new):
    """Any operator that gives `shape` the spatial sizes `new`."""
    kind = pick(rng, "resize", "resize", "avg", "max")
    if kind == "resize":
        return resizing(rng, shape, new)
    return pooling.adaptive(kind, shape, new, pick(rng, *(SUMMABLE if kind == "avg" else REAL)))


def long_sums(rng):
    """Tens of thousands of terms in each result."""
    cells, height = between(rng, 30_000, 100_000), between(rng, 50, 1000)
    sizes = pick(rng, (cells,), (height, cells // height))
    shape, new = (1, *sizes, between(rng, 1, 3)), tuple(between(rng, 1, 3) for _ in sizes)
    return pooling.adaptive("avg", shape, new, pick(rng, *SUMMABLE))


def long_axis(rng):
    n = between(rng, 30_000, 100_000)
    n = pick(rng, n, n // 441 * 441)
    m = pick(rng, n * 160 // 441, between(rng, 100, n), n // 441)
    return to_size(rng, (1, n, between(rng, 1, 2)), (m,))


def small_images(rng):
    sizes, new = ((between(rng, 4, 32), between(rng, 4, 32)) for _ in "io")
    channels, cells = pick(rng, 1, 3, 3, 4), max(math.prod(sizes), math.prod(new))
    return to_size(rng, (min(256, 3 * ELEMENTS // (cells * channels)), *sizes, channels), new)


# Seeds go round this list, in which the operators with the most strategies come more than once.
MAKERS = [
    *(max_pool, resized, avg_pool, mask_conv, adaptive_max_pool, resized, roi_align, max_unpool),
    *(max_pool, resized, adaptive_avg_pool, mask_conv, mask_propagate, resized, roi_copy),
    *(long_sums, long_axis, small_images),
    *(cropped_and_resized, pyramid, grid_sample, warp),
]
