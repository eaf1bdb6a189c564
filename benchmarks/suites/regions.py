"""More cases of roi_copy and roi_align than the main suite has."""

import dataclasses
import functools

import jax.numpy as jnp

from benchmarks.harness import compare, inputs, machine
from benchmarks.harness.agreement import require_same
from benchmarks.harness.case import Case
from benchmarks.harness.jitted import jitted
from benchmarks.harness.trial import Job, Trial
from benchmarks.suites.operators import cases

_PEERS = ("jax", "torchvision") if machine.ON_GPU else ("jax", "onnxruntime")

_CROPS = [
    *cases("random-crop", "roi_copy", (32, 3, 256, 256), "NHWC:u8 NHWC NCHW", backward=False,
           size=(224, 224)),
    *cases("cifar", "roi_copy", (512, 3, 40, 40), "NHWC NCHW", backward=False, size=(32, 32)),
]  # fmt: skip
_STATIC_CROPS = [
    Case(f"static-{c}", "roi_copy", (3, c, 1021, 980), {"size": (408, 544)}, dtype="int32")
    for c in (1, 3)
]
_STATIC_START = (102, 108)
_ALIGNS = [
    case
    for label, ratio in (("ratio-2", 2), ("adaptive", 0))
    for case in cases(label, "roi_align", (1, 256, 200, 304), "NHWC NCHW", data={"boxes": 512},
                      output_size=(7, 7), aligned=True, sampling_ratio=ratio)
]  # fmt: skip


def _static_trial(case: Case) -> Trial:
    """One box for the whole batch, which stock JAX takes as a slice."""
    x = inputs.arrays(case)[0]
    box = [slice(i, i + m) for i, m in zip(_STATIC_START, case.options["size"], strict=True)]
    ours = jitted(functools.partial(compare.operator(case), start=_STATIC_START), [x])
    stock = jitted(lambda x: x[case.arrange(slice(None), slice(None), box)], [x])
    (y,) = ours.results()
    require_same([y], stock.results())
    return Trial(case.name(False), case.call, {"jaxops": ours, "jax": stock}, [(y.nbytes,) * 2])


def _with_copy(job: Job) -> Trial:
    """Adds a copy of the crop's bytes that pays for a call through JAX, as the floor does not."""
    trial = job()
    copy = jitted(jnp.copy, trial.contenders["jaxops"].results())
    return dataclasses.replace(trial, contenders={**trial.contenders, "copy": copy})


def jobs() -> dict[str, Job]:
    static = {case.name(False): functools.partial(_static_trial, case) for case in _STATIC_CROPS}
    crops = compare.jobs(_CROPS, ["jax"]) | static
    copied = {name: functools.partial(_with_copy, job) for name, job in crops.items()}
    return {**copied, **compare.jobs(_ALIGNS, _PEERS)}
