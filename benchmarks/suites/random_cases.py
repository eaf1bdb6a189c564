"""Shapes and options that nobody tuned for."""

import math
import random
from typing import Any

from benchmarks.harness.case import Case

_ELEMENTS = (3e5, 5e6)
_SIDES = {1: (200, 20_000), 2: (7, 700), 3: (6, 70)}


def draw(seed: int) -> Case:
    """A pooling or a resize. The seed is its label, so `--random 1 --seed N` repeats it."""
    rng = random.Random(seed)

    def log_uniform(low: float, high: float) -> float:
        return low * (high / low) ** rng.random()

    rank = rng.choices((1, 2, 3), (1, 8, 1))[0]
    axes = "DHW"[-rank:]
    layout = rng.choice((f"N{axes}C", f"NC{axes}"))
    dtype = rng.choices(("float32", "bfloat16", "uint8"), (4, 1, 1))[0]
    side = log_uniform(*_SIDES[rank])
    spatial = tuple(max(round(side * log_uniform(0.7, 1.4)), 7) for _ in axes)
    planes = max(log_uniform(*_ELEMENTS) / math.prod(spatial), 1)
    channels = rng.choice((1, 3, 4, round(log_uniform(2, 100)), 8 * round(log_uniform(1, 64))))
    channels = min(channels, max(round(planes), 4))
    shape = (max(round(planes / channels), 1), channels, *spatial)

    op = rng.choices(
        ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "resize"),
        (4, 3, 1, 1, 6),
    )[0]
    options: dict[str, Any]
    if op == "resize":
        scale = log_uniform(0.15, 6 ** (1 / rank))
        options = {"size": tuple(max(round(n * scale), 1) for n in spatial), **_filter(rng, rank)}
    elif op.startswith("adaptive"):
        options = {"output_size": (rng.randint(1, 7),) * rank}
    else:
        window = rng.choice((2, 3) if rank == 3 else (2, 3, 3, 4, 5, 7))
        options = {
            "window_shape": window,
            "strides": rng.choice((1, 2, window)),
            "padding": rng.choice((0, window // 2)),
        }
    passes = (dtype != "uint8" and rng.random() < 0.5,)
    return Case(f"random-{seed}", op, shape, options, layout, dtype, passes=passes)


def _filter(rng: random.Random, rank: int) -> dict[str, Any]:
    plain = [("torch", "nearest"), ("torch", "linear"), ("torch", "linear"), ("torch", "area")]
    planar = [("torch", "cubic"), ("jax", "linear"), ("jax", "cubic"), ("jax", "lanczos3")]
    convention, method = rng.choice(plain + planar if rank == 2 else plain)
    return {"method": method, "convention": convention}
