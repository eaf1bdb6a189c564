"""Compiles a JAX function, with or without its backward pass, and notes what that cost."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from benchmarks.peers import Contender


@dataclass(frozen=True)
class Jitted(Contender):
    costs: dict[str, float]
    """Seconds to `trace` and lower, seconds to `compile`, and peak `memory` in bytes."""

    def count(self, text: str) -> int:
        """How often `text` stands in the compiled program."""
        program: Any = self.function
        return program.as_text().count(text)


def jitted(function: Callable[..., Any], arguments: Sequence[Any]) -> Jitted:
    arguments = jax.device_put(tuple(arguments))
    start = time.perf_counter()
    lowered = jax.jit(function).lower(*arguments)
    traced = time.perf_counter()
    compiled = lowered.compile()
    costs = {"trace": traced - start, "compile": time.perf_counter() - traced}
    plan: Any = compiled.memory_analysis()
    costs["memory"] = (
        plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes
    )
    return Jitted(compiled, tuple(arguments), to_numpy, costs)


def jitted_passes(
    function: Callable[..., Any], arrays: Sequence[Any], cotangent: Any, differentiated: int
) -> Jitted:
    """With a cotangent, also gives the gradients of the first `differentiated` arrays."""
    if cotangent is None:
        return jitted(function, arrays)

    def both(cotangent: jax.Array, *arrays: jax.Array) -> tuple[jax.Array, ...]:
        primals, others = arrays[:differentiated], arrays[differentiated:]
        y, pullback = jax.vjp(lambda *primals: function(*primals, *others), *primals)
        return y, *pullback(cotangent)

    return jitted(both, (cotangent, *arrays))


def to_numpy(result: Any) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in jax.tree.leaves(result)]
