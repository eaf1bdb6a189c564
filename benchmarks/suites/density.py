"""The speed of mask_conv against the density of its mask.

The baseline is the faster dense convolution of stock JAX and PyTorch, which applies no mask. Each
row is also held to `plain`, which is mask_conv with no mask and then a `where`.
"""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp

from benchmarks.harness import compare, inputs, machine
from benchmarks.harness.agreement import require_same
from benchmarks.harness.case import Case
from benchmarks.harness.jitted import jitted_passes
from benchmarks.harness.results import Row
from benchmarks.harness.trial import Job, Trial
from benchmarks.peers import Contender

DENSITIES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.99)
MASKS = ("random", "clustered")
PASSES = {"fwd": "forward", "f+b": "forward and backward"}
_PEERS = ("torch", "jax")
_BASELINES = (*_PEERS, "plain")


def layer_of(
    shape: tuple[int, ...], layout: str = "NHWC", dtype: str = "float32", groups: int = 1
) -> Case:
    label = f"{'x'.join(map(str, shape))} {layout} {dtype}{' depthwise' * (groups > 1)}"
    data = {"window": 3, "features": shape[1]}
    return Case(label, "mask_conv", shape, {"padding": 1, "groups": groups}, layout, dtype, data)


CPU_LAYERS = (
    layer_of((4, 64, 128, 128)),
    layer_of((2, 128, 80, 80)),
    layer_of((1, 256, 64, 80)),
    layer_of((2, 128, 80, 80), "NCHW"),
    layer_of((2, 128, 80, 80), groups=128),
    layer_of((2, 128, 80, 80), "NCHW", groups=128),
)
GPU_LAYERS = (
    layer_of((8, 128, 256, 256), dtype="bfloat16"),
    layer_of((8, 256, 128, 128), dtype="bfloat16"),
    layer_of((8, 64, 256, 256)),
    layer_of((8, 128, 128, 128), "NCHW", "bfloat16"),
    layer_of((8, 128, 256, 256), dtype="bfloat16", groups=128),
    layer_of((8, 128, 128, 128), "NCHW", "bfloat16", groups=128),
)


class Sweep(Trial):
    """Times every mask of a layer and the baselines in turns, and gives a row for each mask."""

    def rows(self, budget: float, queued: bool) -> list[Row]:
        every = self.run(budget, queued)
        found = []
        for name in (name for name in self.contenders if name not in _BASELINES):
            shown = {"jaxops": name} | {baseline: baseline for baseline in _BASELINES}
            seconds = {key: every.seconds[timed] for key, timed in shown.items()}
            spread = {key: every.spread[timed] for key, timed in shown.items()}
            found.append(Row(name, self.call, seconds, spread))
        return found


def prepare_plain(case: Case, backward: bool, masked: Contender) -> Contender:
    """Computes what `masked` does at every pixel, and then selects. No mask changes its time."""

    def convolve(x: jax.Array, kernel: jax.Array, mask: jax.Array) -> jax.Array:
        y = compare.operator(case)(x, kernel)
        return jnp.where(jnp.expand_dims(mask, case.layout.index("C")), y, 0)

    cotangent, *arrays = masked.arguments if backward else (None, *masked.arguments)
    plain = jitted_passes(convolve, arrays, cotangent, case.differentiated)
    require_same(masked.results(), plain.results())
    return plain


def prepare(layer: Case, passes: str) -> Sweep:
    """Checks every mask against PyTorch."""
    contenders: dict[str, Contender] = {}
    for mask, wanted in itertools.product(MASKS, DENSITIES):
        data = {**layer.data, "density": wanted, "clustered": mask == "clustered"}
        case = dataclasses.replace(layer, data=data)
        if not (density := inputs.arrays(case)[2].mean()):  # less than one patch
            continue
        trial = compare.prepare(case, passes == "f+b", ("torch",) if contenders else _PEERS)
        if trial.left_out:
            raise RuntimeError(f"{case.call}: {trial.left_out}")
        if not contenders:
            contenders = {peer: trial.contenders[peer] for peer in _PEERS}
            contenders["plain"] = prepare_plain(case, passes == "f+b", trial.contenders["jaxops"])
        contenders[f"{layer.label}/{mask}/{density:.3f}/{passes}"] = trial.contenders["jaxops"]
    return Sweep(f"{layer.label}/{passes}", layer.call, contenders)


def job_of(row: str) -> str:
    layer, _, _, passes = row.split("/")
    return f"{layer}/{passes}"


def jobs() -> dict[str, Job]:
    return {
        f"{layer.label}/{passes}": functools.partial(prepare, layer, passes)
        for layer in (GPU_LAYERS if machine.ON_GPU else CPU_LAYERS)
        for passes in PASSES
    }
