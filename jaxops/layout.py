"""Where an array keeps its batch, spatial and channel axes."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

from jaxops.plans.axis import MAX_LENGTH, Axis
from jaxops.plans.plan import Plan, Shape


@dataclasses.dataclass(frozen=True)
class Layout:
    """`(batch..., [C], spatial..., [C])`. Blocked channels have an axis on each side."""

    rank: int
    channels: Literal["last", "first", "none", "blocked"]

    @property
    def inner_rank(self) -> int:
        """The number of axes after the spatial ones."""
        return int(self.channels in ("last", "blocked"))

    @property
    def image_rank(self) -> int:
        """The number of axes that are not batch."""
        return self.rank + self.inner_rank + (self.channels in ("first", "blocked"))

    def sizes(self, shape: Shape) -> Shape:
        """The spatial sizes."""
        end = len(shape) - self.inner_rank
        return shape[end - self.rank : end]

    def batch(self, shape: Shape) -> Shape:
        return shape[: len(shape) - self.image_rank]

    def plan(self, axes: Iterable[Axis]) -> Plan:
        return Plan(tuple(axes), self.inner_rank)


LayoutName = Literal[
    "NWC", "NHWC", "NDHWC", "NCW", "NCHW", "NCDHW", "NW", "NHW", "NDHW", "NCHW4",
    "NLC", "NTHWC", "NCL", "NCTHW", "NL", "NTHW",
    "WC", "HWC", "DHWC", "CW", "CHW", "CDHW", "W", "HW", "DHW", "CHW4",
    "LC", "THWC", "CL", "CTHW", "L", "THW",
]  # fmt: skip

_LAYOUTS = {"CHW4": Layout(2, "blocked")}
for _axes in ("W", "HW", "DHW", "L", "THW"):
    _LAYOUTS[_axes + "C"] = Layout(len(_axes), "last")
    _LAYOUTS["C" + _axes] = Layout(len(_axes), "first")
    _LAYOUTS[_axes] = Layout(len(_axes), "none")


def parse_layout(layout: Any, shape: Shape, name: str, sizes: Any, *, array: str = "x") -> Layout:
    """The layout of an array of `shape`.

    Without one it is channels-last, with an axis for each entry of `sizes`, the argument `name`.
    """
    if layout is not None:
        found = _LAYOUTS.get(layout.upper().removeprefix("N")) if isinstance(layout, str) else None
        if found is None:
            known = ", ".join("N" + key for key in sorted(_LAYOUTS, key=len))
            raise ValueError(f"layout must be one of {known}, with or without N, got {layout!r}")
    elif isinstance(sizes, tuple):
        found = Layout(spatial_rank(name, sizes), "last")
    elif len(shape) == 4:
        found = Layout(2, "last")
    else:
        raise ValueError(
            f"{name}={sizes!r} is a bare number, which means NHWC, but {array} has shape {shape}; "
            "pass a tuple with one entry per spatial axis, or a layout"
        )

    described = f"layout {layout!r}" if layout else f"{name}={sizes!r} with channels last"
    if len(shape) < found.image_rank:
        raise ValueError(
            f"{array} must have at least {found.image_rank} axes for {described}, got shape "
            f"{shape}; {name} leaves out the batch and the channels, and an array with no channel "
            "axis needs a layout such as 'NHW'"
        )
    if found.channels == "blocked" and shape[-1] != 4:
        raise ValueError(f"{array} must end in an axis of 4 for {described}, got shape {shape}")
    if not all(isinstance(n, int) and n > 0 for n in found.sizes(shape)):
        raise ValueError(
            f"{array} must have fixed, non-zero spatial sizes for {described}, got shape {shape}"
        )
    if max(found.sizes(shape)) > MAX_LENGTH:
        raise ValueError(
            f"{array} may have at most {MAX_LENGTH} cells on a spatial axis, got shape {shape}"
        )
    return found


def parse_result_layout(
    layout: Any, shape: Shape, name: str, size: Any, *, array: str = "x"
) -> Layout:
    """`parse_layout` for a result's `size`, where a bare number does not stand for every axis."""
    bare = not isinstance(size, tuple)
    found = (
        None if bare and layout is None else parse_layout(layout, shape, name, size, array=array)
    )
    if found is None or (bare and found.rank != 1):
        raise ValueError(
            f"{name} must have one entry per spatial axis of the result, as in (height, width), "
            f"got {size!r}; a bare int needs a 1-D layout"
        )
    return found


def spatial_rank(name: str, sizes: tuple[Any, ...]) -> int:
    if not 1 <= len(sizes) <= 3:
        raise ValueError(
            f"{name} must have 1 to 3 entries, one per spatial axis, got {sizes!r}; leave out the "
            "batch and the channels"
        )
    return len(sizes)
