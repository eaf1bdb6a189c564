"""`grid_sample` and `warp`, on the shapes of their usual jobs and on random ones."""

import functools

import jax
import numpy as np

from benchmarks.harness import compare, inputs
from benchmarks.harness.agreement import WrongResult, difference
from benchmarks.harness.case import Case
from benchmarks.harness.jitted import jitted_passes
from benchmarks.harness.trial import Job, Trial
from benchmarks.peers import Contender, sampling

_RANDOM_CASES = 8
# A point within rounding of a cell's edge gets the slope of either side, which on noise is large.
_SLOPE_TOLERANCE = 3e-2


def _layouts(
    label: str, op: str, shape: tuple[int, ...], dtype: str, options: dict, **data: object
) -> list[Case]:
    """Both layouts, unless one channel makes them the same."""
    axes = "DHW"[2 - len(shape) :]
    passes = (False, True) if dtype == "float32" else (False,)
    layouts = [f"N{axes}C", f"NC{axes}"][: shape[1]]
    return [Case(label, op, shape, options, layout, dtype, data, passes) for layout in layouts]


def _sample(
    label: str, shape: tuple[int, ...], points: tuple[int, ...], kind: str, method: str = "linear"
) -> list[Case]:
    options = {"method": method}
    return _layouts(label, "grid_sample", shape, "float32", options, points=points, kind=kind)


def _warp(
    label: str, shape: tuple[int, ...], dtype: str, rows: int, **options: object
) -> list[Case]:
    options = {"size": shape[2:], "inverse": True, **options}
    return _layouts(label, "warp", shape, dtype, options, rows=rows)


def _random(seed: int) -> list[Case]:
    rng = np.random.default_rng([18, seed])
    rank, channels = 2 + (seed % 4 == 3), int(2 ** rng.uniform(0, 7))
    batch, elements = int(2 ** rng.uniform(0, 4)), 2 ** rng.uniform(17, 21.5)
    side = (elements / batch / channels) ** (1 / rank)
    sizes, points = (
        tuple(max(2, int(side * 2 ** rng.uniform(-0.7, 0.7))) for _ in range(rank)) for _ in "io"
    )
    kind, method = ("flow", "scattered")[seed % 2], "cubic" if seed % 8 == 4 else "linear"
    return _sample(f"random-{seed}", (batch, channels, *sizes), points, kind, method)


_PHOTOS = (32, 3, 375, 500)
CASES = [
    *_sample("flow", (4, 3, 384, 512), (384, 512), "flow"),
    *_sample("flow-features", (4, 64, 96, 128), (96, 128), "flow"),
    *_sample("deformable", (16, 32, 64, 64), (5440, 4), "scattered"),
    *_sample("raft", (3072, 1, 48, 64), (9, 9), "windows"),
    *_sample("triplane", (3, 32, 128, 128), (1024, 128), "scattered"),
    *_sample("registration", (1, 1, 96, 112, 96), (96, 112, 96), "flow"),
    *_sample("displacement", (2, 3, 48, 56, 48), (48, 56, 48), "flow"),
    *(case for seed in range(_RANDOM_CASES) for case in _random(seed)),
    *_warp("affine", _PHOTOS, "uint8", 2),
    *_warp("perspective", _PHOTOS, "uint8", 3),
    *_warp("affine-224", _PHOTOS, "uint8", 2, size=(224, 224)),
    *_warp("affine-cubic", (8, *_PHOTOS[1:]), "uint8", 2, method="cubic"),
    *_warp("transformer", (16, 3, 128, 128), "float32", 2),
    *_warp("rigid", (1, 1, 96, 112, 96), "float32", 3),
]


def _grid(case: Case, rng: np.random.Generator) -> np.ndarray:
    """Normalized points: anywhere, in windows of whole steps, or moved by a smooth flow."""
    points, sizes = case.data["points"], np.array(case.spatial[::-1])
    shape = (case.shape[0], *points, case.rank)
    if case.data["kind"] == "scattered":
        return rng.uniform(-1, 1, shape)
    at = np.moveaxis(np.indices(points)[::-1], 0, -1)
    each = (shape[0], *[1] * case.rank, case.rank)
    if case.data["kind"] == "windows":
        return rng.uniform(-1, 1, each) + 2 * (at - at.max() / 2) / sizes
    identity = (2 * at + 1) / points[::-1] - 1
    waves = 3 * identity.sum(-1, keepdims=True) + rng.uniform(0, 2 * np.pi, each)
    return identity + 0.05 * np.sin(waves) + rng.normal(0, 0.4, shape) / sizes


def _matrices(case: Case, rng: np.random.Generator) -> np.ndarray:
    """Each turns by up to 30 degrees about the centre and zooms, with a perspective if square."""
    count, rank = case.shape[0], case.rank
    sizes, new = np.array(case.spatial[::-1]), np.array(case.options["size"][::-1])
    angle, zoom = rng.uniform(-0.52, 0.52, count), rng.uniform(0.8, 1.2, (count, 1, 1))
    matrix = np.tile(np.eye(rank + 1), (count, 1, 1))
    matrix[:, :2, :2] = np.array(
        [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    ).T
    matrix[:, :rank, :rank] *= zoom * min(sizes / new)
    matrix[:, :rank, rank] = (sizes - 1) / 2 - matrix[:, :rank, :rank] @ ((new - 1) / 2)
    matrix[:, rank, :rank] = rng.uniform(-0.2, 0.2, (count, rank)) / new
    return matrix[:, : case.data["rows"]]


def arrays(case: Case) -> tuple[np.ndarray, np.ndarray]:
    guide = (_matrices if case.op == "warp" else _grid)(case, np.random.default_rng(1))
    return inputs.values(case.shape_with(case.spatial), case.dtype), guide.astype(np.float32)


def _prepare(case: Case, backward: bool) -> Trial:
    x, guide = arrays(case)
    y = jax.eval_shape(compare.operator(case), x, guide)
    cotangent = inputs.values(y.shape, y.dtype, 3) if backward else None
    ours = jitted_passes(compare.operator(case), (x, guide), cotangent, 2)
    expected, left_out = ours.results(), {}
    contenders: dict[str, Contender] = {"jaxops": ours}
    for name, peer in sampling.contenders(case, (x, guide), cotangent).items():
        found = peer.results()
        problem = difference(expected[:2], found[:2])
        if problem := problem or difference(expected[2:], found[2:], _SLOPE_TOLERANCE):
            left_out[name] = problem
        else:
            contenders[name] = peer
    if len(contenders) == 1:
        raise WrongResult(f"no peer agrees: {left_out}")

    # No more of the image need be read than the points' taps.
    written = expected[0].nbytes
    read = guide.nbytes + min(x.nbytes, written * 2**case.rank)
    traffic = [(read, written), (read + written, x.nbytes + guide.nbytes)][: 1 + backward]
    return Trial(case.name(backward), case.call, contenders, traffic, left_out)


def jobs() -> dict[str, Job]:
    return {
        case.name(backward): functools.partial(_prepare, case, backward)
        for case in CASES
        for backward in case.passes
    }
