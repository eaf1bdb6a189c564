"""The floor of a case: a plain copy of the bytes that it must move."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from benchmarks.harness.machine import CORES
from benchmarks.harness.timing import Call, measure

Traffic = Sequence[tuple[int, int]]
"""For each pass, the bytes that it reads and the bytes of its result."""

_POOL = ThreadPoolExecutor(CORES)
_BYTES_FOR_THREADS = 1 << 20


def copies(traffic: Traffic) -> dict[str, Call]:
    """Ways to move `traffic` on every core of the CPU. The fastest is the floor."""
    return {
        f"floor/{way.__name__}": functools.partial(_run, [_pass(way, *sizes) for sizes in traffic])
        for way in (_vector_loop, _memcpy)
    }


@functools.cache
def gpu_bandwidth(queued: bool) -> float:
    """Bytes read plus bytes written in a second, by a large copy on the card.

    The host is never what such a copy waits for, so it also checks one clock against the other.
    """
    source = torch.rand(1 << 27, device="cuda")
    chosen, wall = (measure({"": source.clone}, queued=q)[""].seconds for q in (queued, True))
    if not math.isclose(chosen, wall, rel_tol=0.1):
        raise RuntimeError(f"a copy took {chosen:.3g} s on the device, but {wall:.3g} s queued")
    return 2 * source.nbytes / chosen


def _run(passes: list[Call]) -> list[np.ndarray]:
    return [move() for move in passes]


def _pass(copy: Callable[[np.ndarray, np.ndarray], None], read: int, written: int) -> Call:
    """Reads and writes `read + written` bytes in all, of which `written` go to a fresh array."""
    read, written = read // 4, written // 4
    shared = min(read, written)
    source = np.arange(shared + max(read - written, 0) // 2, dtype=np.int32)
    spare = source[shared:].copy()
    constant = np.lib.stride_tricks.as_strided(source, (written - shared,), (0,))

    def move() -> np.ndarray:
        result = np.empty(written, np.int32)
        copy(result[:shared], source[:shared])
        if spare.size:
            copy(spare, source[shared:])
        if constant.size:
            copy(result[shared:], constant)
        return result

    return move


def _vector_loop(target: np.ndarray, source: np.ndarray) -> None:
    if source.strides == (0,):
        torch.from_numpy(target).fill_(1)
    else:
        torch.from_numpy(target).copy_(torch.from_numpy(source))


def _memcpy(target: np.ndarray, source: np.ndarray) -> None:
    step = -(-target.size // CORES) if target.nbytes > _BYTES_FOR_THREADS else max(target.size, 1)
    others = [
        _POOL.submit(np.copyto, target[start : start + step], source[start : start + step])
        for start in range(step, target.size, step)
    ]
    np.copyto(target[:step], source[:step])
    for other in others:
        other.result()
