"""The speeds that the project holds itself to."""

import re
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.harness.results import Row

MODEL_KINDS = ("step", "block", "model")

Targets = dict[str, dict[str, float]]
"""Speed-ups, under the words that report their miss. One speed-up is enough to meet a target.

Each is over a name in `Row.seconds`, the fastest `"peer"`, or one `"second"`. Those that were not
measured do not count.
"""

_STOCK: Targets = {"stock JAX": {"jax": 1}}


def _ahead(speedup: float) -> Targets:
    return _STOCK | {f"{speedup:g}x": {"peer": speedup}}


def _within(factor: float, other: str, words: str) -> Targets:
    return {f"{factor:g}x {words}": {other: 1 / factor}}


# A row has the targets of the first entry that names its device and matches the start of its name.
_TARGETS: list[tuple[str, str, Targets]] = [
    ("cpu gpu", r"eager/", _within(3, "floor", "a no-op")),
    ("cpu gpu", r"(step|block)/", _STOCK),
    ("cpu gpu", r"equation/", _within(1.2, "jax", "stock JAX")),
    ("cpu gpu", r"first-call/", {"5 s": {"second": 1 / 5}}),
    ("cpu gpu", r"reference/", _within(2, "jax", "stock JAX")),
    ("cpu gpu", r"dtype/.*/uint16/", _within(3, "float32", "float32")),
    ("cpu gpu", r"dtype/.*/int64/", _within(10, "int32", "int32")),
    ("cpu gpu", r"paste/", _within(2, "loop", "a loop")),
    ("cpu gpu", r".*/(random|clustered)/", _within(1.15, "plain", "dense and a where")),
    ("cpu", r"model/", {"1.5x stock JAX": {"jax": 1.5}} | _within(1.2, "model", "its model alone")),
    ("cpu", r"max_pool/3x3-large/.*f\+b", _ahead(3)),
    ("cpu", r"mask_conv/video-10%.*fwd", _ahead(5)),
    ("cpu", r"mask_conv/video-10%.*f\+b", _ahead(3)),
    ("cpu", r"mask_conv/", _ahead(1)),
    ("cpu", r"layer/", {"0.8x PyTorch": {"torch": 0.8}}),
    ("cpu", r"resized_crop/torch-", {"3x": {"torch": 3.0}} | _within(2, "plain", "resize")),
    (
        "cpu",
        r"resized_crop/pillow-",
        {"5x": {"pillow": 5.0}} | _within(2, "plain", "resize"),
    ),
    ("cpu", r"resized_crop/jax-", {"10x stock JAX": {"jax": 10}}),
    ("cpu", r"resized_crop/", _ahead(1)),
    ("cpu", r"roi_copy/\w+-(edge|reflect|symmetric|wrap)/", _within(1.3, "plain", "a constant")),
    ("cpu", r"roi_align/pyramid/", _within(1.3, "plain", "one map")),
    ("cpu", r"roi_copy/", _STOCK | _within(1.3, "floor", "floor") | _within(1.3, "copy", "copy")),
    ("cpu", r"roi_align/", _ahead(2) | {"5x stock JAX": {"jax": 5}}),
    ("cpu", r"(grid_sample|warp)/.*f\+b", _ahead(1)),
    ("cpu", r"warp/.*/u8/", _STOCK | {"2x OpenCV": {"opencv": 2}}),
    ("cpu", r"", _STOCK | {"2x or floor": {"peer": 2, "floor": 1 / 1.6}}),
    ("gpu", r"mask_conv/gpu-10%.*fwd", _ahead(2.5)),
    ("gpu", r"mask_conv/gpu-25%.*fwd", _ahead(1.5)),
    ("gpu", r"mask_conv/gpu-10%.*f\+b", _ahead(1.5)),
    ("gpu", r"mask_conv/gpu-depthwise.*/bf16/", _ahead(2)),
    ("gpu", r"resize/gpu-aa-|resized_crop/.*/u8/", _STOCK | {"40% of copy": {"floor": 0.4}}),
    ("gpu", r"(grid_sample|roi_align)/.*f\+b", _ahead(1) | {"3x stock JAX": {"jax": 3}}),
    ("gpu", r"(.*_pool|resize)/(gpu-|3x3-large/.*fwd)", _STOCK | {"80% of copy": {"floor": 0.8}}),
    ("gpu", r"", _STOCK),
]
# The geometric means that a suite must reach on a CPU, each against a peer.
_MEANS: dict[str, list[tuple[str, float]]] = {
    "models": [("jax", 5), ("torch", 1)],
    "layers": [("torch", 1.2)],
}
_MOST_MISSES = 15  # of the main suite's operators, on a CPU
_PEER_TITLES = {None: "the fastest peer", "jax": "stock JAX", "torch": "PyTorch"}
# The most microseconds on an H100. The backward pass is the difference between a case's two rows.
_H100_TIMES = [
    ("max_pool/3x3-large/", "both passes", 125),
    ("max_pool/3x3-large/", "less its forward pass", 62),
    ("max_pool/3x3-large-all-ties/", "less its forward pass", 110),
]


class Total(NamedTuple):
    """A figure over several rows."""

    title: str
    value: float
    target: float
    met: bool


def of_row(name: str, on_gpu: bool) -> Targets:
    device = "gpu" if on_gpu else "cpu"
    return next(t for on, start, t in _TARGETS if device in on and re.match(start, name))


def misses(row: Row, on_gpu: bool) -> list[str]:
    """The targets that one row misses."""
    wanted = of_row(row.name, on_gpu)
    speedups = {name: row.speedup(name) for name in row.seconds}
    speedups["second"] = 1 / row.seconds["jaxops"]
    if row.best_peer:
        speedups["peer"] = speedups[row.best_peer]
    missed = []
    for words, ways in wanted.items():
        met = [speedups[other] >= least for other, least in ways.items() if other in speedups]
        if met and not any(met):
            missed.append(words)
    if row.kind == "equation" and row.costs["jaxops"]["memory"] > 2 * row.costs["jax"]["memory"]:
        missed.append("memory")
    if row.kind in MODEL_KINDS:
        ours, stock = row.costs["jaxops"], row.costs["jax"]
        if row.kind == "step" and ours["memory"] > stock["memory"]:
            missed.append("memory")
        if row.kind == "model":
            missed += _costlier(ours, stock)
        elif on_gpu and ours["transposes"] > stock["transposes"]:
            missed.append("transposes")
    return missed


def _costlier(ours: dict[str, float], stock: dict[str, float]) -> list[str]:
    """How `accelerate` costs more than it may."""
    wait, stock_wait = (costs["trace"] + costs["compile"] for costs in (ours, stock))
    over = {"memory": ours["memory"] > 1.1 * stock["memory"], "compiling": wait > 1.5 * stock_wait}
    return [words for words, exceeded in over.items() if exceeded]


def totals(suite: str, rows: Sequence[Row], on_gpu: bool) -> list[Total]:
    """The figures of a suite's rows together."""
    if suite == "main":
        return _of_operators(rows, on_gpu)
    if suite == "sampling" and not on_gpu:  # With gradients, the fastest peer is PyTorch.
        return _mean("with both gradients", [row for row in rows if row.backward], None, 3)
    means = [] if on_gpu else _MEANS.get(suite, [])
    return [total for peer, target in means for total in _mean("in all", rows, peer, target)]


def _mean(title: str, rows: Sequence[Row], peer: str | None, target: float) -> list[Total]:
    """Against the fastest peer if `peer` is None. There is none if no row has that peer."""
    ratios = [row.speedup(peer or row.best_peer) for row in rows if peer in (None, *row.seconds)]
    if not ratios:
        return []
    mean, title = geometric_mean(ratios), f"{_PEER_TITLES[peer]}, {len(ratios)} rows {title}"
    return [Total(f"Geometric mean against {title}", mean, target, mean >= target)]


def _of_operators(rows: Sequence[Row], on_gpu: bool) -> list[Total]:
    """The geometric means over the main suite's operators, and the H100's absolute times."""
    operators = [row for row in rows if row.traffic and row.best_peer]
    forward = [row for row in operators if not row.backward]
    backward = [row for row in operators if row.backward]
    if on_gpu:
        means = [("with backward", backward, None, 2), ("with backward", backward, "jax", 3)]
    else:
        means = [("forward", forward, None, 3), ("with backward", backward, None, 6)]
        means.append(("in all", operators, "jax", 8))
    found = [total for mean in means for total in _mean(*mean)]
    if on_gpu:
        return found + _h100_times(forward, backward)
    missed = sum(bool(misses(row, on_gpu)) for row in operators)
    title = f"Of those {len(operators)} rows, how many miss a target of their own"
    return [*found, Total(title, missed, _MOST_MISSES, missed <= _MOST_MISSES)] if found else []


def _h100_times(forward: list[Row], backward: list[Row]) -> list[Total]:
    alone = {row.case: row.seconds["jaxops"] for row in forward}
    found = []
    for row in (row for row in backward if row.case in alone):
        for start, what, limit in _H100_TIMES:
            if row.name.startswith(start):
                less = 0 if what == "both passes" else alone[row.case]
                time = (row.seconds["jaxops"] - less) * 1e6
                found.append(Total(f"{row.name}, {what}, µs", time, limit, time <= limit))
    return found
