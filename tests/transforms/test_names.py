"""Operators show under their own names in jaxprs and in profiles."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from tests.support import processes

X = np.ones((2, 8, 8, 4), np.float32)
CALLS = {
    "max_pool": lambda x: jaxops.max_pool(x, 3, 2),
    "avg_pool": lambda x: jaxops.avg_pool(x, 3, 2),
    "adaptive_max_pool": lambda x: jaxops.adaptive_max_pool(x, 3),
    "adaptive_avg_pool": lambda x: jaxops.adaptive_avg_pool(x, 3),
    "max_unpool": lambda x: jaxops.max_unpool(x, np.zeros(x.shape, np.int32), (9, 9)),
    "resize": lambda x: jaxops.resize(x, (5, 11)),
    "mask_propagate": lambda x: jaxops.mask_propagate(x, 3, layout="NHWC"),
    "mask_conv": lambda x: jaxops.mask_conv(x, np.ones((3, 3, 4, 4), x.dtype), np.eye(6)),
    "roi_copy": lambda x: jaxops.roi_copy(x, np.array([[1, 2], [3, 4]]), 5),
    "resized_crop": lambda x: jaxops.resized_crop(x, 1, (5, 6), (3, 9)),
    "grid_sample": lambda x: jaxops.grid_sample(x, np.zeros((2, 5, 2))),
    "warp": lambda x: jaxops.warp(x, np.eye(3), (5, 5), inverse=True),
    "roi_align": lambda x: jaxops.roi_align(x, np.ones((2, 1, 4)), 2, aligned=False),
}


def test_every_operator_is_listed():
    assert set(CALLS) == set(jaxops.__all__) - {"Convention", "accelerate", "export_checks"}


@pytest.mark.parametrize("name", CALLS)
def test_a_jaxpr_is_one_named_call(name):
    (equation,) = jax.make_jaxpr(CALLS[name])(X).eqns
    assert equation.params["name"] == name


def test_a_profile_has_both_passes_of_each_operator_in_its_name_scope(tmp_path):
    def loss(x):
        return sum(jnp.square(call(x)).sum() for call in CALLS.values())

    step = jax.jit(jax.value_and_grad(loss)).lower(X).compile()
    with jax.profiler.trace(tmp_path):
        jax.block_until_ready(step(X))

    (path,) = tmp_path.rglob("*.xplane.pb")
    profile = jax.profiler.ProfileData.from_file(str(path))
    events = [event for plane in profile.planes for line in plane.lines for event in line.events]
    ran = {dict(event.stats).get("hlo_op") for event in events}
    # A viewer joins an event to the metadata of its instruction, which the profile carries.
    calls = re.findall(r'%(\S+) = .* custom-call\(.*op_name="([^"]*jaxops_\w+)"', step.as_text())
    scopes = {scope for instruction, scope in calls if instruction in ran}
    assert all(scope.encode() in path.read_bytes() for scope in scopes)

    expected = {f"jvp(jit({name}))" for name in CALLS}
    expected |= {f"transpose(jvp(jit({name})))" for name in CALLS if name != "mask_propagate"}
    assert {scope.split("/")[1] for scope in scopes} == expected


def test_importing_starts_no_back_end():
    # The number of devices can be set only until then.
    program = "import jax, jaxops; jax.config.update('jax_num_cpu_devices', 3)"
    assert processes.run("-c", f"{program}; print(len(jax.devices('cpu')))") == "3\n"
