"""What grid_sample and warp promise beyond the numbers of other libraries."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxops
from tests.support.checks import assert_close, assert_equal
from tests.support.memory import analysis

RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((5, 6, 3), np.float32)
TURN = np.float32([[0.9, 0.3, -0.4], [-0.2, 1.1, 0.3], [0.01, -0.02, 1]])
kernels = pytest.mark.kernels


@pytest.fixture(params=["native", "reference"])
def implementation(request):
    return request.param


@pytest.fixture
def at_pixels(implementation):
    return functools.partial(jaxops.grid_sample, normalized=False, implementation=implementation)


def both_passes(function, g, *primals):
    def run(g, *primals):
        y, pullback = jax.vjp(function, *primals)
        return y, *pullback(jnp.broadcast_to(g, y.shape).astype(y.dtype))

    return jax.device_get(jax.jit(run)(g, *primals))


def shaped(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


@kernels
@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_a_mode_is_numpys_at_any_distance(at_pixels, mode):
    row, period = np.arange(7), {"reflect": 12, "symmetric": 14}.get(mode, 7)
    far = [*range(-40, 40), 2**24 + 2, -(2**31), 2**31, 3 * 2**70, -5 * 2**100]
    near = [max(-1, min(i, 7)) if mode == "edge" else i % period for i in far]
    grid = np.float32([(float(i), 0) for i in far])
    expected = np.pad(row, 14, mode)[np.add(near, 14)].astype(np.float32)
    for method in ("nearest", "cubic"):
        assert_equal(at_pixels(np.float32([row]), grid, method, fill=mode, layout="HW"), expected)


@kernels
@pytest.mark.parametrize(("fill", "value"), [((1, 2, 3), (1, 2, 3)), ("reflect", (0, 0, 0))])
def test_a_point_that_is_not_finite_gives_the_fill_and_no_gradient(at_pixels, fill, value):
    grid = np.float32([[np.nan, 1], [1, np.inf], [-np.inf, np.nan]])
    found = both_passes(functools.partial(at_pixels, fill=fill), np.nan, IMAGE, grid)
    assert_equal(found, (np.float32([value] * 3), np.zeros_like(IMAGE), np.zeros_like(grid)))


@kernels
@pytest.mark.parametrize("channels", [3, 20])
def test_a_nan_passes_only_through_weights_that_are_not_zero(at_pixels, channels):
    x = RNG.standard_normal((5, 6, channels), np.float32)
    x[2, 3, 1] = np.nan
    identity = np.stack(np.indices((5, 6), np.float32)[::-1], -1)
    y, dx, _ = both_passes(
        functools.partial(at_pixels, method="cubic", fill=np.nan), x, x, identity
    )
    assert_equal((y, dx), (x, x))
    _, dx, dgrid = both_passes(at_pixels, x, np.ones_like(x), identity)
    assert_equal(dx, x)
    assert np.argwhere(np.isnan(dgrid)).tolist() == [[2, 3, 0], [2, 3, 1]]


@kernels
@pytest.mark.parametrize(("method", "channels"), [("linear", 3), ("cubic", 5), ("nearest", 1)])
def test_many_points_on_one_cell_do_not_drift(at_pixels, method, channels):
    x, point = np.ones((3, 3, channels), np.float32), np.float32([[-4.3, 0.3]])
    sample = functools.partial(at_pixels, method=method, fill="edge")
    count = 6000
    one, many = (both_passes(sample, 0.1, x, point.repeat(n, 0))[1] for n in (1, count))
    assert_close(many, one * count, tolerance=5e-6)


@kernels
def test_a_small_gradient_keeps_its_digits_beside_a_large_one(at_pixels):
    g = np.float32([[1e30], [1e-30], [3e-30]])
    _, dx, _ = both_passes(
        at_pixels, g, np.ones((1, 2, 1), np.float32), np.float32([[0, 0], [1, 0], [1, 0]])
    )
    assert_equal(dx.ravel(), np.float32([g[0, 0], g[1, 0] + g[2, 0]]))


@kernels
def test_many_channels_do_not_drift_in_the_slope():
    x = np.float32([0, 0.1]).repeat(20_000).reshape(2, -1).T[:, None]
    sample = functools.partial(jaxops.grid_sample, normalized=False, layout="CHW")
    slope = both_passes(sample, 1, x, np.float32([[0.5, 0]]))[2]
    assert_close(slope[0, 0], np.float32(2000), tolerance=5e-6)


@pytest.mark.parametrize("rows", [2, 3])
def test_warp_is_grid_sample_on_the_matrixs_grid(implementation, rows):
    """Its gradient is summed in several parts."""
    options = {"fill": 0.5, "implementation": implementation}

    def by_grid(x, matrix):
        at = jnp.stack([*jnp.indices((17, 19), float)[::-1], jnp.ones((17, 19))], -1)
        points = at @ matrix.T
        grid = points[..., :2] / points[..., 2:] if rows == 3 else points
        return jaxops.grid_sample(x, grid, normalized=False, **options)

    with jax.enable_x64():
        arrays = (
            RNG.standard_normal((17, 19, 3)),
            np.float64(IMAGE),
            TURN[:rows] / np.float64([3, 3, 1]),
        )
        warp = functools.partial(jaxops.warp, size=(17, 19), inverse=True, **options)
        assert_close(both_passes(warp, *arrays), both_passes(by_grid, *arrays))


@pytest.mark.parametrize("shape", [(2, 3), (3, 3), (3, 4), (4, 4)])
def test_a_matrix_is_inverted_unless_it_is_singular(shape):
    rank = shape[1] - 1
    x = RNG.standard_normal((3, *[6] * rank, 1), np.float32)
    square = np.eye(rank + 1) + np.outer(
        [*[0.1] * rank, 0.01 * (shape[0] > rank)], RNG.random(rank + 1)
    )
    matrices = np.float32([square[: shape[0]]] * 3)
    matrices[1, 1], matrices[2, 0, -1] = np.float32(0.3) * matrices[1, 0], np.nan
    warp = functools.partial(jaxops.warp, size=(5,) * rank, fill=7)
    y, dx, dmatrix = both_passes(functools.partial(warp, inverse=False), 1, x, matrices)
    assert_close(y[0], warp(x[0], np.linalg.inv(square)[: shape[0]], inverse=True))
    assert (y[1:] == 7).all() and not dx[1:].any() and not dmatrix[1:].any() and dmatrix[0].any()


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("rank", [2, 3])
def test_the_scale_of_a_perspective_matrix_changes_nothing(rank, inverse):
    x = RNG.standard_normal((*[6] * rank, 1), np.float32)
    matrix = np.float32(np.eye(rank + 1) + RNG.uniform(0.01, 0.03, (rank + 1, rank + 1)))
    warp = functools.partial(jaxops.warp, size=(5,) * rank, inverse=inverse)
    run = jax.jit(lambda matrix: jax.value_and_grad(lambda m: (warp(x, m) ** 2).sum())(matrix))
    total, gradient = run(matrix)
    for scale in np.float32([1e13, 1e-13, -1e30, 1e-30]):
        assert_close(warp(x, scale * matrix), warp(x, matrix))
        assert_close(run(scale * matrix), (total, gradient / scale), tolerance=1e-4)
    for scale in np.float32([1e13, 1e-13, 3e38, 2e-38]):
        ones = warp(np.ones_like(x), scale * np.eye(rank + 1, dtype=np.float32))
        assert_close(ones, np.ones((*[5] * rank, 1), np.float32))


@pytest.mark.parametrize("scales", [(1e25, 1e25), (1e-25, 1e-25), (1e14, 1e14, 1e14)])
def test_an_affine_matrix_of_any_scale_is_inverted(scales):
    rank = len(scales)
    x, matrix = RNG.standard_normal((*[4] * rank, 1), np.float32), np.diag([*scales, 1])
    warp = functools.partial(jaxops.warp, x, size=(3,) * rank, fill=7)
    expected = warp(np.linalg.inv(matrix)[:rank], inverse=True)
    assert_close([warp(m, inverse=False) for m in (matrix, matrix[:rank])], [expected] * 2)


def test_cubic_has_third_derivatives():
    with jax.enable_x64():
        x, grid = np.float64(IMAGE[..., :1]), RNG.uniform(-1, 1, (4, 2))
        slope = jax.grad(lambda grid: jnp.sin(jaxops.grid_sample(x, grid, "cubic")).sum())
        check_grads(jax.jit(slope), [grid], order=2, modes=["fwd"], eps=1e-6)


@kernels
@pytest.mark.parametrize(
    ("source", "dtype", "coordinates"),
    [
        ("uint8", "float32", "float32"),
        ("bfloat16", "float32", "float64"),
        ("int32", "float32", "float16"),
    ],
)
def test_other_types_have_the_slopes_of_floats(source, dtype, coordinates):
    x, grid = RNG.integers(0, 200, (5, 6, 3)), RNG.integers(-80, 80, (9, 2)) / 64
    with jax.enable_x64():
        found, expected = (
            both_passes(
                functools.partial(jaxops.grid_sample, x.astype(s), dtype=dtype), 1, grid.astype(c)
            )
            for s, c in ((source, coordinates), ("float32", "float32"))
        )
    assert_close(found[0], expected[0])
    assert found[1].dtype == coordinates
    assert_close(found[1].astype(np.float16), expected[1].astype(np.float16))


@pytest.mark.parametrize("dtype", ["complex64", "float8_e4m3fn", "int4", "uint32", "bool"])
def test_nearest_is_exact_in_every_dtype(dtype):
    x = (RNG.integers(0, 8, (3, 4, 2)) * (1 + 2j if "complex" in dtype else 1)).astype(dtype)
    found = jaxops.warp(x, [[1, 0, 1], [0, 1, 0]], (3, 4), "nearest", inverse=False, fill=1)
    assert_equal(found, np.concatenate([np.ones_like(x[:, :1]), x[:, :3]], 1))


def test_a_fill_need_only_fit_the_result():
    x, grid = np.uint8([[[3], [250]]]), np.int32([[1, 0], [2, 0]])
    for method in ("nearest", "linear"):
        found = jaxops.grid_sample(x, grid, method, normalized=False, fill=-1, dtype=np.float32)
        assert_equal(found, np.float32([[250], [-1]]))


def test_integers_round_away_from_zero_and_saturate():
    x, grid = np.int8([[-128, -128, 127, 127, -2, -3]]), np.float32([[0.5, 0], [2.5, 0], [4.5, 0]])
    sample = functools.partial(jaxops.grid_sample, normalized=False, fill="edge", layout="HW")
    assert_equal(sample(x, grid), np.int8([-128, 127, -3]))
    assert_equal(sample(x, grid[:2], "cubic"), np.int8([-128, 127]))


def test_any_axes_of_points_replace_the_spatial_ones():
    x = np.zeros((2, 3, 5, 6, 4), np.float32)
    for points, layout, shape in [
        ((2, 3), None, (2, 3, 4)),
        ((2, 3, 7, 1, 8), None, (2, 3, 7, 1, 8, 4)),
        ((2, 3, 7), "NCHW", (2, 3, 5, 7)),
        ((2, 7), "NCHW4", (2, 3, 7, 4)),
    ]:
        sample = functools.partial(jaxops.grid_sample, layout=layout)
        assert jax.eval_shape(sample, x, shaped(*points, 2)).shape == shape


def test_a_warp_stores_no_grid_in_either_pass():
    def both(x, matrix):
        y, pullback = jax.vjp(lambda *a: jaxops.warp(*a, (1024, 1024), inverse=False), x, matrix)
        return y, pullback(y)

    found = analysis(both, shaped(1024, 1024, 1), shaped(2, 3))
    assert found.temp_size_in_bytes < 1024 * 1024 / 2  # a grid has 8 bytes for each point


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize(
    ("function", "guides"),
    [
        (jaxops.grid_sample, shaped(256, 8, 8, 2)),
        (functools.partial(jaxops.warp, size=(8, 8), inverse=True), shaped(256, 3, 3)),
    ],
    ids=["grid_sample", "warp"],
)
def test_a_map_repeats_neither_the_image_nor_its_gradient(function, guides, layout, implementation):
    function = functools.partial(function, layout=layout, implementation=implementation)

    def both(x, guides):
        y, pullback = jax.vjp(jax.vmap(function, (None, 0)), x, guides)
        return y, pullback(y)

    assert analysis(both, shaped(128, 128, 128), guides).temp_size_in_bytes < 16 * 4 * 128**3


@kernels
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_nested_map_and_its_gradients_are_those_of_a_loop(layout):
    x = RNG.standard_normal((2, 4, 5, 3), np.float32)
    matrices = (TURN + 0.01 * RNG.standard_normal((2, 3, 2, 3, 3))).astype(np.float32)
    warp = functools.partial(jaxops.warp, size=(4, 3), inverse=True, layout=layout)

    def loop(x, matrices):
        return jax.lax.map(lambda row: jax.lax.map(functools.partial(warp, x), row), matrices)

    mapped = jax.vmap(jax.vmap(warp, (None, 0)), (None, 0))
    g = RNG.standard_normal(jax.eval_shape(loop, x, matrices).shape, np.float32)
    assert_close(both_passes(mapped, g, x, matrices), both_passes(loop, g, x, matrices))


@pytest.mark.parametrize(
    ("x", "grid"), [((4, 9, 8, 1), (4, 5, 6, 2)), ((4, 9, 8, 3), (4, 5, 1, 2))]
)
def test_an_axis_of_length_one_costs_no_copy(x, grid):
    def both(x, grid):
        y, pullback = jax.vjp(jaxops.grid_sample, x, grid)
        return y, pullback(y)

    text = jax.jit(both).lower(shaped(*x), shaped(*grid)).compile().as_text()
    assert "jaxops_slopes" in text and " copy(" not in text
