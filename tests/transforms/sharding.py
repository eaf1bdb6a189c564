"""Every operator on four devices. `test_devices.py` runs this file, in a process that has them."""

import functools
import math

import jax
import numpy as np
import pytest
from jax import export
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxops
from tests.cases import convolution
from tests.cases.typical import CASES, ENGINES
from tests.support.checks import assert_close
from tests.support.compare import with_gradients
from tests.transforms.meshes import BOTH, Wrapped, check, constrained, mesh, run, specs_of

# The position of the starts, the boxes, the mask or the grid.
GUIDES = {"roi_copy": 1, "resized_crop": 1, "roi_align": 1, "mask_conv": 2, "grid_sample": 1}

every_path = pytest.mark.parametrize(
    ("case", "implementation"),
    [(case, None) for case in CASES] + [(case, "reference") for case in ENGINES],
    ids=repr,
)
every_engine = pytest.mark.parametrize("case", ENGINES, ids=repr)
both_implementations = pytest.mark.parametrize("implementation", [None, "reference"])


@every_path
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_sharded_batch_stays_where_it_is(case, implementation, kind):
    check(case, implementation, kind, specs_of(case, BOTH))


@every_path
def test_shard_map(case, implementation):
    specs = specs_of(case, BOTH)
    check(case, implementation, "Explicit", specs, jax.shard_map(in_specs=specs, out_specs=P(BOTH)))


@every_engine
def test_shard_map_lowers_for_a_platform_with_no_kernels(case):
    specs = specs_of(case, BOTH)
    manual = Wrapped(case, jax.shard_map(in_specs=specs, out_specs=P(BOTH)))
    with jax.set_mesh(mesh("Explicit")):
        traced = with_gradients.trace(manual, None, *jax.device_put(tuple(case.arrays()), specs))
        assert "@jaxops_" not in traced.lower(lowering_platforms=("tpu",)).as_text()


@every_engine
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_partly_manual_mesh(case, kind):
    manual = jax.shard_map(in_specs=specs_of(case, "a"), out_specs=P("a"), axis_names={"a"})
    # Under Explicit, shard_map itself gathers over the axes that its specs leave out.
    check(case, None, kind, specs_of(case, BOTH), manual, local=kind == "Auto")


@every_engine
def test_an_uneven_batch(case):
    arrays = [a[:3] if i.batched else a for a, i in zip(case.arrays(), case.inputs.values())]  # noqa: B905
    split = constrained(specs_of(case, BOTH))
    check(case, None, "Auto", specs_of(case), split, local=False, arrays=arrays)


@pytest.mark.parametrize("case", [case for case in ENGINES if len(case.inputs) > 1], ids=repr)
@both_implementations
@pytest.mark.parametrize("position", [0, -1])
def test_one_array_is_sharded_and_the_others_are_not(case, implementation, position):
    specs = list(specs_of(case))
    specs[position] = P(BOTH)
    check(case, implementation, "Explicit", tuple(specs), local=False)


@pytest.mark.parametrize(
    ("case", "implementation", "position"),
    [(case, None, i) for case in ENGINES for i in range(min(3, len(case.inputs)))]
    + [(case, "reference", len(case.inputs) - 1) for case in ENGINES],
    ids=repr,
)
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_vmap_over_a_sharded_axis_of_one_array(case, implementation, position, kind):
    arrays, rng = case.arrays(), case.rng()
    arrays[position] = np.stack([case.arrays(rng)[position] for _ in range(2)])
    axes = [0 if i == position else None for i in range(len(arrays))]
    specs = tuple(P() if axis is None else P("a") for axis in axes)
    expected = jax.jit(jax.vmap(functools.partial(with_gradients, case, None), axes))(*arrays)
    function = functools.partial(with_gradients, case, implementation)
    mapped = jax.vmap(function, axes, spmd_axis_name="a" if kind == "Auto" else None)
    with jax.set_mesh(mesh(kind)):
        local = list(case.inputs)[position] != "kernel"
        assert_close(run(mapped, arrays, specs, local), expected)


@every_engine
@both_implementations
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_sharded_channels_and_spatial_axes(case, implementation, kind):
    _, *others = specs_of(case)
    check(case, implementation, kind, (P(None, "a", None, "b"), *others), local=False)


@every_engine
def test_explicit_types_need_no_mesh_context(case):
    x, *others = case.arrays()
    sharded = jax.device_put(x, NamedSharding(mesh("Explicit"), P(BOTH)))
    assert jax.typeof(case(sharded, *others)).sharding.spec[0] == BOTH
    assert_close(
        with_gradients(case, None, sharded, *others), with_gradients(case, None, x, *others)
    )


@every_engine
def test_export_takes_a_symbolic_sharded_batch(case):
    (quarter,) = export.symbolic_shape("q")
    arrays, specs = case.arrays(), specs_of(case, BOTH)
    expected = with_gradients(case, None, *arrays)
    shardings = tuple(NamedSharding(mesh("Auto"), spec) for spec in specs)
    shapes = [
        jax.ShapeDtypeStruct((4 * quarter, *i.shape[1:]) if i.batched else i.shape, i.dtype)
        for i in case.inputs.values()
    ]
    f = jax.jit(functools.partial(with_gradients, case, None), in_shardings=shardings)
    found = export.export(f, disabled_checks=jaxops.export_checks())(*shapes)
    assert_close(found.call(*jax.device_put(tuple(arrays), shardings)), expected)


@pytest.mark.parametrize("case", [case for case in ENGINES if case.op in GUIDES], ids=repr)
@both_implementations
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_the_gradient_of_a_sharded_map_over_one_image(case, implementation, kind):
    arrays, rng, position = case.arrays(), case.rng(), GUIDES[case.op]
    guides = np.stack([case.arrays(rng)[position] for _ in range(8)])

    def both_passes(x, guides):
        def call(x, guide):
            others = (*arrays[1:position], guide, *arrays[position + 1 :])
            return case(x, *others, implementation=implementation)

        y, pullback = jax.vjp(lambda x: jax.vmap(call, (None, 0))(x, guides), x)
        return y, pullback(y)

    expected = jax.jit(both_passes)(arrays[0], guides)
    with jax.set_mesh(mesh(kind)):
        assert_close(run(both_passes, (arrays[0], guides), (P(), P(BOTH))), expected)


def layer(batch, shared=False):
    """A mask_conv, whose kernel's gradient is a sum over all the devices."""
    return convolution.conv((*batch, 5, 6, 3), 7, shared=shared, extras=convolution.BOTH)


@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["Auto", "Explicit", "manual"])
@pytest.mark.parametrize(
    ("batch", "spec", "shared", "implementation"),
    [
        ((8,), P(BOTH), False, "native"),
        ((6,), P("b"), True, "native"),
        ((2, 2), P("a", "b"), False, "native"),
        ((8,), P(BOTH), False, "reference"),
    ],
    ids=repr,
)
def test_a_convolution_sums_over_devices(batch, spec, shared, implementation, kind):
    case = layer(batch, shared)
    specs = specs_of(case, *spec)
    if kind == "manual":
        manual = jax.shard_map(in_specs=specs, out_specs=spec)
        y, _ = check(case, implementation, "Auto", specs, manual)
    else:
        y, _ = check(case, implementation, kind, specs)
    assert math.prod(y.addressable_data(0).shape[:-3]) < math.prod(batch)


@pytest.mark.kernels
def test_a_convolution_sums_over_a_sharded_second_batch_axis():
    case = layer((3, 4))
    check(case, "native", "Explicit", specs_of(case, None, "a"), local=False)


@pytest.mark.kernels
@pytest.mark.parametrize(("images", "axes"), [(6, BOTH), (3, "a")], ids=repr)
def test_a_convolution_sums_over_an_uneven_batch(images, axes):
    case = layer((images,))
    check(case, "native", "Auto", specs_of(case), constrained(specs_of(case, axes)), local=False)
