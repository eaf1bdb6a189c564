"""Each result of a convolution depends only on its own products, under every strategy.

A layer is compiled once, and each property then draws seeded values for it.
"""

import dataclasses
import functools
import math
import os
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from tests.support.checks import assert_equal
from tests.support.processes import run


@dataclasses.dataclass(frozen=True)
class Layer:
    """`shape` has channels last. `density` is the mask's, or None for no mask."""

    shape: tuple[int, ...]
    features: int
    window: int = 3
    stride: int = 1
    padding: int = 1
    dilation: int = 1
    groups: int = 1
    density: float | None = None
    channels_first: bool = False
    dtype: str = "float32"
    implementation: str = "native"

    @property
    def rank(self):
        return len(self.shape) - 2

    @property
    def kernel_shape(self):
        return (*[self.window] * self.rank, self.shape[-1] // self.groups, self.features)

    @functools.cached_property
    def sources(self):
        """The flat input pixel under each output and tap, or -1 for padding."""
        pixels = np.arange(math.prod(self.shape[1:-1])).reshape(self.shape[1:-1])
        padded = np.pad(pixels, self.padding, constant_values=-1)
        extent = [(self.window - 1) * self.dilation + 1] * self.rank
        steps = [self.stride] * self.rank + [self.dilation] * self.rank
        windows = np.lib.stride_tricks.sliding_window_view(padded, extent)
        return windows[tuple(slice(None, None, step) for step in steps)]

    @property
    def output_shape(self):
        return (self.shape[0], *self.sources.shape[: self.rank], self.features)

    @functools.cached_property
    def mask(self):
        return np.random.default_rng(0).random(self.output_shape[:-1]) < (self.density or 1)

    def compute_exactly(self, x, kernel, g):
        """The result and the gradients for `x` and `kernel`, in NumPy's float64."""
        batch, taps = self.shape[0], self.window**self.rank
        sources, fan_in = self.sources.reshape(-1, taps), self.kernel_shape[-2]
        x = np.float64(x).reshape(batch, -1, self.groups, fan_in)
        x = np.concatenate([x, np.zeros_like(x[:, :1])], 1)
        kernel = np.float64(kernel).reshape(taps, fan_in, self.groups, -1)
        g = (np.float64(g) * self.mask[..., None]).reshape(batch, len(sources), self.groups, -1)
        contract = functools.partial(np.einsum, optimize=True)
        y = contract("nptgi,tigo->npgo", x[:, sources], kernel).reshape(self.output_shape)
        dx = np.zeros_like(x)
        np.add.at(dx, (slice(None), sources), contract("npgo,tigo->nptgi", g, kernel))
        dkernel = contract("nptgi,npgo->tigo", x[:, sources], g).reshape(self.kernel_shape)
        return y * self.mask[..., None], dx[:, :-1].reshape(self.shape), dkernel

    def convolve(self, x, kernel, base=None):
        options = {"dilation": self.dilation, "groups": self.groups}
        if self.channels_first:
            x, base = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 1), (x, base))
            kernel = jnp.moveaxis(kernel, (-1, -2), (0, 1))
            options["layout"] = f"NC{'DHW'[-self.rank :]}"
        options |= {"base": base, "implementation": self.implementation}
        mask = None if self.density is None else self.mask
        y = jaxops.mask_conv(x, kernel, mask, self.stride, self.padding, **options)
        return jnp.moveaxis(y, 1, -1) if self.channels_first else y

    @functools.cached_property
    def compiled_passes(self):
        def run_passes(x, kernel, g):
            y, pullback = jax.vjp(self.convolve, x, kernel)
            return y, *pullback(g)

        return jax.jit(run_passes)

    def compute(self, *operands):
        results = self.compiled_passes(*(a.astype(jnp.dtype(self.dtype)) for a in operands))
        return [np.float32(result) for result in results]

    def draw_operands(self, rng):
        """`x`, the kernel and the cotangent."""
        return [rng.standard_normal(s) for s in (self.shape, self.kernel_shape, self.output_shape)]


# Each is named for the strategy that it reaches.
CPU_LAYERS = {
    "winograd": Layer((1, 13, 14, 32), 32),
    "winograd, 5x5 at a stride of 2": Layer((1, 22, 24, 32), 32, 5, 2, 0),
    "winograd, dilated NCHW": Layer(
        (1, 14, 15, 32), 32, padding=2, dilation=2, channels_first=True
    ),
    "winograd, 3-D bfloat16": Layer((1, 2, 8, 10, 32), 32, dtype="bfloat16"),
    "winograd, dense mask": Layer((1, 14, 13, 32), 32, density=0.9),
    "planar": Layer((1, 12, 20, 4), 4, groups=4, density=0.7, channels_first=True),
    "sliding": Layer((2, 10, 12, 12), 12, 3, 2, 0, groups=12),
    "sliding, dense mask": Layer((2, 9, 11, 10), 10, 5, padding=2, groups=5, density=0.8),
    "sliding, NCHW mask": Layer((2, 12, 7, 9), 9, groups=9, density=0.8, channels_first=True),
    "depthwise": Layer((2, 20, 21, 12), 12, groups=12, density=0.03),
    "flipped gradient": Layer((1, 12, 13, 3), 8, density=0.95),
    "flipped result": Layer((1, 40, 64), 1, 7, padding=3, density=0.95),
    "padded": Layer((4, 9, 9, 3), 8, 5, 2, 2),
    "direct": Layer((2, 12, 14, 16), 20, 3, 2, 0, density=0.3),
    "direct, tap by tap": Layer((3, 4, 5, 64), 8, density=0.4),
    "reference": Layer((1, 12, 14, 8), 8, 3, 2, 0, density=0.6, implementation="reference"),
}
CUDA_LAYERS = {
    "TF32 product": Layer((1, 8, 10, 8), 8, 3, 2, 0),
    "bfloat16 product": Layer((1, 7, 8, 8), 8, density=0.6, dtype="bfloat16"),
    "unaligned product": Layer((1, 6, 9, 3), 7, density=0.6, channels_first=True),
    "narrow groups": Layer((1, 8, 10, 4), 8, 3, 2, 0, groups=2, density=0.7),
    "one channel to a group": Layer((1, 8, 9, 8), 8, groups=8),
}
if os.environ.get("JAXOPS_EMULATOR") == "cuda":  # which would take minutes for the larger layers
    LAYERS = CUDA_LAYERS
else:
    LAYERS = CPU_LAYERS | (CUDA_LAYERS if jax.default_backend() == "gpu" else {})
X, KERNEL, COTANGENT = range(3)
# For each operand, the results that it is a factor of, as indices into what `compute` returns.
RESULTS_OF = {X: (0, 2), KERNEL: (0, 1), COTANGENT: (1, 2)}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def draw_box(rng, shape):
    """True in every channel of about half of each spatial axis."""
    box = np.zeros(shape, bool)
    starts = [rng.integers(n // 2 + 1) for n in shape[1:-1]]
    box[:, *(slice(s, s + n // 2 + 1) for s, n in zip(starts, shape[1:-1], strict=True))] = True
    return box


def draw_elements(rng, shape):
    chosen = np.zeros(shape, bool)
    chosen.flat[[0, -1, *rng.integers(chosen.size, size=2)]] = True
    return chosen


def replace(operands, position, value):
    return [value if i == position else operand for i, operand in enumerate(operands)]


def assert_isolated(layer, operands, position, chosen, values=(1e20,)):
    """Setting the `chosen` elements changes no bit of a result with no nonzero product of them."""
    before = layer.compute(*operands)
    products = layer.compute_exactly(*replace([a != 0 for a in operands], position, chosen))
    assert any((products[i] == 0).any() for i in RESULTS_OF[position])
    for value in values:
        changed = np.where(chosen, value, operands[position])
        after = layer.compute(*replace(operands, position, changed))
        for i in RESULTS_OF[position]:
            isolated = products[i] == 0
            if not np.isfinite(value):
                assert not np.isfinite(after[i][~isolated]).any()
                if (position, i) == (COTANGENT, 2):  # its product with the padding is NaN too
                    active = chosen & layer.mask[..., None]
                    isolated &= ~active.reshape(-1, layer.features).any(0)
            assert_equal(after[i][isolated], before[i][isolated])


@pytest.mark.kernels
def test_small_integers_give_exact_results(layer, rng):
    operands = [np.sign(a) * rng.integers(1, 4, a.shape) for a in layer.draw_operands(rng)]
    expected = [
        np.float32(a.astype(jnp.dtype(layer.dtype))) for a in layer.compute_exactly(*operands)
    ]
    assert_equal(layer.compute(*operands), expected)
    if layer.density is not None:
        x, kernel, base = map(np.float32, operands)
        base[~layer.mask, 0] = np.nan
        y = jax.jit(layer.convolve, donate_argnums=2)(x, kernel, jnp.array(base))
        assert_equal(y, np.where(layer.mask[..., None], expected[0], base))


@pytest.mark.kernels
def test_a_window_of_zeros_gives_zero(layer, rng):
    for position in (X, COTANGENT):
        operands = layer.draw_operands(rng)
        box, corner = draw_box(rng, operands[position].shape), np.zeros_like(operands[position])
        corner.flat[0] = 1
        zero_count = 0
        for support in (~box, corner):
            sparse = replace(operands, position, operands[position] * support)
            products = layer.compute_exactly(*(a != 0 for a in sparse))
            for result, count in zip(layer.compute(*sparse), products, strict=True):
                assert not result[count == 0].any()
                zero_count += np.count_nonzero(count == 0)
        assert zero_count


@pytest.mark.kernels
def test_an_outlier_changes_only_its_own_products(layer, rng):
    for position in (X, COTANGENT):
        operands = layer.draw_operands(rng)
        chosen = draw_elements(rng, operands[position].shape)
        assert_isolated(layer, operands, position, chosen, (1e20, np.inf, np.nan))


@pytest.mark.kernels
@pytest.mark.parametrize("name", [k for k, v in LAYERS.items() if v.density or not v.padding])
def test_what_no_active_window_reads_changes_nothing(name, rng):
    layer = LAYERS[name]
    x, kernel, g = layer.draw_operands(rng)
    unread = layer.compute_exactly(x, np.ones_like(kernel), np.ones_like(g))[1] == 0
    assert unread.any() or not layer.mask.all()
    expected = layer.compute(x, kernel, g)
    for value in (1e20, np.nan):
        changed = np.where(unread, value, x), kernel, np.where(layer.mask[..., None], g, value)
        assert_equal(layer.compute(*changed), expected)


@pytest.mark.kernels
def test_a_finite_element_under_zero_weights_changes_nothing(layer, rng):
    x, kernel, g = layer.draw_operands(rng)
    causal, pruned = kernel.copy(), kernel.copy()
    causal.reshape(-1, *kernel.shape[-2:])[layer.window**layer.rank // 2 :] = 0
    pruned.flat[-1] = 0
    for position, array in ((X, x), (COTANGENT, g)):
        chosen = np.zeros(array.shape, bool)
        chosen[:, *[slice(None, None, 4)] * layer.rank, -1] = True
        for weights in (causal, pruned):
            assert_isolated(layer, [x, weights, g], position, chosen)
    # In the kernel's gradient, each of these two weighs the other.
    x_box, g_box = draw_box(rng, x.shape), draw_box(rng, g.shape)
    assert_isolated(layer, [x, kernel, g * ~g_box], X, draw_elements(rng, x.shape))
    assert_isolated(layer, [x * ~x_box, kernel, g], COTANGENT, draw_elements(rng, g.shape))


@pytest.mark.kernels
def test_nonnegative_operands_give_nonnegative_results(layer, rng):
    """Magnitudes that differ widely make any cancellation show."""
    x, signed, g = (a * 10.0 ** rng.integers(-12, 1, a.shape) for a in layer.draw_operands(rng))
    x, g = (np.abs(a) * (rng.random(a.shape) < 2 / a[0, ..., 0].size) for a in (x, g))
    assert all((result >= 0).all() for result in layer.compute(x, np.abs(signed), g))
    # One channel of each result is nonnegative, among others that are not.
    signed[..., 0], signed[..., 0, :] = np.abs(signed[..., 0]), np.abs(signed[..., 0, :])
    y, dx, _ = layer.compute(x, signed, g)
    assert (y[..., 0] >= 0).all() and (dx[..., 0] >= 0).all()


@pytest.mark.thorough
def test_the_layers_reach_every_cpu_strategy(tmp_path):
    log, script = tmp_path / "strategies", f"from {__name__} import *\n"
    script += "for layer in LAYERS.values(): layer.compute(*layer.draw_operands(np.random))"
    run("-c", script, JAXOPS_STRATEGY_LOG=str(log), JAX_PLATFORMS="cpu")
    table = (Path(__file__).parents[2] / "cpu/conv/strategies.h").read_text()
    assert set(log.read_text().splitlines()) == set(re.findall(r'name = "(.+?)"', table))


def test_a_row_that_no_window_reads_may_hold_1e20(rng):
    x, kernel = (rng.standard_normal(s, np.float32) for s in ((1, 34, 34, 32), (5, 5, 32, 32)))
    convolve = functools.partial(jaxops.mask_conv, strides=2, implementation="native")
    expected = convolve(x, kernel)
    x = x.copy()
    x[:, 33] = 1e20
    assert_equal(convolve(x, kernel), expected)
