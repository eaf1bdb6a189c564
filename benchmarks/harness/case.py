"""One call of one operator, described as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_SHORT = {"float32": "f32", "bfloat16": "bf16", "float16": "f16", "uint8": "u8", "int8": "i8"}


@dataclass(frozen=True)
class Case:
    label: str
    """Where the call comes from."""
    op: str
    shape: tuple[int, ...]
    """`(N, C, *spatial)`, whatever the layout."""
    options: Mapping[str, Any]
    """The operator's static arguments. Windows and paddings are one int for all axes."""
    layout: str = "NHWC"
    dtype: str = "float32"
    data: Mapping[str, Any] = field(default_factory=dict)
    """What `inputs.py` needs to make the other arrays."""
    passes: tuple[bool, ...] = (False, True)
    """Whether the backward pass is included, for each row that the suite measures."""

    def name(self, backward: bool) -> str:
        dtype = _SHORT.get(self.dtype, self.dtype)
        return f"{self.op}/{self.label}/{self.layout}/{dtype}/{'f+b' if backward else 'fwd'}"

    @property
    def call(self) -> str:
        return f"{self.shape} { {**self.options, **self.data} }"

    @property
    def spatial(self) -> tuple[int, ...]:
        return self.shape[2:]

    @property
    def rank(self) -> int:
        return len(self.spatial)

    @property
    def channels_last(self) -> bool:
        return self.layout.endswith("C")

    @property
    def axes(self) -> tuple[int, ...]:
        """The spatial axes of an array in this layout."""
        return tuple(axis for axis, name in enumerate(self.layout) if name in "DHW")

    def arrange(self, batch: Any, channels: Any, spatial: Any) -> tuple[Any, ...]:
        """One entry for each axis, in the layout's order. `spatial` may be one int for all."""
        spatial = (spatial,) * self.rank if isinstance(spatial, int) else spatial
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def shape_with(self, spatial: Any) -> tuple[int, ...]:
        """The shape of an array in this layout, with the case's batch and channels."""
        return self.arrange(self.shape[0], self.shape[1], spatial)

    @property
    def sliding(self) -> tuple[int, int, int, int]:
        """The window, stride, padding and dilation."""
        get = self.options.get
        window = get("window_shape") or self.data["window"]
        return window, get("strides", 1), get("padding", 0), get("dilation", 1)

    @property
    def method(self) -> str:
        return self.options.get("method", "linear")

    @property
    def convention(self) -> str:
        return self.options.get("convention", "jax")

    @property
    def antialias(self) -> bool:
        """Whether a resize widens its filter, which it does only where it shrinks."""
        asked = self.options.get("antialias", self.convention in ("jax", "pillow"))
        shrinks = any(m < n for n, m in zip(self.spatial, self.options["size"], strict=True))
        return asked and shrinks and self.method != "nearest"

    @property
    def is_masked(self) -> bool:
        """Whether it is a convolution with a mask."""
        return self.op == "mask_conv" and "density" in self.data

    @property
    def differentiated(self) -> int:
        """How many of the leading arrays get a gradient."""
        return 2 if self.op == "mask_conv" else 1
