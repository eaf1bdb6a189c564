"""mask_conv against outside oracles, and what it promises beyond the table of cases."""

import doctest
import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxops
from tests.support.checks import assert_close, assert_equal
from tests.support.recordings import recordings

IMPLEMENTATIONS = ["native", "reference"]

conv = functools.partial(jaxops.mask_conv, precision="highest")
same = functools.partial(conv, padding="SAME")


def noise(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def random_mask(*shape, density=0.4):
    return np.random.default_rng(1).random(shape) < density


def dense(x, kernel, strides=(1, 1), padding="SAME", dilation=None, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, strides, padding, None, dilation, numbers, groups, precision="highest"
    )


def with_gradients(function, *primals, cotangent=None):
    """The result, and the gradients for `cotangent`, which is the result itself by default."""

    def run(*primals):
        y, pullback = jax.vjp(function, *primals)
        return y, pullback(y if cotangent is None else cotangent)

    return jax.jit(run)(*primals)


@pytest.mark.kernels
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@recordings("mask_conv")
def test_matches_recordings(params, arrays, implementation):
    y = conv(
        arrays["x"],
        arrays["w"][..., ::-1, ::-1] if params["flip_kernel"] else arrays["w"],
        arrays["mask"],
        params["stride"],
        params["padding"],
        dilation=params["dilation"],
        groups=params["groups"],
        layout=params["layout"],
        implementation=implementation,
    )
    assert_close(y, arrays["y"])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.kernels
@settings(max_examples=12)
@given(
    room=pairs(0, 20),
    window=pairs(1, 4),
    strides=pairs(1, 3),
    dilation=pairs(1, 3),
    padding=st.tuples(pairs(0, 4), pairs(0, 4)),
    groups=st.integers(1, 5),
    channels=st.just((1, 1)) | pairs(1, 18),
    density=st.sampled_from([0.02, 0.5]),
    first=st.booleans(),
)
def test_matches_a_dense_convolution(
    room, window, strides, dilation, padding, groups, channels, density, first
):
    sizes = [n + (k - 1) * d + 1 for n, k, d in zip(room, window, dilation, strict=True)]
    outputs = groups * channels[1]
    x, kernel = noise((2, *sizes, groups * channels[0]), (*window, channels[0], outputs))
    options = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
    shape = jax.eval_shape(functools.partial(dense, **options), x, kernel).shape
    mask = random_mask(*shape[:3], density=density)

    def expected(x, kernel, bias, base):
        return jnp.where(
            mask[..., None], dense(x, kernel, **options) + bias[None, None, None], base
        )

    def actual(x, kernel, bias, base):
        if not first:
            return conv(x, kernel, mask, bias=bias, base=base, **options)
        x, base, kernel = (
            x.transpose(0, 3, 1, 2),
            base.transpose(0, 3, 1, 2),
            kernel.transpose(3, 2, 0, 1),
        )
        y = conv(x, kernel, mask, bias=bias, base=base, layout="NCHW", **options)
        return y.transpose(0, 2, 3, 1)

    primals = x, kernel, *noise(outputs, shape)
    assert_close(with_gradients(actual, *primals), with_gradients(expected, *primals))


@pytest.mark.kernels
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("groups", [1, 8])
def test_what_no_active_output_reads_reaches_nothing(groups, implementation):
    shape = (2, 12, 13, 8)
    x, kernel, bias, base, g = noise(shape, (3, 3, 8 // groups, 8), 8, shape, shape)
    mask = random_mask(2, 12, 13, density=0.05)
    active = mask[..., None]
    read = np.asarray(dense(active.astype(np.float32), np.ones((3, 3, 1, 1), np.float32))) > 0
    assert active.any() and not read.all()

    def function(x, kernel, bias, base):
        options = {"groups": groups, "implementation": implementation}
        return same(x, kernel, mask, bias=bias, base=base, **options)

    def run(x, base, g):
        y, gradients = with_gradients(function, x, kernel, bias, base, cotangent=g)
        return y, gradients[:3]

    spoiled = np.where(read, x, np.nan), np.where(active, np.nan, base), np.where(active, g, np.nan)
    assert_equal(run(*spoiled), run(x, base, g))


@pytest.mark.kernels
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_a_zero_weight_passes_a_nan(implementation):
    x = np.ones((3, 3, 1), np.float32)
    x[0, 0] = np.nan
    y = same(x, np.zeros((3, 3, 1, 1), np.float32), np.eye(3), implementation=implementation)
    assert_equal(y[..., 0], np.diag(np.float32([np.nan, np.nan, 0])))


@pytest.mark.kernels
def test_a_donated_base_is_updated_in_place():
    x, kernel, base = noise((1, 9, 9, 8), (3, 3, 8, 8), (1, 9, 9, 8))
    mask = random_mask(9, 9)
    kept, donated = jnp.array(base), jnp.array(base)
    expected = same(x, kernel, mask, base=kept)
    assert_equal(kept, base)

    address = donated.unsafe_buffer_pointer()
    update = jax.jit(lambda base: same(x, kernel, mask, base=base), donate_argnums=0)
    assert " copy(" not in update.lower(donated).compile().as_text()
    y = update(donated)
    assert donated.is_deleted() and y.unsafe_buffer_pointer() == address
    assert_equal(y, expected)


@pytest.mark.kernels
def test_the_image_may_be_its_own_base():
    x, kernel = noise((1, 40, 9, 8), (3, 3, 8, 8))
    mask = random_mask(40, 9)
    update = jax.jit(lambda x: same(x, kernel, mask, base=x), donate_argnums=0)
    assert_close(update(jnp.array(x)), jnp.where(mask[..., None], dense(x, kernel), x))


def test_a_new_mask_does_not_recompile():
    x, kernel = noise((1, 7, 9, 2), (3, 3, 2, 2))
    same(x, kernel, random_mask(7, 9))
    with jax.no_tracing():
        results = [same(x, kernel, random_mask(7, 9, density=d)) for d in (0, 1)]
    assert_close(results, [np.zeros_like(x), dense(x, kernel)])


@pytest.mark.kernels
@pytest.mark.parametrize("mapped", ["x", "k", "m", "b", "s", "xm", "kbs", "xkmbs"])
def test_vmap_equals_a_loop(mapped):
    """The letters name the mapped ones among x, kernel, mask, bias and base."""
    x, kernel, bias, base = noise((3, 2, 5, 6, 3), (3, 3, 3, 3, 7), (3, 7), (3, 2, 5, 6, 7))
    axes = [0 if letter in mapped else None for letter in "xkmbs"]
    stacks = x, kernel, random_mask(3, 5, 6), bias, base

    def pick(index):
        return [a[0] if axis is None else a[index] for a, axis in zip(stacks, axes, strict=True)]

    looped = [_with_all_gradients(*pick(i)) for i in range(3)]
    expected = jax.tree.map(lambda *arrays: np.stack(arrays), *looped)
    assert_close(jax.vmap(_with_all_gradients, axes)(*pick(slice(None))), expected)


@jax.jit
def _with_all_gradients(x, kernel, mask, bias, base):
    def function(x, kernel, bias, base):
        return same(x, kernel, mask, bias=bias, base=base)

    return with_gradients(function, x, kernel, bias, base)


@pytest.mark.kernels
@pytest.mark.parametrize("images", [0, 3])
def test_the_gradient_of_a_mapped_call_is_one_sum_over_the_images(images):
    x, kernel = noise((images, 5, 6, 3), (3, 3, 3, 7))
    mask = random_mask(images, 5, 6)

    def mapped(kernel):
        return jax.vmap(same, (0, None, 0))(x, kernel, mask)

    def expected(kernel):
        return jnp.where(mask[..., None], dense(x, kernel), 0)

    assert_close(with_gradients(mapped, kernel), with_gradients(expected, kernel))
    assert f"[{images},3,3,3,7]" not in str(
        jax.make_jaxpr(lambda k: with_gradients(mapped, k))(kernel)
    )


def test_per_image_kernel_gradients_can_be_differentiated():
    x, kernel = noise((3, 5, 6, 3), (3, 3, 3, 2))
    mask = random_mask(3, 5, 6)

    def run(implementation):
        def loss(kernel, x, mask):
            return jnp.sum(same(x, kernel, mask, implementation=implementation) ** 2)

        each = jax.vmap(jax.grad(loss), (None, 0, 0))
        return with_gradients(lambda kernel, x: each(kernel, x, mask), kernel, x)

    assert_close(run("native"), run("reference"))


def test_arguments_as_people_type_them():
    x, kernel = noise((1, 7, 9, 4), (3, 3, 2, 4))
    mask = random_mask(4, 5)
    expected = conv(x, kernel, mask, (2, 2), "SAME", groups=2)
    typed = {"groups": np.int64(2), "layout": "nhwc", "dilation": [1, 1]}
    for precision in ("FLOAT32", jax.lax.Precision.HIGHEST, ["default", "highest"]):
        y = conv(x, kernel, -0.5 * mask, np.array([2, 2]), "same", precision=precision, **typed)
        assert_equal(y, expected)


def test_a_dot_algorithm_is_a_precision():
    x, kernel = np.ones((3, 3, 2), np.float32), np.ones((3, 3, 2, 1), np.float32)
    convolve = functools.partial(jaxops.mask_conv, x, kernel, np.ones((1, 1)))
    algorithm = jax.lax.DotAlgorithm(np.float32, np.float32, np.float32)
    for precision in (*jax.lax.DotAlgorithmPreset, "BF16_BF16_F32", algorithm):
        assert_equal(convolve(precision=precision), np.float32([[[18]]]))


def test_eight_bit_floats_are_summed_as_float32():
    x, kernel = noise((1, 6, 6, 4), (3, 3, 4, 4), dtype=jnp.float8_e4m3fn)
    mask = random_mask(6, 6)
    wide = same(x.astype(np.float32), kernel.astype(np.float32), mask)
    assert_equal(same(x, kernel, mask), wide.astype(x.dtype))


@pytest.mark.kernels
def test_precision_chooses_between_tf32_and_float32():
    x, kernel = np.full((1, 1, 8), 1 + 3 * 2**-12, np.float32), np.eye(8, dtype=np.float32)

    def first(**options):
        return jaxops.mask_conv(x, kernel[None, None], np.ones((1, 1)), **options)[0, 0, 0]

    assert first(precision="highest") == x[0, 0, 0]
    with jax.default_matmul_precision("float32"):
        assert first() == x[0, 0, 0]
    assert first() == (1 + 2**-10 if _has_tf32() else x[0, 0, 0])


def _has_tf32():
    if os.environ.get("JAXOPS_EMULATOR") == "cuda":
        return int(os.environ.get("JAXOPS_EMULATOR_SM", 90)) >= 80
    return float(getattr(jax.devices()[0], "compute_capability", 0)) >= 8


def _assert_tensor_cores_match_multiply_add(dtype, shape, outputs):
    """On small integers every product and sum is exact, so one misplaced value shows."""
    rng = np.random.default_rng(0)
    shapes = shape, (3, 3, shape[-1], outputs), (*shape[:-1], outputs)
    x, kernel, g = (rng.integers(-3, 4, shape).astype(dtype) for shape in shapes)
    mask = random_mask(*shape[:-1])

    def run(x, kernel, g, precision):
        function = functools.partial(same, mask=mask, precision=precision)
        return with_gradients(function, x, kernel, cotangent=g)

    plain = run(*(a.astype(np.float32) for a in (x, kernel, g)), "highest")
    assert_equal(run(x, kernel, g, "default"), jax.tree.map(lambda a: a.astype(dtype), plain))


@pytest.mark.kernels
def test_tf32_matches_multiply_add():
    _assert_tensor_cores_match_multiply_add("float32", (1, 12, 11, 20), 44)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensor_cores_match_multiply_add_on_a_card(dtype):
    _assert_tensor_cores_match_multiply_add(dtype, (3, 70, 61, 136), 200)


@pytest.mark.kernels
def test_an_edit_of_a_photograph_updates_three_layers():
    photo = skimage.data.astronaut()[None, 64:192:2, 160:288:2].astype(np.float32) / 255
    edited = photo.copy()
    edited[:, 20:26, 30:38] = (1, 0, 0)
    strides = (1, 2, 1)
    kernels, biases = noise((3, 3, 3, 8), (3, 3, 8, 16), (5, 5, 16, 4)), noise(8, 16, 4)

    @jax.jit
    def recompute(x):
        outputs = []
        for kernel, bias, stride in zip(kernels, biases, strides, strict=True):
            outputs.append(dense(x, kernel, (stride, stride)) + bias[None, None, None])
            x = jax.nn.relu(outputs[-1])
        return outputs

    @functools.partial(jax.jit, donate_argnums=2)
    def update(x, mask, cached):
        outputs = []
        for kernel, bias, stride, base in zip(kernels, biases, strides, cached, strict=True):
            mask = jaxops.mask_propagate(mask, kernel.shape[:2], stride, "SAME")
            outputs.append(same(x, kernel, mask, stride, bias=bias, base=base))
            x = jax.nn.relu(outputs[-1])
        return outputs, mask

    updated, last_mask = update(edited, (edited != photo).any(-1), recompute(photo))
    assert_close(updated, recompute(edited))
    assert 0 < np.asarray(last_mask).mean() < 0.1
    assert not np.allclose(updated[-1], recompute(photo)[-1], atol=0.1)


def test_the_example_in_the_docs():
    failed, attempted = doctest.testfile("../../docs/mask_conv.md")
    assert attempted and not failed
