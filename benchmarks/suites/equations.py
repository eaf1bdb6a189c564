"""Single equations under `accelerate`, against the same programs without it."""

from functools import partial

import jax
import numpy as np
from jax import lax

from benchmarks.harness import inputs
from benchmarks.harness.agreement import difference, require_same
from benchmarks.harness.jitted import jitted
from benchmarks.harness.trial import Job, Trial
from benchmarks.suites.random_equations import Equation, Function, Operation, Shape, draw_equation
from jaxops import accelerate

# `jaxops/accelerate/rates.py` is fitted to seeds below these.
SEEDS = range(10_000, 10_300)


def _make_equation(
    label: str,
    function: Function,
    *shapes: Shape,
    context: str = "alone",
    derivative: str = "fwd",
    mapped: tuple[int, ...] = (),
) -> Equation:
    name = f"equation/{label}/{context}/float32/{derivative}"
    operation = Operation(function, shapes, 0, label)
    return Equation(name, operation, "float32", derivative, context, 2000, mapped, inner=False)


def _convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))


def _resample_audio(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(x, kernel, (160,), ((160, 160),), (147,))


def _sum_prefixes(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, 0.0, lax.add, x.shape, (1,), ((x.size - 1, 0),))


def _smooth_repeatedly(x: jax.Array) -> jax.Array:
    return lax.fori_loop(
        0, 1000, lambda _, x: lax.reduce_window(x, 0.0, lax.add, (3,), (1,), "SAME") / 3, x
    )


def _pool_pairs(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1))


def _upsample(x: jax.Array) -> jax.Array:
    return jax.image.resize(x, (8, 112, 112, 32), "nearest")


# Programs in which a custom call is at its worst.
_UNFAVORABLE = [
    _make_equation("audio", _resample_audio, (1, 1, 100_000), (1, 1, 321)),
    _make_equation("prefix-sum", _sum_prefixes, (100_000,)),
    _make_equation("carried-sum", _smooth_repeatedly, (32,)),
    _make_equation(
        "small-images",
        _convolve,
        (1, 5, 5, 4),
        (3, 3, 4, 4),
        context="vmap",
        derivative="dw",
        mapped=(0, 2),
    ),
    _make_equation(
        "small-kernels", _convolve, (1, 5, 5, 4), (3, 3, 4, 4), context="vmap", mapped=(1,)
    ),
    *(_make_equation(f"head-{n}", _convolve, (4, 128, 128, 32), (1, 1, 32, n)) for n in (1, 2, 3)),
    _make_equation("pool", _pool_pairs, (8, 112, 112, 32), context="elementwise"),
    _make_equation("upsample", _upsample, (8, 56, 56, 32), context="elementwise"),
]


def jobs() -> dict[str, Job]:
    equations = {equation.name: equation for equation in _UNFAVORABLE}
    found: dict[str, Job] = {name: partial(prepare, e) for name, e in equations.items()}
    return found | {draw_equation(seed).name: partial(_prepare_seed, seed) for seed in SEEDS}


def _prepare_seed(seed: int) -> Trial:
    return prepare(draw_equation(seed))


def prepare(equation: Equation) -> Trial:
    arrays = [inputs.values(shape, equation.dtype, i) for i, shape in enumerate(equation.shapes)]
    program = equation.build_program(lambda function: function)
    contenders = {
        "jaxops": jitted(equation.build_program(accelerate), arrays),
        "jax": jitted(program, arrays),
    }
    actual, expected = (contender.results() for contender in contenders.values())
    if arrays[0].itemsize == 2 and difference(actual, expected):
        # Stock JAX rounds a long sum at every step, and the kernels round it once.
        expected = jitted(program, [array.astype(np.float32) for array in arrays]).results()
    require_same(actual, expected)
    calls = contenders["jaxops"].count('custom_call_target="jaxops_')
    text = f"{equation.shapes}, {equation.operation.description}; {calls} custom calls"
    return Trial(equation.name, text, contenders)
