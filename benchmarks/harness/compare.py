"""Sets one case against the peers."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

import jaxops
from benchmarks.harness import floor, inputs
from benchmarks.harness.agreement import difference, require_same
from benchmarks.harness.case import Case
from benchmarks.harness.jitted import Jitted, jitted_passes
from benchmarks.harness.machine import ON_GPU
from benchmarks.harness.trial import Job, Trial
from benchmarks.peers import Contender, load

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


def jobs(cases: Iterable[Case], peers: Sequence[str]) -> dict[str, Job]:
    return {
        case.name(backward): functools.partial(prepare, case, backward, peers)
        for case in cases
        for backward in case.passes
    }


def prepare(case: Case, backward: bool, peers: Sequence[str]) -> Trial:
    """Raises `WrongResult` unless a peer, or else the reference, confirms the result of jaxops."""
    arrays = inputs.arrays(case)
    y = jax.eval_shape(operator(case), *arrays)
    cotangent = _masked(case, arrays, inputs.values(y.shape, y.dtype, 3)) if backward else None
    ours = jitted_passes(operator(case), arrays, cotangent, case.differentiated)
    expected = ours.results()

    contenders: dict[str, Contender] = {"jaxops": ours}
    left_out = {}
    for name in peers:
        prepare_peer = load(name)
        try:
            peer = prepare_peer(case, arrays, cotangent)
            if peer is None:
                continue
            result, *others = peer.results()
            problem = difference(expected, [_masked(case, arrays, result), *others])
        except Exception as error:  # Each library has its own way to refuse a dtype or a shape.
            left_out[name] = f"{type(error).__name__}: {str(error).strip()[:120]}".splitlines()[0]
            continue
        if problem:
            left_out[name] = problem
        else:
            contenders[name] = peer
    if len(contenders) == 1:
        reference = operator(case, implementation="reference")
        require_same(
            expected, jitted_passes(reference, arrays, cotangent, case.differentiated).results()
        )
    if ON_GPU:
        native = operator(case, implementation="native")
        contenders |= kernels_alone(
            ours, jitted_passes(native, arrays, cotangent, case.differentiated)
        )
    traffic = _traffic(case, arrays, expected, backward)
    return Trial(case.name(backward), case.call, contenders, traffic, left_out)


def kernels_alone(default: Jitted, native: Jitted) -> dict[str, Jitted]:
    """`native` as a further contender, if `default` leaves any of its custom calls to XLA."""
    call = 'custom_call_target="jaxops_'
    if default.count(call) == native.count(call):
        return {}
    require_same(default.results(), native.results())
    return {"native": native}


def operator(case: Case, **extra: Any) -> Callable[..., Any]:
    return functools.partial(getattr(jaxops, case.op), **case.options, layout=case.layout, **extra)


def _masked(case: Case, arrays: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
    """The peers of `mask_conv` are dense convolutions, which equal it only under its mask."""
    if not case.is_masked:
        return y
    return np.where(np.expand_dims(arrays[2], case.layout.index("C")), y, np.zeros((), y.dtype))


def _traffic(
    case: Case, arrays: Sequence[np.ndarray], outputs: list[np.ndarray], backward: bool
) -> floor.Traffic:
    """What any implementation must read and write. Nothing saved for the backward pass counts."""
    x, *others = (array.nbytes for array in arrays)
    if case.op == "roi_copy":
        x = outputs[0].nbytes
    elif case.is_masked:
        x = int(x * case.data["density"])
    elif case.op == "resize" and case.method in _TAPS and not case.antialias:
        # Whole rows may be skipped; the gaps within a row are shorter than a cache line.
        rows = list(zip(case.spatial, case.options["size"], strict=True))[:-1]
        x = int(x * math.prod(min(_TAPS[case.method] * m / n, 1) for n, m in rows))
    read, sizes = x + sum(others), [output.nbytes for output in outputs]
    return [(read, sizes[0]), (sizes[0], sum(sizes[1:]))] if backward else [(read, sum(sizes))]
