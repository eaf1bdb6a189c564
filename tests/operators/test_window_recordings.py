"""Pooling, resize and mask propagation against what MegEngine and Paddle computed."""

import functools

import pytest

import jaxops
from tests.support.checks import assert_close, assert_equal
from tests.support.recordings import recordings
from tests.support.windows import jax_vjp

pytestmark = pytest.mark.kernels


def assert_replays(operator, arrays, exact, levels=0, **options):
    function = functools.partial(operator, implementation="native", **options)
    if "dy" in arrays:
        y, dx = jax_vjp(function, arrays["x"], arrays["dy"])
        assert_close(dx, arrays["dx"])
    else:
        y = function(arrays["x"])
    assert_close(y, arrays["y"], **({"tolerance": 0} if exact else {"levels": levels}))
    if "indices" in arrays:
        assert_equal(function(arrays["x"], return_indices=True), (arrays["y"], arrays["indices"]))


@recordings("pool")
def test_pool(params, arrays):
    options = {key: params[key] for key in ("padding", "ceil_mode", "layout")}
    options |= {"window_shape": params["window"], "strides": params["stride"]}
    if params["mode"] == "max":
        assert_replays(jaxops.max_pool, arrays, True, ties=params["ties"], **options)
    else:
        counted = params["include_pad"]
        assert_replays(jaxops.avg_pool, arrays, False, count_include_pad=counted, **options)


@recordings("adaptive_pool")
def test_adaptive_pool(params, arrays):
    convention = {"uniform": "megengine", "bins": "torch"}[params["rule"]]
    options = {"output_size": params["size"], "convention": convention, "layout": params["layout"]}
    if params["mode"] == "max":
        assert_replays(jaxops.adaptive_max_pool, arrays, True, ties=params["ties"], **options)
    else:
        assert_replays(jaxops.adaptive_avg_pool, arrays, False, **options)


@recordings("resize")
def test_resize(params, arrays):
    layout = "NHWC" if params["layout"] in ("NCHW44", "NCHW88") else params["layout"]
    options = {"size": params["size"], "method": params["mode"], "layout": layout}
    exact = params["mode"] == "nearest"
    assert_replays(jaxops.resize, arrays, exact, levels=1, convention="megengine", **options)


@recordings("mask_propagate")
def test_mask_propagate(params, arrays):
    options = {key: params[key] for key in ("padding", "dilation")}
    options |= {"window_shape": params["window"], "strides": params["stride"]}
    assert_replays(jaxops.mask_propagate, arrays, True, **options)
