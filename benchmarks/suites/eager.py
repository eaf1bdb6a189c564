"""The cost of calling an operator outside `jit` on a tiny array. The floor is a jitted no-op."""

from typing import Any

import jax

from benchmarks.harness import compare, inputs
from benchmarks.harness.agreement import require_same
from benchmarks.harness.case import Case
from benchmarks.harness.jitted import to_numpy
from benchmarks.harness.trial import Trial
from benchmarks.peers import Contender

_POOL = {"window_shape": 2, "strides": 2}
_OPTIONS: dict[str, dict[str, Any]] = {
    "max_pool": _POOL,
    "avg_pool": _POOL,
    "adaptive_max_pool": {"output_size": (2, 2)},
    "adaptive_avg_pool": {"output_size": (2, 2)},
    "max_unpool": {"output_size": (16, 16)},
    "resize": {"size": (4, 4)},
    "mask_propagate": _POOL,
    "mask_conv": {},
    "roi_copy": {"size": (4, 4)},
    "roi_align": {"output_size": (2, 2), "aligned": True, "sampling_ratio": 2},
}
_DATA = {"density": 0.5, "window": 1, "features": 3, "boxes": 1}

CASES = [Case("tiny", op, (1, 3, 8, 8), options, data=_DATA) for op, options in _OPTIONS.items()]


def name(case: Case) -> str:
    return f"eager/{case.op}"


def prepare(case: Case) -> Trial:
    arrays = jax.device_put(inputs.arrays(case))
    ours = Contender(compare.operator(case), arrays, to_numpy)
    reference = compare.operator(case, implementation="reference")
    require_same(ours.results(), to_numpy(reference(*arrays)))
    no_op = Contender(jax.jit(lambda x: x), arrays[:1], to_numpy)
    no_op.results()  # compiles it
    return Trial(name(case), case.call, {"jaxops": ours, "floor": no_op}, on_host=True)
