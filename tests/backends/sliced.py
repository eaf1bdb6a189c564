"""Programs in which XLA could hand a kernel a pointer into the middle of another buffer."""

import re

import jax
import jax.numpy as jnp
import pytest

import jaxops


def in_place(x, implementation):
    return x.at[1].set(jaxops.avg_pool(x[1], (3, 3), 1, 1, implementation=implementation))


def in_a_loop(x, implementation):
    def blur(i, x):
        return x.at[i].set(jaxops.avg_pool(x[i], (3, 3), 1, 1, implementation=implementation))

    return jax.lax.fori_loop(0, len(x), blur, x)


def from_the_second_image(x, implementation):
    return jaxops.max_pool(x[1:], 3, 2, implementation=implementation)


def with_flat_parameters(flat, implementation):
    x, kernel = flat[:4096].reshape(2, 16, 16, 8), flat[10:586].reshape(3, 3, 8, 8)
    mask = jnp.ones((14, 14), bool)
    return jaxops.mask_conv(x, kernel, mask, precision="highest", implementation=implementation)


def into_the_second_element(flat, implementation):
    x = 2 * flat[:4096].reshape(1, 16, 16, 16)
    y = jaxops.max_pool(x, 2, 2, implementation=implementation)
    return jax.lax.dynamic_update_slice(flat, y.ravel(), (1,))


each_program = pytest.mark.parametrize(
    ("program", "shape"),
    [
        (in_place, (4, 256, 256, 64)),
        (in_a_loop, (4, 64, 64, 64)),
        (from_the_second_image, (65, 35, 35, 3)),
        (with_flat_parameters, (5000,)),
        (into_the_second_element, (5000,)),
    ],
)


def assert_whole_buffers(program):
    """The program has a kernel, and no kernel is inside a fusion, where it would get a slice."""
    text = program.as_text()
    callers = re.findall(r'^(?:ENTRY )?(%\S+) .*\n(?:  .*\n)*?  .*target="jaxops_', text, re.M)
    fused = re.findall(r" fusion\(.*calls=(%[\w.-]+)", text)
    assert callers and not set(callers) & set(fused)
