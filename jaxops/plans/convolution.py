"""What is static about a convolution."""

import dataclasses

import jax

from jaxops.plans.plan import Shape
from jaxops.plans.pooling import Sliding


@dataclasses.dataclass(frozen=True)
class Convolution:
    """A cross-correlation along 1 to 3 axes.

    Its kernel is `(*window, in_channels // groups, out_channels)`, whatever its images' layout.
    If it has an `input_dilation`, `axes` slide over the dilated input, their padding may be
    negative, and a call takes no mask, bias or base.
    """

    axes: tuple[Sliding, ...]
    in_channels: int
    out_channels: int
    groups: int
    channels_first: bool
    precision: jax.lax.Precision
    input_dilation: Shape = ()

    @property
    def image_rank(self) -> int:
        """The number of axes that are not batch."""
        return len(self.axes) + 1

    @property
    def channel_axis(self) -> int:
        return -self.image_rank if self.channels_first else -1

    @property
    def in_sizes(self) -> Shape:
        steps = self.input_dilation or (1,) * len(self.axes)
        return tuple((s.n - 1) // step + 1 for s, step in zip(self.axes, steps, strict=True))

    @property
    def out_sizes(self) -> Shape:
        return tuple(s.m for s in self.axes)

    @property
    def window(self) -> Shape:
        return tuple(s.window for s in self.axes)

    @property
    def in_shape(self) -> Shape:
        """The shape of one image."""
        return self._image(self.in_sizes, self.in_channels)

    @property
    def out_shape(self) -> Shape:
        return self._image(self.out_sizes, self.out_channels)

    @property
    def kernel_shape(self) -> Shape:
        return (*self.window, self.in_channels // self.groups, self.out_channels)

    @property
    def of_bias(self) -> "Convolution":
        """The 1x1 convolution that turns an image of ones into the bias, which is its kernel."""
        axes = tuple(Sliding(m, 1) for m in self.out_sizes)
        return dataclasses.replace(self, axes=axes, in_channels=1, groups=1)

    def transpose(self) -> "Convolution":
        """The input's gradient under an `input_dilation`, as a convolution by the turned kernel."""
        axes = []
        for s, stride in zip(self.axes, self.input_dilation, strict=True):
            n, low = (s.m - 1) * s.stride + 1, s.extent - 1 - s.low
            axes.append(Sliding(n, s.window, stride, s.dilation, low, s.n + s.extent - 1 - n - low))
        return dataclasses.replace(
            self,
            axes=tuple(axes),
            in_channels=self.out_channels,
            out_channels=self.in_channels,
            input_dilation=tuple(s.stride for s in self.axes),
        )

    def batch(self, images: Shape) -> Shape:
        """The batch axes of the shape of some inputs or outputs."""
        return images[: -self.image_rank]

    def _image(self, sizes: Shape, channels: int) -> Shape:
        return (channels, *sizes) if self.channels_first else (*sizes, channels)
