"""The pixel that nearest resize picks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxops.plans.axis import Axis, Ints, Windows
from jaxops.plans.grid import Grid
from jaxops.plans.rule import Weighing

# What is added to a coordinate, in 1/unit, before it is rounded down.
ROUNDINGS: dict[str, Callable[[int], int]] = {
    "floor": lambda unit: 0,
    "ceil": lambda unit: unit - 1,
    "round_prefer_ceil": lambda unit: unit // 2,
    "round_prefer_floor": lambda unit: unit // 2 - 1,
}

# ONNX Runtime takes a coordinate this close to a half for a tie.
_ONNX_TIE = 1e-6


def _torch_stride(g: Grid) -> np.float32:
    return np.float32(g.n) / np.float32(g.m) if g.scale is None else np.float32(1 / g.scale)


def _megengine_scale(g: Grid) -> np.float32:
    return np.float32(g.m) / np.float32(g.n) if g.scale is None else np.float32(g.scale)


def _running_sum(o: Ints, stride: float) -> NDArray[np.float64]:
    """Centres found by adding the stride again and again, with the error that this gathers."""
    return np.cumsum(np.where(o == 0, stride / 2, stride))


class _Formula(NamedTuple):
    """A library's coordinates for every output, before they are rounded down, and their rule."""

    coordinates: Callable[[Ints, Grid], NDArray[Any]]
    weighing: Weighing
    shift: float = 0


def _single_product(shift: float) -> _Formula:
    return _Formula(
        lambda o, g: (o.astype(np.float32) + shift) * _torch_stride(g),
        Weighing.SINGLE_PRODUCT,
        shift,
    )


_PILLOW = _Formula(lambda o, g: _running_sum(o, float(g.stride)), Weighing.RUNNING_SUM)
_FORMULAS = {
    ("torch", "nearest"): _single_product(0),
    ("torch", "nearest-exact"): _single_product(0.5),
    ("opencv", "nearest"): _Formula(lambda o, g: o * (1 / g.float_scale), Weighing.DOUBLE_PRODUCT),
    ("opencv", "nearest-exact"): _Formula(
        lambda o, g: _running_sum(o, g.n / g.m), Weighing.RUNNING_SUM
    ),
    ("pillow", "nearest"): _PILLOW,
    ("pillow", "nearest-exact"): _PILLOW,
    ("megengine", "nearest"): _Formula(
        lambda o, g: o.astype(np.float32) / _megengine_scale(g), Weighing.SINGLE_QUOTIENT
    ),
}


def nearest(grid: Grid, rule: str, method: str) -> Axis:
    """Picks by a library's formula where it has one for `method`, and else exactly."""
    if formula := _FORMULAS.get((rule, method)):
        return grid.tabulated(_one_tap(formula.coordinates(grid.outputs(), grid), grid))
    bias = ROUNDINGS[_rounding(rule, method)](grid.unit)
    return grid.periodic(lambda o: _one_tap((grid.centres(o) + bias) // grid.unit, grid), taps=1)


def weighing(rule: str, method: str) -> tuple[Weighing, float]:
    """How `nearest` picks, and the parameter of that."""
    if formula := _FORMULAS.get((rule, method)):
        return formula.weighing, formula.shift
    return {
        "floor": (Weighing.FLOOR, 0),
        "ceil": (Weighing.CEILING, 0),
        "round_prefer_ceil": (Weighing.FLOOR, 0.5),
        "round_prefer_floor": (Weighing.CEILING, 0.5),
    }[_rounding(rule, method)]


def _rounding(rule: str, method: str) -> str:
    return rule if method == "nearest" else "round_prefer_ceil"


def in_float32(grid: Grid, rule: str, shift: float) -> Axis:
    """Rounds the coordinates `(o + shift) / scale - shift`, as float32 computes them."""
    unit = 2**30
    coordinates = (grid.outputs().astype(np.float32) + shift) / np.float32(grid.float_scale) - shift
    half = np.floor(coordinates) + 0.5
    coordinates = np.where(np.abs(coordinates - half) <= _ONNX_TIE, half, coordinates)
    index = ((coordinates * unit).astype(np.int64) + ROUNDINGS[rule](unit)) // unit
    return grid.tabulated(_one_tap(index, grid))


def _one_tap(index: NDArray[Any], grid: Grid) -> Windows:
    first = np.clip(index.astype(np.int64), 0, grid.n - 1)
    return Windows(first, np.ones_like(first))
