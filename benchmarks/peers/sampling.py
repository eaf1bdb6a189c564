"""The peers of `grid_sample` and `warp`, whose cases have a constant fill of 0."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness.case import Case
from benchmarks.harness.jitted import jitted_passes
from benchmarks.harness.machine import CORES, ON_GPU
from benchmarks.peers import Contender, images
from benchmarks.peers.pytorch import tensor

_OPENCV_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
}


def contenders(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> dict[str, Contender]:
    found: dict[str, Contender] = {}
    if case.method == "linear":
        for name, sample in (("jax", _map_coordinates), ("gather", _gather)):
            function = functools.partial(_stock, sample, case)
            found[name] = jitted_passes(function, arrays, cotangent, 2)
    if case.op == "grid_sample" or case.dtype == "float32":
        found["torch-first"] = _pytorch(case, arrays, cotangent, last=False)
        found["torch-last"] = _pytorch(case, arrays, cotangent, last=True)
    flat = case.rank == 2 and (case.shape[1] <= 4 or not case.channels_last)
    if flat and cotangent is None and not ON_GPU:
        found["opencv"] = _opencv(case, *arrays)
    return found


def pixels(case: Case, guide: Any) -> Any:
    """The points of a normalized grid or of matrices, as pixel indices in x, y order."""
    if case.op == "grid_sample":
        return ((guide + 1) * np.array(case.spatial[::-1], np.float32) - 1) / 2
    at = jnp.indices(case.options["size"], np.float32)[::-1, ..., None]
    matrix = jnp.expand_dims(guide, range(1, case.rank + 1))
    points = sum((matrix[..., k] * at[k][None] for k in range(case.rank)), matrix[..., -1])
    return points[..., :-1] / points[..., -1:] if guide.shape[1] > case.rank else points


def _stock(sample: Any, case: Case, x: jax.Array, guide: jax.Array) -> jax.Array:
    y = jax.vmap(functools.partial(sample, case))(x, pixels(case, guide))
    return y if x.dtype == np.float32 else jnp.round(y).astype(x.dtype)


def _map_coordinates(case: Case, image: jax.Array, points: jax.Array) -> jax.Array:
    def one(plane: jax.Array) -> jax.Array:
        at = jnp.unstack(points, axis=-1)[::-1]
        return jax.scipy.ndimage.map_coordinates(plane.astype(np.float32), at, order=1)

    channel = -1 if case.channels_last else 0
    return jax.vmap(one, channel, channel)(image)


def _gather(case: Case, image: jax.Array, points: jax.Array) -> jax.Array:
    """What people write by hand: a gather of whole pixels for each corner."""
    coordinates = jnp.unstack(points, axis=-1)[::-1]
    total: Any = 0
    for corner in itertools.product((0, 1), repeat=case.rank):
        weight: Any = 1
        index = []
        for u, step, n in zip(coordinates, corner, case.spatial, strict=True):
            cell, fraction = jnp.floor(u).astype(np.int32) + step, u - jnp.floor(u)
            weight *= jnp.where((cell >= 0) & (cell < n), fraction if step else 1 - fraction, 0)
            index.append(jnp.clip(cell, 0, n - 1))
        if case.channels_last:
            total += weight[..., None] * image[*index].astype(np.float32)
        else:
            total += weight[None] * image[:, *index].astype(np.float32)
    return total


def _pytorch(case: Case, arrays: Sequence[np.ndarray], cotangent: Any, last: bool) -> Contender:
    """It gets the image in either memory format, and converting to the case's layout is free."""

    def image(array: np.ndarray, last: bool) -> Tensor:
        first = tensor(array).movedim(-1, 1) if case.channels_last else tensor(array)
        return first.movedim(1, -1).contiguous().movedim(-1, 1) if last else first.contiguous()

    def forward(x: Tensor, guide: Tensor) -> Tensor:
        if case.op == "warp":
            points = positions @ guide.mT
            if guide.shape[1] > case.rank:
                points = points[..., :-1] / points[..., -1:]
            guide = ((2 * points + 1) / sizes - 1).unflatten(1, case.options["size"])
        mode = {"linear": "bilinear", "cubic": "bicubic"}.get(case.method, case.method)
        return F.grid_sample(x, guide.to(x.dtype), mode, align_corners=False)

    def both(dy: Tensor, *primals: Tensor) -> tuple[Tensor, ...]:
        y = forward(*primals)
        return y, *torch.autograd.grad(y, primals, dy)

    def to_numpy(results: Any) -> list[np.ndarray]:
        results = [results] if isinstance(results, Tensor) else list(results)
        if case.channels_last:
            results[:2] = [result.movedim(1, -1) for result in results[:2]]
        return [result.float().numpy(force=True) for result in results]

    if case.op == "warp":
        at = np.indices(case.options["size"], np.float32)[::-1].reshape(case.rank, -1)
        positions = tensor(np.vstack([at, np.ones_like(at[:1])]).T.copy())
        sizes = tensor(np.array(case.spatial[::-1], np.float32))
    primals = image(arrays[0], last), tensor(arrays[1])
    if cotangent is None:
        return Contender(forward, primals, to_numpy)
    return Contender(
        both, (image(cotangent, False), *map(Tensor.requires_grad_, primals)), to_numpy
    )


def _opencv(case: Case, x: np.ndarray, guide: np.ndarray) -> Contender:
    """`remap` is given its grid in pixels."""
    size = case.options["size"] if case.op == "warp" else guide.shape[1:-1]
    guide = guide.astype(np.float64) if case.op == "warp" else pixels(case, guide)
    count, flag = len(images.split(case, x)), _OPENCV_FILTERS[case.method]
    shared = images.fill_the_cores(count)
    each = images.on_every_core if shared else images.in_turn

    def apply(source: np.ndarray, target: np.ndarray, guide: Any) -> None:
        if case.op == "grid_sample":
            cv2.remap(source, guide, None, flag, target)  # type: ignore[call-overload]
        else:
            warp = cv2.warpAffine if len(guide) == 2 else cv2.warpPerspective
            warp(source, guide, size[::-1], target, flag | cv2.WARP_INVERSE_MAP)

    def run(x: np.ndarray) -> np.ndarray:
        cv2.setNumThreads(1 if shared else CORES)
        y = np.empty(case.shape_with(size), x.dtype)
        sources, targets = images.split(case, x), images.split(case, y)
        each(lambda i: apply(sources[i], targets[i], guide[i * len(x) // count]), range(count))
        return y

    return Contender(run, (x,), lambda y: [y])
