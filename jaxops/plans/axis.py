"""The windows along one axis, their compact form for long axes, and their transpose."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxops.plans import cache

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

MAX_LENGTH = 2**31 - 1
"""The longest spatial axis: kernels index one axis in 32 bits."""

MAX_TABLE = 2**27
"""The most windows, or weights, that one axis may store."""

FOLD_ABOVE = 4096
"""Shorter axes store every window, which spares the kernels a division."""

_LARGEST_TRANSPOSE = 2**21
_SMALL_BYTES = 64 << 10  # of tables that stay with their axis
_CHUNK = 2**16  # the weights that are computed at a time


class Windows(NamedTuple):
    """Some outputs' windows. Tap `t` reads input `first + t * step`, which is in bounds.

    `weights` is None, one weight for all taps of each window, or a row for each window. Rows are
    zero past `count`.
    """

    first: Ints
    count: Ints  # type: ignore[assignment]
    weights: Floats | None = None


class Tables(NamedTuple):
    """The stored windows of an axis, and their weights."""

    first: Ints
    count: Ints  # type: ignore[assignment]
    offset: Ints
    weights: Floats


def is_long(n: int, m: int) -> bool:
    """Whether an axis that repeats is to store only one period. Its transpose has `n` windows."""
    return m > FOLD_ABOVE or n > 16 * FOLD_ABOVE


def loop(n: int, m: int, period: int, margin: int | None) -> tuple[int, int]:
    """`loop_start` and `repeats`, for the arguments of `Axis.build`."""
    if margin is None or not is_long(n, m):
        return 0, 0
    edge = 2 * (margin + period)
    repeats = max(0, (m - 2 * edge) // period)
    return edge if repeats else 0, repeats


def cached[**P](build: Callable[P, Axis]) -> Callable[P, Axis]:
    """Hands the large tables of a pure function's axes over to the cache, which may drop them."""

    @functools.wraps(build)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Axis:
        axis = build(*args, **kwargs)
        if isinstance(axis.tables, cache.Cached) or cache.size(axis.tables()) <= _SMALL_BYTES:
            return axis
        tables = cache.Cached(axis.tables(), lambda: build(*args, **kwargs).tables())
        return dataclasses.replace(axis, tables=tables)

    return wrapper


def check_table(size: int) -> None:
    """Refuses a plan that would store `size` numbers for one axis, before it is computed."""
    if size > MAX_TABLE:
        raise ValueError(
            f"these sizes need a table of {size} entries for one axis, and the limit is "
            f"{MAX_TABLE}; sizes in a simple ratio need far fewer"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Axis:
    """Maps `n` inputs to `m` outputs. `ffi/runtime/plan.h` describes the fields.

    The tables describe a shortened axis: `repeats` periods are cut out of it at output
    `loop_start`, where every period looks the same.
    """

    n: int
    m: int
    tables: Callable[[], Tables]
    weight_step: int
    step: int
    period: int
    advance: int
    loop_start: int = 0
    repeats: int = 0
    regular: int = 0
    origin: int = 0

    @property
    def first(self) -> Ints:
        return self.tables().first

    @property
    def count(self) -> Ints:
        return self.tables().count

    @property
    def offset(self) -> Ints:
        return self.tables().offset

    @property
    def weights(self) -> Floats:
        return self.tables().weights

    @classmethod
    def build(
        cls,
        n: int,
        m: int,
        windows: Callable[[Ints], Windows],
        *,
        step: int = 1,
        slope: tuple[int, int] | None = None,
        margin: int | None = None,
        row: int = 1,
        regular: int = 0,
        origin: int = 0,
    ) -> Axis:
        """Builds an axis from a function that gives the windows of any outputs.

        Args:
            slope: `(outputs, inputs)` over which the windows move evenly, `(m, n)` by default.
            margin: promises that the windows repeat exactly with that slope, except within
                `margin` outputs of either end, and that outputs further apart share no input.
                A long axis then costs one period and its edges.
            row: how many weights `windows` computes for each output.
        """
        if max(n, m) > MAX_LENGTH:
            raise ValueError(f"a spatial axis may have at most {MAX_LENGTH} cells, got {max(n, m)}")
        outputs, inputs = slope or (m, n)
        common = math.gcd(outputs, inputs)
        period, advance = outputs // common, inputs // common
        loop_start, repeats = loop(n, m, period, margin)
        check_table((m - repeats * period) * row)

        def shortened(o: Ints) -> Windows:
            skipped = np.where(o < loop_start, 0, repeats)
            w = windows(o + skipped * period)
            return w._replace(
                first=np.clip(w.first - skipped * advance, 0, n - repeats * advance - 1)
            )

        return cls(
            n=n,
            m=m,
            step=step,
            period=period,
            advance=advance,
            loop_start=loop_start,
            repeats=repeats,
            regular=regular,
            origin=origin,
            **_store(_by_chunks(shortened, m - repeats * period, row), step),
        )

    @classmethod
    def identity(cls, n: int) -> Axis:
        """Every output is its own input, with weight 1."""
        return cls.build(
            n, n, lambda o: Windows(o, np.ones_like(o), np.ones(len(o))), margin=1, regular=1
        )

    @property
    def is_identity(self) -> bool:
        return self.n == self.m and self == Axis.identity(self.n)

    @functools.cached_property
    def taps(self) -> int:
        """The most taps in a window, and at least 1."""
        return max(1, int(self.count.max()))

    @property
    def last(self) -> Ints:
        """The last input of each stored window."""
        return self.first + (self.count - 1) * self.step

    @functools.cached_property
    def T(self) -> Axis:
        """For each input, the outputs that read it, with the same weights."""
        transposed = self._transposed()
        transposed.__dict__["T"] = self
        return transposed

    @property
    def stored_inputs(self) -> int:
        """The inputs of the shortened axis, for each of which the transpose stores a window."""
        return self.n - self.repeats * self.advance

    @property
    def is_cheaper_untransposed(self) -> bool:
        """Whether the transpose would store millions of windows, of about two taps at most."""
        return self.stored_inputs > _LARGEST_TRANSPOSE and self.taps * self.m <= 2 * self.n

    @cached
    def _transposed(self) -> Axis:
        step = self.step // math.gcd(self.step, self.advance)
        first, count = self._readers(step)
        stored: dict[str, Any]
        if self.weight_step == 0:  # a reader's one weight serves all of its taps
            tables = Tables(first, count, first, self.weights)
            stored = {"tables": lambda: tables, "weight_step": step}
        else:
            stored = _store(self._weighted_readers(first, count, step), step)
        regular = self.regular if self.advance == 1 else 0
        return Axis(
            n=self.m,
            m=self.n,
            step=step,
            period=self.advance,
            advance=self.period,
            loop_start=int(self.first[self.loop_start]) if self.repeats else 0,
            repeats=self.repeats,
            regular=regular,
            origin=-self.origin - (regular - 1) * step if regular else 0,
            **stored,
        )

    def _readers(self, step: int) -> tuple[Ints, Ints]:
        """The first output, and how many `step` apart, whose windows may hold each input."""
        length = self.stored_inputs
        check_table(length)
        inputs = np.arange(length)
        # A window holds only inputs of one remainder modulo its step, and among the windows of one
        # remainder both ends move forwards. Laying the remainders end to end allows one search.
        outputs = np.flatnonzero(self.count)
        outputs = outputs[np.argsort(self.first[outputs] % self.step, kind="stable")]
        base = self.first[outputs] % self.step * length
        starts = np.minimum.accumulate((base + self.first[outputs])[::-1])[::-1]
        ends = np.maximum.accumulate(base + self.last[outputs])
        keys = inputs % self.step * length + inputs
        low, high = np.searchsorted(ends, keys), np.searchsorted(starts, keys, side="right")
        outputs = np.append(outputs, 0)
        count = np.where(high > low, (outputs[high - 1] - outputs[low]) // step + 1, 0)
        # An input that nothing reads still names a nearby output.
        nearby = np.minimum(inputs * self.period // self.advance, len(self.first) - 1)
        return np.where(count > 0, outputs[low], nearby), count

    def _weighted_readers(self, first: Ints, count: Ints, step: int) -> Windows:
        readers, own = np.arange(max(1, int(count.max()))), self.tables()
        check_table(len(first) * len(readers))

        def windows(i: Ints) -> Windows:
            live = readers < count[i, None]
            output = np.where(live, first[i, None] + readers * step, 0)
            tap = (i[:, None] - own.first[output]) // self.step
            live &= (tap >= 0) & (tap < own.count[output])
            at = np.where(live, own.offset[output] + tap * self.weight_step, 0)
            return Windows(first[i], count[i], own.weights[at] * live)

        return _by_chunks(windows, len(first), len(readers))

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        numbers = (getattr(self, f.name) for f in dataclasses.fields(self) if f.name != "tables")
        return *numbers, *(hashlib.sha256(a.ravel().data).digest() for a in self.tables())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self._key == other._key

    def __repr__(self) -> str:
        return f"{self.n}->{self.m}/{self.taps}"


def _by_chunks(windows: Callable[[Ints], Windows], count: int, row: int) -> Windows:
    """The windows of `count` outputs. A few at a time need little memory besides the result."""
    length = max(1, _CHUNK // row)
    chunks = [windows(np.arange(o, min(o + length, count))) for o in range(0, count, length)]
    parts: Any = zip(*chunks, strict=True)
    return Windows._make(None if part[0] is None else np.concatenate(part) for part in parts)


def _store(windows: Windows, step: int) -> dict[str, Any]:
    """The fields of an `Axis` that hold `windows`, less the zero weights at their ends."""
    first, count, weights = windows
    offset = np.arange(len(first))
    if weights is None:
        weights = np.ones(len(first))
    if weights.ndim == 2:
        live = weights != 0
        skipped = live.argmax(axis=1)
        count = (weights.shape[1] - live[:, ::-1].argmax(axis=1) - skipped) * live.any(axis=1)
        first, offset = first + skipped * step, offset * weights.shape[1] + skipped
    tables = Tables(first, count, offset, weights.ravel())
    return {"tables": lambda: tables, "weight_step": weights.ndim - 1}
