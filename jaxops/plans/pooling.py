"""The windows of pooling. Each carries its average's weight, which a maximum ignores."""

import dataclasses

import numpy as np

from jaxops.plans.axis import Axis, Ints, Windows, cached


@dataclasses.dataclass(frozen=True)
class Sliding:
    """A window that slides along one axis of length `n`, as in pooling and convolution."""

    n: int
    window: int
    stride: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 0
    ceil_mode: bool = False

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def m(self) -> int:
        """The number of outputs, by PyTorch's rule."""
        whole, rest = divmod(self.low + self.n + self.high - self.extent, self.stride)
        added = self.ceil_mode and rest > 0 and (whole + 1) * self.stride < self.low + self.n
        return whole + 1 + added


@cached
def sliding(s: Sliding, *, count_padding: bool = False, divide: bool = True) -> Axis:
    """Without `divide`, its weights are those of a sum."""

    def taps_before(start: Ints, limit: int) -> Ints:
        return np.clip(-((start - limit) // s.dilation), 0, s.window)

    def windows(o: Ints) -> Windows:
        start = o * s.stride - s.low
        skipped = taps_before(start, 0)
        count = taps_before(start, s.n) - skipped
        divisor = taps_before(start, s.n + s.high) if count_padding else count
        weights = 1 / np.maximum(divisor, 1) if divide else np.ones(len(o))
        return Windows(start + skipped * s.dilation, count, weights)

    return Axis.build(
        s.n,
        s.m,
        windows,
        step=s.dilation,
        slope=(1, s.stride),
        margin=(s.extent + max(s.low, s.high)) // s.stride + 2,
        regular=s.window,
        origin=-s.low,
    )


@cached
def bins(n: int, m: int) -> Axis:
    """Adaptive windows that cover the fractions `[o/m, (o+1)/m)` of the axis."""
    if n % m == 0:
        return sliding(Sliding(n, window=n // m, stride=n // m))

    def windows(o: Ints) -> Windows:
        first = o * n // m
        count = -(-(o + 1) * n // m) - first
        return Windows(first, count, 1 / count)

    return Axis.build(n, m, windows, margin=2 * (m // n + 1))


def equal_windows(n: int, m: int) -> Axis:
    """Adaptive windows of one size and one stride."""
    _check_shrinks(n, m)
    stride = n // m
    return sliding(Sliding(n, window=n - (m - 1) * stride, stride=stride))


@cached
def split(n: int, m: int) -> Axis:
    """Adaptive windows that do not overlap. The first `n % m` have one cell more."""
    _check_shrinks(n, m)
    size, longer = divmod(n, m)
    if not longer:
        return bins(n, m)

    def windows(o: Ints) -> Windows:
        count = size + (o < longer)
        return Windows(o * size + np.minimum(o, longer), count, 1 / count)

    return Axis.build(n, m, windows)


def _check_shrinks(n: int, m: int) -> None:
    if m > n:
        raise ValueError(
            f"output_size must not exceed the input's size under this convention, got {m} for {n}"
        )


ADAPTIVE = {"torch": bins, "paddle": bins, "megengine": equal_windows, "equinox": split}
