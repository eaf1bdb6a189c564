"""Where the outputs of a resize fall along one axis, as exact fractions."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from jaxops.plans.axis import Axis, Ints, Windows, check_table, is_long, loop

# The nearest fraction below this recovers 7/10 from 0.7, and keeps coordinates within int64.
_LARGEST_DENOMINATOR = 2**30


@dataclasses.dataclass(frozen=True)
class Grid:
    """Output `o` of `m` lies at `origin + o * stride`, where input `i` of `n` lies at `i`.

    `width` is how many inputs an output stands for, and `scale` is the one that the caller gave.
    """

    n: int
    m: int
    scale: float | None
    origin: Fraction
    stride: Fraction
    width: Fraction

    @classmethod
    def half_pixel(cls, n: int, m: int, scale: float | None = None) -> Grid:
        """Pixels are squares, and the two images share their first edge."""
        stride = Fraction(n, m)
        if scale is not None:
            stride = (1 / Fraction(scale)).limit_denominator(_LARGEST_DENOMINATOR) or stride
        return cls(n, m, scale, (stride - 1) / 2, stride, stride)

    def moved(self, origin: Fraction | int, stride: Fraction | None = None) -> Grid:
        stride = self.stride if stride is None else stride
        return dataclasses.replace(self, origin=Fraction(origin), stride=stride)

    @property
    def is_identity(self) -> bool:
        return self.n == self.m and (self.n == 1 or (self.origin, self.stride) == (0, 1))

    @property
    def float_scale(self) -> float:
        """Outputs per input, as libraries round it."""
        return self.m / self.n if self.scale is None else self.scale

    @functools.cached_property
    def unit(self) -> int:
        """The denominator of `centres`, which is even."""
        return math.lcm(self.origin.denominator, 2 * self.stride.denominator)

    def stretch(self, antialias: bool) -> Fraction:
        """How much wider a filter gets. Antialiasing widens it only where the axis shrinks."""
        return max(self.width, Fraction(1)) if antialias else Fraction(1)

    def centres(self, o: Ints) -> Ints:
        """The coordinates of outputs `o`, times `unit`."""
        return int(self.origin * self.unit) + o * int(self.stride * self.unit)

    def outputs(self, taps: int = 1) -> Ints:
        """Every output, if the plan has room for `taps` numbers each."""
        check_table(self.m * taps)
        return np.arange(self.m)

    def entries(self, taps: int) -> int:
        """How many windows `periodic` stores."""
        if self._slope is None:
            return self.m
        period = self._slope[0]
        return self.m - period * loop(self.n, self.m, period, self._margin(taps))[1]

    def periodic(self, windows: Callable[[Ints], Windows], taps: int) -> Axis:
        """The axis of windows that depend only on `centres`, and weigh at most `taps` inputs."""
        margin = self._margin(taps) if self._slope else None
        return Axis.build(self.n, self.m, windows, slope=self._slope, margin=margin, row=taps)

    def tabulated(self, windows: Windows) -> Axis:
        """The axis of every output's windows, which rounding may or may not have left periodic."""

        def lookup(o: Ints | slice) -> Windows:
            first, count, weights = windows
            return Windows(first[o], count[o], None if weights is None else weights[o])

        taps = int(windows.count.max())
        if self._slope is not None and is_long(self.n, self.m):
            (period, advance), margin = self._slope, self._margin(taps)
            here = lookup(slice(margin, -margin - period))
            there = lookup(slice(margin + period, -margin))
            moved = here._replace(first=here.first + advance)
            if all(np.all(a == b) for a, b in zip(moved, there, strict=True)):
                return self.periodic(lookup, taps)
        return Axis.build(self.n, self.m, lookup, slope=self._slope)

    @property
    def _slope(self) -> tuple[int, int] | None:
        """The outputs and inputs of one period, if the axis holds one."""
        inputs, outputs = self.stride.as_integer_ratio()
        return (outputs, inputs) if 0 < inputs <= self.n and outputs <= self.m else None

    def _margin(self, taps: int) -> int:
        return math.ceil((taps + 2) / self.stride) + 2
