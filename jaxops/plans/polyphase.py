"""Splits a convolution of a dilated input into convolutions of the input itself.

Along an axis, a *phase* is the evenly spaced outputs in which the same taps meet an input, and not
a hole. Each tap serves one phase at most.
"""

import math
from typing import NamedTuple

from jaxops.plans.pooling import Sliding


class Phase(NamedTuple):
    """The convolution `sliding`, by the kernel's `taps`, has the phase's `outputs` at `positions`.

    It may have other positions too, because its padding is never negative.
    """

    outputs: range
    taps: range
    sliding: Sliding
    positions: range


def split_axis(axis: Sliding, input_dilation: int) -> list[Phase]:
    """`axis` slides over the dilated input. The outputs that are in no phase read only holes."""
    common = math.gcd(input_dilation, axis.stride)
    output_period, stride = input_dilation // common, axis.stride // common
    tap_period = input_dilation // math.gcd(input_dilation, axis.dilation)
    dilation = axis.dilation * tap_period // input_dilation
    input_size = (axis.n - 1) // input_dilation + 1
    phases = []
    for tap in range(min(tap_period, axis.window)):
        # Solves `output * axis.stride + offset == 0` modulo `input_dilation`.
        offset = tap * axis.dilation - axis.low
        output = -offset // common * pow(stride, -1, output_period) % output_period
        if offset % common or output >= axis.m:
            continue
        first_input = (output * axis.stride + offset) // input_dilation
        skipped = max(0, -(-first_input // stride))
        outputs, taps = range(output, axis.m, output_period), range(tap, axis.window, tap_period)
        positions, low = range(skipped, skipped + len(outputs)), skipped * stride - first_input
        high = positions[-1] * stride + (len(taps) - 1) * dilation + 1 - low - input_size
        sliding = Sliding(input_size, len(taps), stride, dilation, low, max(high, 0))
        phases.append(Phase(outputs, taps, sliding, positions))
    return phases
