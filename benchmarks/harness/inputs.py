"""Seeded arrays for a case, in its layout."""

import math

import jax.numpy as jnp
import numpy as np

from benchmarks.harness.case import Case

_CLUSTER = 16


def values(shape: tuple[int, ...], dtype: str | np.dtype, seed: int = 0) -> np.ndarray:
    """Noise. Integers keep clear of their type's ends, where libraries clip differently."""
    rng = np.random.default_rng(seed)
    if jnp.issubdtype(dtype, jnp.integer):
        low = jnp.iinfo(dtype).min
        return rng.integers(low + 48, low + 208, shape, dtype)
    noise = rng.random(shape, np.float32)
    noise -= 0.5
    return noise.astype(jnp.dtype(dtype), copy=False)


def arrays(case: Case) -> tuple[np.ndarray, ...]:
    """The operator's array arguments, in order."""
    rng = np.random.default_rng(1)
    shape = case.shape_with(case.spatial)
    if case.op == "mask_propagate":
        return ((rng.random(shape) < case.data["density"]).astype(case.dtype),)
    x = values(shape, case.dtype)
    match case.op:
        case "mask_conv" if case.is_masked:
            return x, _kernel(case), _mask(case, rng)
        case "mask_conv":
            return x, _kernel(case)
        case "max_unpool":
            return x, _winners(case, rng)
        case "roi_copy":
            room = np.subtract(case.spatial, case.options["size"]) + 1
            return x, rng.integers(0, room, (case.shape[0], case.rank), np.int32)
        case "roi_align":
            return x, _boxes(case, rng)
    return (x,)


def _kernel(case: Case) -> np.ndarray:
    window, features = case.data["window"], case.data["features"]
    fan_in = case.shape[1] // case.options.get("groups", 1)
    if case.channels_last:
        return values((window, window, fan_in, features), case.dtype, 2)
    return values((features, fan_in, window, window), case.dtype, 2)


def _mask(case: Case, rng: np.random.Generator) -> np.ndarray:
    """A mask for each image: of single pixels, or of square patches if it is `clustered`."""
    window, stride, padding, dilation = case.sliding
    height, width = (
        (n + 2 * padding - dilation * (window - 1) - 1) // stride + 1 for n in case.spatial
    )
    side = _CLUSTER if case.data.get("clustered") else 1
    shape = (case.shape[0], -(-height // side), -(-width // side))
    count = math.prod(shape)
    cells = rng.permutation(count).reshape(shape) < round(case.data["density"] * count)
    return np.ascontiguousarray(cells.repeat(side, 1).repeat(side, 2)[:, :height, :width])


def _winners(case: Case, rng: np.random.Generator) -> np.ndarray:
    """The indices of a max pooling whose windows tile the output."""
    size = case.options["output_size"]
    cells = (*case.shape[:2], *case.spatial)
    coordinates = [
        grid * (m // n) + rng.integers(0, m // n, cells, np.int32)
        for grid, n, m in zip(np.indices(case.spatial), case.spatial, size, strict=True)
    ]
    flat = np.ravel_multi_index(coordinates, size).astype(np.int32)
    return np.ascontiguousarray(np.moveaxis(flat, 1, -1) if case.channels_last else flat)


def _boxes(case: Case, rng: np.random.Generator) -> np.ndarray:
    """Boxes of 7 to 28 cells a side, as a feature pyramid assigns them to one level."""
    shape = (case.shape[0], case.data["boxes"], 2)
    image = np.array(case.spatial[::-1]) - 1
    sides = np.minimum(rng.uniform(7, 28, shape), image - 1)
    corner = 0.5 + rng.random(shape) * (image - sides)
    boxes = np.concatenate([corner, corner + sides], -1) / case.options.get("spatial_scale", 1)
    return boxes.astype(np.float32)
