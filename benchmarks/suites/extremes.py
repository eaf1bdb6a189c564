"""The inputs that are far from a model's: long signals, odd dtypes, and the reference."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

import jaxops
from benchmarks.harness import compare, inputs
from benchmarks.harness.agreement import require_same
from benchmarks.harness.case import Case
from benchmarks.harness.jitted import jitted, jitted_passes
from benchmarks.harness.results import Row
from benchmarks.harness.trial import Job, Trial
from benchmarks.peers import stock_jax
from benchmarks.suites.operators import cases

_SAMPLES = 26_460_000
_SIGNAL = functools.partial(Case, shape=(1, 1, _SAMPLES), layout="NWC")
LONG = [
    _SIGNAL("cubic-to-9600000", "resize", shape=(1, 1, _SAMPLES + 1),
            options={"size": (9_600_000,), "method": "cubic"}),
    _SIGNAL("to-1000", "resize", options={"size": (1000,)}),
    _SIGNAL("global", "adaptive_avg_pool", options={"output_size": (1,)}),
    _SIGNAL("global", "adaptive_max_pool", options={"output_size": (1,)}),
]  # fmt: skip

_IMAGES, _SLIDES = (8, 64, 112, 112), (8, 1, 1024, 1024)
REFERENCE = [
    *cases("1024-1", "avg_pool", (8, 1, 160_000), "NWC", window_shape=1024, strides=1),
    *cases("31-1", "max_pool", (8, 3, 256, 256), "NHWC", window_shape=31, strides=1),
    *cases("global", "adaptive_avg_pool", _IMAGES, "NHWC", output_size=(1, 1)),
    *cases("2-2", "max_pool", _IMAGES, "NHWC", window_shape=2, strides=2),
    *cases("2-2", "avg_pool", _IMAGES, "NHWC", window_shape=2, strides=2),
    *cases("dense", "mask_conv", (4, 64, 56, 56), "NHWC", strides=1, padding=1,
           data={"window": 3, "features": 64, "density": 1}),
]  # fmt: skip

_HALVING, _WIDE = {"window_shape": 2, "strides": 2}, {"window_shape": 31, "strides": 1}
DTYPES = [
    Case("global", "adaptive_avg_pool", _SLIDES, {"output_size": 1}, dtype="uint16"),
    Case("2-2", "max_pool", _SLIDES, _HALVING, dtype="uint16"),
    Case("31-1", "max_pool", (8, 1, 512, 512), _WIDE, dtype="int64"),
]
_HELD_TO = {"uint16": "float32", "int64": "int32"}


class _FirstCall(Trial):
    """Times both passes once, compiling included."""

    def __init__(self, name: str, case: Case) -> None:
        super().__init__(name, case.call, {})
        self.case = case

    def rows(self, budget: float, queued: bool) -> list[Row]:
        arrays, call = inputs.arrays(self.case), compare.operator(self.case)
        start = time.perf_counter()
        y = jax.eval_shape(call, *arrays)
        jitted_passes(call, arrays, np.ones(y.shape, y.dtype), 1).results()
        return [Row(self.name, self.call, {"jaxops": time.perf_counter() - start}, {})]


class _With64Bits(Trial):
    def rows(self, budget: float, queued: bool) -> list[Row]:
        with jax.enable_x64():
            return super().rows(budget, queued)


def _reference(name: str, case: Case) -> Trial:
    calls = compare.operator(case, implementation="reference"), stock_jax.operator(case)
    ours, stock = (jitted(call, inputs.arrays(case)) for call in calls)
    require_same(ours.results(), stock.results())
    return Trial(name, case.call, {"jaxops": ours, "jax": stock})


def _dtype(name: str, case: Case) -> Trial:
    (x,), call, usual = inputs.arrays(case), compare.operator(case), _HELD_TO[case.dtype]
    with jax.enable_x64():
        pair = {"jaxops": jitted(call, [x]), usual: jitted(call, [x.astype(usual)])}
    return _With64Bits(name, case.call, pair)


def _paste(name: str) -> Trial:
    volume, size = jax.ShapeDtypeStruct((160, 160, 160, 1), np.float32), (64, 64, 64)
    starts = 48 * np.indices((3, 3, 3), np.int32).reshape(3, -1).T
    tiles = inputs.values((len(starts), *size, 1), "float32")

    def transposed(tiles: Array, starts: Array) -> Any:
        crop: Callable[..., Array] = jax.vmap(lambda x, s: jaxops.roi_copy(x, s, size), (None, 0))
        return jax.linear_transpose(lambda x: crop(x, starts), volume)(tiles)

    def looped(tiles: Array, starts: Array) -> Array:
        def paste(i: Array, total: Array) -> Array:
            corner = (*starts[i], 0)
            tile = tiles[i] + lax.dynamic_slice(total, corner, tiles.shape[1:])
            return lax.dynamic_update_slice(total, tile, corner)

        return lax.fori_loop(0, len(tiles), paste, np.zeros(volume.shape, volume.dtype))

    ours, loop = (jitted(call, (tiles, starts)) for call in (transposed, looped))
    require_same(ours.results(), loop.results())
    return Trial(name, f"{tiles.shape} into {volume.shape}", {"jaxops": ours, "loop": loop})


def jobs() -> dict[str, Job]:
    found: dict[str, Job] = {}
    for kind, prepare, group, backward in (
        ("first-call", _FirstCall, LONG, True),
        ("reference", _reference, REFERENCE, False),
        ("dtype", _dtype, DTYPES, False),
    ):
        for case in group:
            name = f"{kind}/{case.name(backward)}"
            found[name] = functools.partial(prepare, name, case)
    return found | {"paste/27-tiles": functools.partial(_paste, "paste/27-tiles")}
