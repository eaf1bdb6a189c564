"""What a type checker sees through the operators' decorator. mypy checks this, and nothing runs it.

An `ignore` that silences no error is itself an error here.
"""
# mypy: warn-unused-ignores

from typing import assert_type

import jax
import numpy as np

import jaxops


def accepted(x: jax.Array) -> None:
    assert_type(jaxops.avg_pool(x, [3, 3], np.int64(2), [(0, 1), (1, 1)]), jax.Array)
    assert_type(jaxops.adaptive_avg_pool(np.ones((5, 5, 3)), (7, None)), jax.Array)
    assert_type(jaxops.resize(x, x.shape[1:3], convention=jaxops.Convention()), jax.Array)
    assert_type(jaxops.roi_copy(x, (1, 2), 3, fill=0), jax.Array)
    assert_type(jaxops.roi_copy(x, x, 3, fill="reflect"), jax.Array)
    assert_type(jaxops.resized_crop(x, 0, x, (3, 3), scaled=(x, 4), fill=[1, 2.5]), jax.Array)
    assert_type(jaxops.roi_align([x, x], x, 7, aligned=True, spatial_scale=(1, 0.5)), jax.Array)
    assert_type(
        jaxops.resize(x, (None, 4), "bicubic", convention="torch", layout="NCHW"), jax.Array
    )
    assert_type(jaxops.max_pool(x, 2, 2, "SAME", layout="NCL"), jax.Array)
    assert_type(jaxops.max_pool(x, 2, 2, return_indices=True), tuple[jax.Array, jax.Array])
    assert_type(jaxops.adaptive_max_pool(x, 2), jax.Array)
    assert_type(jaxops.adaptive_max_pool(x, 2, return_indices=True), tuple[jax.Array, jax.Array])


def refused(x: jax.Array) -> None:
    jaxops.max_pool(x, 2)  # type: ignore[call-overload]
    jaxops.max_pool(x, 2, 2, ties="last")  # type: ignore[call-overload]
    jaxops.resize(x, (2, 2), "bilinaer")  # type: ignore[arg-type]
    jaxops.resize(x, (2, 2), convention="troch")  # type: ignore[arg-type]
    jaxops.resize(x, (2, 2), layout="NHCW")  # type: ignore[arg-type]
    jaxops.resize(x, scale_factor=2)  # type: ignore[call-arg]
    jaxops.roi_align(x, x, 7)  # type: ignore[call-arg]
