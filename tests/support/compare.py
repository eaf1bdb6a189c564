"""Runs one case on the kernels and on the reference."""

import functools
import hashlib
import os
import pickle
from pathlib import Path

import jax
import numpy as np

from tests.cases.record import normal, special
from tests.support.checks import assert_close, rounding_error


def evaluate(case, implementation, arrays, tangents, cotangent):
    """The results; and given a cotangent, vjp's first result, the gradients and the tangent."""
    values = case(*arrays, implementation=implementation)
    if cotangent is None:
        return values, None, None
    function, primals = case.as_function(arrays, implementation)
    y, pullback = jax.vjp(function, *primals)
    return values, y, (pullback(cotangent), jax.jvp(function, primals, tangents)[1])


def reference_of(case):
    """`evaluate` for the reference, always on the CPU: on a GPU, XLA's division is not exact.

    The processes of one test run share the results, so each back end costs only its own kernels.
    """
    jitted = jax.jit(functools.partial(evaluate, case, "reference"))

    def compute(*arguments):
        with jax.default_device(jax.devices("cpu")[0]):
            return jax.device_get(jitted(*arguments))

    def reference(*arguments):
        if not (folder := os.environ.get("JAXOPS_TEST_RESULTS")):
            return compute(*arguments)
        key = hashlib.sha256(repr(case).encode())
        for array in jax.tree.leaves(arguments):
            key.update(np.asarray(array).tobytes())
        path = Path(folder, key.hexdigest())
        if not path.exists():
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(pickle.dumps(compute(*arguments)))
            partial.replace(path)
        return pickle.loads(path.read_bytes())

    return reference


def assert_agrees(case, actual, expected, scales=None):
    """Compares two results of `evaluate`. `scales` has the `scale` of each array in them."""
    leaves = jax.tree.leaves_with_path(expected)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for i, ((path, e), a) in enumerate(zip(leaves, jax.tree.leaves(actual), strict=True)):
        part = "result" if path[0].idx < 2 else ("gradient", "tangent")[path[1].idx]
        limits = {"scale": scales[i]} if scales else {}
        if part == "result":
            limits |= {"tolerance": 0} if case.exact else {"levels": case.levels}
        elif part == "tangent" and (terms := len(case.differentiated)) > 1:  # each is rounded
            limits["tolerance"] = rounding_error(e.dtype) * (terms if scales else 1)
        try:
            assert_close(a, e, **limits)
        except AssertionError as error:
            error.add_note(f"in the {part} of {case}")
            raise


def assert_matches_reference(case, implementation="native", compiler_options=None):
    """Compares values, and where the case has them, gradients and tangents too."""
    rng = case.rng()
    arrays = case.arrays(rng)
    finite = all(i.values is not special for i in case.inputs.values())

    def like(array):
        return (normal if finite else special)(rng, array.shape, array.dtype).astype(array.dtype)

    with case.x64():
        result = jax.tree.leaves(jax.eval_shape(case, *arrays))[0]
        tangents = [like(arrays[position]) for position in case.differentiated]
        differentiable = tangents and jax.dtypes.issubdtype(result.dtype, np.floating)
        cotangent = like(result) if differentiable else None
        function = functools.partial(evaluate, case, implementation)
        actual = jax.jit(function, compiler_options=compiler_options)(arrays, tangents, cotangent)
        assert_agrees(case, actual, reference_of(case)(arrays, tangents, cotangent))


@functools.partial(jax.jit, static_argnums=(0, 1))
def with_gradients(case, implementation, *arrays):
    """The results, and the gradients of half the first one's sum of squares, if there are any."""
    values = case(*arrays, implementation=implementation)
    if not case.differentiated:
        return values, ()
    function, primals = case.as_function(arrays, implementation)
    y, pullback = jax.vjp(function, *primals)
    return values, pullback(y)
