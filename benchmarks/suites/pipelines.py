"""The stages of an input pipeline and of a detector's head, whose boxes are traced.

`plain` is the simpler call of jaxops to which a row is held: a static `resize` of as many bytes, a
constant fill, or the same boxes on one map.
"""

import functools
import itertools
import resource
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array
from PIL import Image

import jaxops
from benchmarks.harness import compare, inputs
from benchmarks.harness.agreement import WrongResult, require_same
from benchmarks.harness.case import Case
from benchmarks.harness.jitted import jitted, jitted_passes
from benchmarks.harness.machine import ON_GPU
from benchmarks.harness.trial import Job, Trial
from benchmarks.peers import Contender, images

_PHOTOS, _SIZE = (32, 3, 375, 500), (224, 224)
_FILTERS = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC}
_BORDER = 8  # outputs, within which stock JAX's filter reads past the box
_MOST_GROWTH = 16 << 10  # KB


def _random_boxes(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """The starts and extents of RandomResizedCrop: 8% to 100% of the area, at 3:4 to 4:3."""
    rng = np.random.default_rng(0)
    area, ratio = rng.uniform(0.08, 1, 500) * np.prod(case.spatial), 0.75 ** rng.uniform(-1, 1, 500)
    extents = np.sqrt(np.stack([area / ratio, area * ratio], 1)).round().astype(np.int32)
    extents = extents[(extents <= case.spatial).all(1)][: case.shape[0]]
    return rng.integers(0, np.subtract(case.spatial, extents) + 1, dtype=np.int32), extents


def _stacked(results: Any) -> list[np.ndarray]:
    return [np.stack(results)]


def _in_torch(case: Case, x: np.ndarray, boxes: list[Any]) -> Contender:
    def resize(photo: torch.Tensor, top: int, left: int, height: int, width: int) -> torch.Tensor:
        box = photo[None, :, top : top + height, left : left + width]
        y = torch.nn.functional.interpolate(box, _SIZE, mode=f"bi{case.method}", antialias=True)
        return y[0].permute(1, 2, 0)

    def loop(photos: torch.Tensor) -> list[torch.Tensor]:
        return [resize(photo, *box) for photo, box in zip(photos, boxes, strict=True)]

    return Contender(loop, (torch.from_numpy(x).permute(0, 3, 1, 2),), _stacked)


def _in_pillow(case: Case, x: np.ndarray, boxes: list[Any]) -> Contender:
    def resize(work: tuple[Image.Image, Any]) -> Image.Image:
        photo, (top, left, height, width) = work
        box = photo.crop((left, top, left + width, top + height))
        return box.resize(_SIZE[::-1], _FILTERS[case.method])

    work = list(zip(map(Image.fromarray, x), boxes, strict=True))
    return Contender(images.on_every_core, (resize, work), _stacked)


def _bytes(case: Case) -> Trial:
    (x,), (starts, extents) = inputs.arrays(case), _random_boxes(case)
    ours = jitted(compare.operator(case), (x, starts, extents))
    prepare = _in_pillow if case.convention == "pillow" else _in_torch
    peer = prepare(case, x, np.hstack([starts, extents]).tolist())
    require_same(ours.results(), peer.results())
    height, width = np.sqrt(np.square(extents).mean(0)).round().astype(int)
    plain = jitted(functools.partial(jaxops.resize, **case.options), [x[:, :height, :width]])
    contenders: dict[str, Contender] = {"jaxops": ours, "plain": plain}
    if ON_GPU:  # where neither peer runs, and the target is a share of a copy's speed
        traffic = [(int(extents.prod(1).sum()) * x.shape[-1], ours.results()[0].nbytes)]
        return Trial(case.name(False), case.call, contenders, traffic)
    return Trial(case.name(False), case.call, contenders | {case.convention: peer})


def _floats(case: Case) -> Trial:
    def stock(x: Array, start: Array, extent: Array) -> Array:
        scale, axes = jnp.array(_SIZE) / extent, [axis - 1 for axis in case.axes]
        shape = case.shape_with(_SIZE)[1:]
        return jax.image.scale_and_translate(x, shape, axes, scale, -start * scale, case.method)

    inside = np.zeros(case.shape_with(_SIZE), np.float32)
    inside[case.arrange(slice(None), slice(None), [slice(_BORDER, -_BORDER)] * 2)] = 1
    arrays = (*inputs.arrays(case), *_random_boxes(case))
    cotangent = inside * inputs.values(inside.shape, "float32", 3)
    crop = compare.operator(case)
    ours, theirs = (jitted_passes(f, arrays, cotangent, 1) for f in (crop, jax.vmap(stock)))
    (y, dx), (expected, gradient) = ours.results(), theirs.results()
    require_same([inside * y, dx], [inside * expected, gradient])
    return Trial(case.name(True), case.call, {"jaxops": ours, "jax": theirs})


def _evaluation(name: str) -> Trial:
    """One photo at a time, of 1,000 sizes. It fails if it compiles twice or its memory grows."""
    canvas = inputs.values((640, 640, 3), "uint8")
    sizes = list(itertools.product(range(240, 640, 10), range(265, 640, 15)))
    photos, traces = [Image.fromarray(canvas[:h, :w]) for h, w in sizes[::50]], []

    @jax.jit
    def centre(canvas: Array, size: Array) -> Array:
        traces.append(size)
        scaled = size * 256 // size.min()
        where: dict[str, Any] = {"scaled": scaled, "offset": (scaled - 224) // 2}
        return jaxops.resized_crop(canvas, 0, size, _SIZE, convention="pillow", **where)

    def in_pillow(photo: Image.Image) -> Image.Image:
        width, height = (n * 256 // min(photo.size) for n in photo.size)
        left, top = (width - 224) // 2, (height - 224) // 2
        return photo.resize((width, height), _FILTERS["linear"]).crop(
            (left, top, left + 224, top + 224)
        )

    pixels, peaks = jax.device_put(canvas), []
    for size in sizes:
        centre(pixels, np.array(size, np.int32)).block_until_ready()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    if len(traces) != 1 or peaks[-1] - peaks[0] > _MOST_GROWTH:
        raise WrongResult(f"{len(traces)} traces, and memory grew by {peaks[-1] - peaks[0]} KB")
    timed = list(np.array(sizes[::50], np.int32))
    ours = Contender(lambda x: [centre(x, size) for size in timed], (pixels,), _stacked)
    pillow = Contender(images.on_every_core, (in_pillow, photos), _stacked)
    require_same(ours.results(), pillow.results())
    call = f"{len(timed)} of {len(sizes)} sizes; memory grew by {peaks[-1] - peaks[0]} KB"
    return Trial(name, call, {"jaxops": ours, "pillow": pillow}, on_host=True)


def _mode(case: Case, backward: bool) -> Trial:
    (x, _), margin = inputs.arrays(case), case.data["margin"]
    mode = {"fill": case.data["fill"]}
    starts = np.random.default_rng(1).integers(-margin, margin + 1, (case.shape[0], 2), np.int32)
    cotangent = inputs.values(x.shape, x.dtype, 3) if backward else None
    ours, plain, reference = (
        jitted_passes(compare.operator(case, **extra), (x, starts), cotangent, 1)
        for extra in (mode, {"fill": 1}, {**mode, "implementation": "reference"})
    )
    require_same(ours.results(), reference.results())
    return Trial(case.name(backward), case.call, {"jaxops": ours, "plain": plain})


def _pyramid(case: Case, backward: bool) -> Trial:
    """Each box is 7 to 28 cells a side on its level, and has those cells on the one map too."""
    rng, count, (batch, channels, *_) = np.random.default_rng(1), case.data["boxes"], case.shape
    sizes = np.array(case.spatial) >> np.arange(4)[:, None]
    maps = [inputs.values(case.shape_with(size.tolist()), case.dtype) for size in sizes]
    level = rng.choice(4, count, p=[0.5, 0.25, 0.15, 0.1]).astype(np.int32)
    index = np.sort(rng.integers(0, batch, count, np.int32))
    sides, place = (
        np.minimum(rng.uniform(7, 28, (count, 2)), sizes[level, ::-1] - 1),
        rng.random((count, 2)),
    )

    def boxes(room: np.ndarray) -> np.ndarray:
        corner = place * (room[..., ::-1] - sides)
        return np.hstack([corner, corner + sides]).astype(np.float32)

    align = compare.operator(case, batch_index=index)

    def on_levels(*arrays: Array) -> Array:
        return align(arrays[:4], arrays[4], spatial_scale=(1,) * 4, level=arrays[5])

    def on_every_level(*arrays: Array) -> Array:
        own = (
            align(x, arrays[4]) * (arrays[5] == i)[:, None, None, None]
            for i, x in enumerate(arrays[:4])
        )
        return functools.reduce(jnp.add, own)

    shape = case.arrange(count, channels, case.options["output_size"])
    cotangent = inputs.values(shape, case.dtype, 3) if backward else None
    arrays = (*maps, boxes(sizes[level]), level)
    ours, every = (jitted_passes(f, arrays, cotangent, 4) for f in (on_levels, on_every_level))
    require_same(ours.results(), every.results())
    plain = jitted_passes(align, (maps[0], boxes(sizes[0])), cotangent, 1)
    return Trial(
        case.name(backward), case.call, {"jaxops": ours, "plain": plain, "every level": every}
    )


def jobs() -> dict[str, Job]:
    found: dict[str, Job] = {}
    for method in _FILTERS:
        options = {"size": _SIZE, "method": method, "antialias": True}
        for library in ("torch", "pillow"):
            like = options | {"convention": library}
            case = Case(f"{library}-{method}", "resized_crop", _PHOTOS, like, dtype="uint8")
            found[case.name(False)] = functools.partial(_bytes, case)
        for layout in ("NHWC", "NCHW"):
            case = Case(f"jax-{method}", "resized_crop", _PHOTOS, options, layout)
            found[case.name(True)] = functools.partial(_floats, case)
    name = "resized_crop/1000-sizes/NHWC/u8/fwd"
    found[name] = functools.partial(_evaluation, name)
    for layout, backward in itertools.product(("NHWC", "NCHW"), (False, True)):
        head = {"output_size": (7, 7), "aligned": True, "sampling_ratio": 2}
        case = Case("pyramid", "roi_align", (2, 256, 200, 304), head, layout, data={"boxes": 1024})
        found[case.name(backward)] = functools.partial(_pyramid, case, backward)
    for label, shape, margin, mode, layout, dtype, backward in (
        ("cifar", (512, 3, 32, 32), 4, "reflect", "NHWC", "uint8", False),
        ("cifar", (512, 3, 32, 32), 4, "reflect", "NCHW", "float32", False),
        ("shift", (32, 3, 224, 224), 56, "reflect", "NHWC", "uint8", False),
        ("shift", (32, 3, 224, 224), 56, "edge", "NHWC", "float32", False),
        ("shift", (32, 3, 224, 224), 56, "wrap", "NCHW", "float32", False),
        ("shift", (32, 3, 224, 224), 56, "symmetric", "NHWC", "float32", True),
        ("features", (8, 64, 56, 56), 8, "reflect", "NHWC", "float32", True),
    ):
        data = {"margin": margin, "fill": mode}
        case = Case(f"{label}-{mode}", "roi_copy", shape, {"size": shape[2:]}, layout, dtype, data)
        found[case.name(backward)] = functools.partial(_mode, case, backward)
    return found
