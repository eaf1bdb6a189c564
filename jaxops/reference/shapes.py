"""Helpers for the axes of arrays."""

from collections.abc import Callable
from typing import Any

import jax

from jaxops.layout import Layout


def resized(shape: tuple[Any, ...], layout: Layout, size: tuple[Any, ...]) -> tuple[Any, ...]:
    """`shape` with other spatial sizes."""
    end = len(shape) - layout.inner_rank
    return (*shape[: end - layout.rank], *size, *shape[end:])


def mapped(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """`function` over some leading axes of all its arguments."""
    return mapped(jax.vmap(function), axes - 1) if axes else function
