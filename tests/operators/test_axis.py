"""Plans for one axis: folding and transposing change no weight."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jaxops import Convention
from jaxops.conventions import PRESETS
from jaxops.plans import axis as axis_module
from jaxops.plans import pooling
from jaxops.plans.packing import pack
from jaxops.plans.plan import Plan
from jaxops.plans.resize import METHODS
from tests.support.windows import entries, matrix, resize_axes, unfolded

CONVENTIONS = [
    *PRESETS,
    Convention(coordinates="half_pixel_symmetric", nearest="ceil", edges="clamp"),
    Convention(coordinates="asymmetric", nearest="floor"),
]


@st.composite
def slidings(draw, lengths):
    small = st.integers(1, 6)
    pads = st.integers(0, 14)
    s = draw(st.builds(pooling.Sliding, lengths, small, small, small, pads, pads, st.booleans()))
    assume(s.m > 0)
    return s


@st.composite
def builders(draw):
    """A function that builds an axis of a few hundred cells, with a short period."""
    kind = draw(st.sampled_from(["resize", "scale", "sliding", "bins"]))
    if kind == "sliding":
        s, counted = draw(slidings(st.integers(150, 400))), draw(st.booleans())
        return lambda: pooling.sliding(s, count_padding=counted)
    inputs, outputs, periods = draw(st.tuples(*[st.integers(1, 7)] * 2, st.integers(40, 120)))
    n, m = inputs * periods, outputs * periods
    if kind == "bins":
        return lambda: pooling.bins(n, m)
    method, convention = draw(st.sampled_from(METHODS)), draw(st.sampled_from(CONVENTIONS))
    assume(method != "area" or convention in PRESETS)
    options = {"convention": convention}
    if method != "area":
        options["antialias"] = draw(st.booleans())
    if convention == "pillow":
        options["fixed_point"] = draw(st.booleans())
    if kind == "scale":
        n += draw(st.integers(0, 6))
        return lambda: resize_axes((n,), None, method, (outputs / inputs,), **options)[0]
    return lambda: resize_axes((n,), (m,), method, **options)[0]


def folded(build):
    """Builds an axis as if it were long enough to fold."""
    with mock.patch.object(axis_module, "FOLD_ABOVE", 0):
        return build()


def assert_sound(axis):
    """What `ffi/runtime/plan.h` promises the kernels."""
    first, count, offset = unfolded(axis)
    last, live = first + (count - 1) * axis.step, count > 0
    assert ((first >= 0) & (first < axis.n) & (last < axis.n)).all()
    assert (offset + (count - 1) * axis.weight_step)[live].max(initial=0) < len(axis.weights)
    low, high = pack(Plan((axis,), 0))[0][-10:-8]
    centre = np.arange(axis.m) * axis.advance // axis.period
    assert ((first >= centre + low) & (last < centre + high))[live].all()
    if axis.regular:
        taps = axis.origin + centre[:, None] + np.arange(axis.regular) * axis.step
        inside = (taps >= 0) & (taps < axis.n)
        np.testing.assert_array_equal(count, inside.sum(1))
        np.testing.assert_array_equal(first[live], np.where(inside, taps, axis.n).min(1)[live])


@settings(max_examples=250)
@given(builders())
def test_folding_and_transposing_keep_every_weight(build):
    whole, short = build(), folded(build)
    assert whole.repeats == 0
    expected = matrix(whole)
    for axis in (whole, short):
        np.testing.assert_array_equal(matrix(axis), expected)
        np.testing.assert_array_equal(matrix(axis.T), expected.T)
        assert_sound(axis)
        assert_sound(axis.T)


@settings(max_examples=250)
@given(slidings(st.integers(1, 12)), st.booleans())
def test_sliding_windows_match_their_definition(s, counted):
    """These axes are short, so many windows are empty, or step over the whole input."""
    expected = np.zeros((s.m, s.n))
    for o in range(s.m):
        taps = [o * s.stride - s.low + t * s.dilation for t in range(s.window)]
        real = [i for i in taps if 0 <= i < s.n]
        if real:
            expected[o, real] = 1 / (sum(i < s.n + s.high for i in taps) if counted else len(real))
    axis = pooling.sliding(s, count_padding=counted)
    np.testing.assert_array_equal(matrix(axis), expected)
    np.testing.assert_array_equal(matrix(axis.T), expected.T)
    assert_sound(axis)
    assert_sound(axis.T)


@pytest.mark.parametrize("convention", PRESETS)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n", "m"), [(48_000, 12_000), (12_000, 24_000)])
def test_a_long_signal_costs_one_period(n, m, method, convention):
    (axis,) = resize_axes((n,), (m,), method, convention=convention)
    assert max(len(axis.weights), len(axis.T.weights), len(axis.T.first)) < 10_000
    output, _, weight = entries(axis)
    np.testing.assert_allclose(np.bincount(output, weight), np.ones(m), rtol=1e-12)


def test_the_longest_axis_has_exact_coordinates():
    m = 2**31 - 2
    (axis,) = resize_axes((m // 3 * 2,), (m,), "linear")
    assert len(axis.first) < 100
    np.testing.assert_array_equal(
        axis.first[-3:] + axis.repeats * axis.advance, axis.n - np.array([3, 2, 1])
    )
    np.testing.assert_allclose(axis.weights[axis.offset[-3:]], [1 / 6, 1 / 2, 1], rtol=1e-15)


@pytest.mark.parametrize("method", ["cubic", "lanczos3", "lanczos4", "lanczos5"])
@pytest.mark.parametrize("convention", PRESETS)
def test_an_output_on_an_input_reads_nothing_else(method, convention):
    (axis,) = resize_axes((20,), (60,), method, convention=convention)
    np.testing.assert_array_equal(matrix(axis)[1::3], np.eye(20))
    assert (axis.count[1::3] == 1).all()
