"""Times several callables against each other."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from benchmarks.harness.machine import ON_GPU

Call = Callable[[], Any]

BUDGET = 0.03
_ROUNDS = 3
# One round is enough for a call that takes this many times both its budget and the first call.
_HOPELESS = 4
# OpenMP's workers spin for about 10 ms after their last job, on the next caller's cores.
_SPIN_SECONDS = 0.015
_MAX_QUEUED = 20
_CLOCK_SLACK = 1.1
_MAX_COPIES = 64

# glibc maps fresh pages for each large block until it has freed a larger one, up to 32 MiB.
# Freeing one now makes a case cost the same whatever ran before it.
np.empty(31 << 20, np.uint8)


class Timing(NamedTuple):
    seconds: float
    """The median time of one call, in the best round: whatever disturbs a round only slows it."""
    spread: float | None = None
    """How much slower the middle round was, as a share of `seconds`, if there were several."""


def measure(
    calls: Mapping[str, Call], budget: float = BUDGET, queued: bool = False
) -> dict[str, Timing]:
    """Runs each call for about `budget` seconds, in interleaved rounds.

    On the CPU a call is timed until its result is ready. On a GPU its time is that of its kernels
    and copies on the device, or with `queued`, its share of the wall time of a queue of calls.
    """
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    first = next(iter(rounds.values()))
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            if rounds[name] and rounds[name][0] > _HOPELESS * max(budget, first[0]):
                continue
            if ON_GPU:
                rounds[name].append(_gpu_round(call, budget / _ROUNDS, queued))
            else:
                rounds[name].append(_cpu_round(call, budget / _ROUNDS))
    return {
        name: Timing(min(r), round(median(r) / min(r) - 1, 3) if r[1:] else None)
        for name, r in rounds.items()
    }


def bind(function: Callable[..., Any], arguments: Sequence[Any]) -> Call:
    """Calls `function` on `arguments`: on a GPU, on enough copies in turn to leave the L2 cache."""
    if not ON_GPU:
        return functools.partial(function, *arguments)
    size = sum(array.nbytes for array in jax.tree.leaves(arguments))
    count = min(
        math.ceil(4 * torch.cuda.get_device_properties(0).L2_cache_size / size), _MAX_COPIES
    )
    copies = itertools.cycle([jax.tree.map(_copy, arguments) for _ in range(count)])
    return lambda: function(*next(copies))


def _copy(array: Any) -> Any:
    if isinstance(array, torch.Tensor):
        return array.detach().clone().requires_grad_(array.requires_grad)
    return array.copy()


def _wait(result: Any) -> None:
    # Cheaper than `jax.block_until_ready`, which would show in a call of a few microseconds.
    if isinstance(result, tuple | list):
        for part in result:
            _wait(part)
    elif hasattr(result, "block_until_ready"):
        result.block_until_ready()


def _cpu_round(call: Call, seconds: float) -> float:
    time.sleep(_SPIN_SECONDS)
    samples: list[float] = []
    end = time.perf_counter() + seconds
    # The first call wakes the threads and fills the caches, so it counts only if it is very long.
    while (
        not samples or (len(samples) < 2 and samples[0] < 2 * seconds) or time.perf_counter() < end
    ):
        start = time.perf_counter()
        _wait(call())
        samples.append(time.perf_counter() - start)
    return median(samples[1:] or samples)


def _queue(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        result = call()
    _wait(result)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def _gpu_round(call: Call, seconds: float, queued: bool) -> float:
    count = min(math.ceil(seconds / _queue(call, 2)), _MAX_QUEUED)
    if queued:
        return _queue(call, count)
    # CUPTI records the work of the whole process, whichever library launched it.
    with torch.autograd.profiler.profile(use_cpu=False, use_kineto=True, use_device="cuda") as run:
        wall = _queue(call, count)
    nanoseconds = [
        event.duration_ns()
        for event in run.kineto_results.events()
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation()
    ]
    return device_seconds(nanoseconds, count, wall)


def device_seconds(nanoseconds: Sequence[int], count: int, wall: float) -> float:
    """One call's share of the kernels that `count` queued calls ran, in `wall` seconds each."""
    seconds = sum(nanoseconds) / count / 1e9
    if not nanoseconds or len(nanoseconds) % count or seconds > _CLOCK_SLACK * wall:
        raise RuntimeError(
            f"the profiler saw {len(nanoseconds)} kernels in {count} calls, and {seconds:.3g} s in "
            f"a call that took {wall:.3g} s; pass --queued to do without it"
        )
    return seconds
