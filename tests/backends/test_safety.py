"""Concurrent callers, and handlers that get what no operator would give them."""

import collections
import ctypes
import dataclasses
import itertools
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from jaxops import backends
from jaxops.primitive.factory import NativePrimitive
from tests.cases.pooling import maximum
from tests.cases.resize import resize
from tests.cases.threaded import THREADED
from tests.cases.typical import ENGINES
from tests.support.checks import assert_equal
from tests.support.compare import evaluate, with_gradients

MODULE = backends.MODULES["cpu"]


def test_threads_change_no_bit():
    """They outnumber XLA's pool, whose threads every call asks for, and race to compile too."""
    callers, arrays = 12, {case: case.arrays() for case in THREADED}
    start = threading.Barrier(callers)

    def call(case):
        return jax.device_get(with_gradients(case, "native", *arrays[case]))

    def caller(index):
        start.wait()
        return {case: call(case) for case in np.roll(THREADED, index // 2)}

    with ThreadPoolExecutor(callers) as pool:
        found = list(pool.map(caller, range(callers)))
    for case in THREADED:
        expected = [a.tobytes() for a in jax.tree.leaves(call(case))]
        assert all([a.tobytes() for a in jax.tree.leaves(f[case])] == expected for f in found), case


@dataclasses.dataclass(frozen=True)
class Raw:
    """A custom call. The last `tables` of its operands hold plans."""

    name: str
    operands: tuple
    results: tuple
    attributes: dict
    tables: int

    def __call__(self, **changes):
        raw = dataclasses.replace(self, **changes)
        with jax.default_device(jax.devices("cpu")[0]):
            call = jax.ffi.ffi_call(raw.name, raw.results)
            return jax.device_get(call(*raw.operands, **raw.attributes))


@pytest.fixture(scope="module")
def calls():
    """The calls that some cases and their derivatives make, by handler."""
    found, bind = collections.defaultdict(dict), NativePrimitive.__call__

    def record(primitive, *operands, implementation, **params):
        results = bind(primitive, *operands, implementation=implementation, **params)
        traced = any(isinstance(a, jax.core.Tracer) for a in (*operands, *results))
        if not (traced or primitive.expansion(1, *operands, implementation=None, **params)):
            call = primitive.call(MODULE.backend, *operands, **params)
            batch = operands[0].shape[: primitive.batch_rank(*operands, **params)]
            shapes = [jax.ShapeDtypeStruct(r.shape, r.dtype) for r in results]
            shapes += [jax.ShapeDtypeStruct((*batch, call.scratch), np.uint8)] * (call.scratch > 0)
            arrays = (*map(np.asarray, operands), *call.tables)
            attributes = {**call.attributes, "version": backends.VERSION}
            raw = Raw(primitive.name, arrays, tuple(shapes), attributes, len(call.tables))
            assert_equal(list(raw()[: len(results)]), list(results))
            found[primitive.name][repr(shapes)] = raw
        return results

    wide = [maximum((1, 9, 40, 20), 3, 1, 1), resize((1, 2, 9000), (6000,), layout="NCW")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NativePrimitive, "__call__", record)
        for case in [*ENGINES, *wide]:
            arrays = case.arrays()
            y = case(*arrays)
            with jax.disable_jit():
                evaluate(case, "native", arrays, [arrays[i] for i in case.differentiated], y)
    return {name: list(raws.values()) for name, raws in found.items()}


def replaced(items, index, item):
    return (*items[:index], item, *items[index + 1 :])


every_handler = pytest.mark.parametrize("name", [n for n in MODULE.handlers if "planted" not in n])


@every_handler
def test_buffers_that_do_not_fit_are_refused(calls, name):
    raw = calls[name][0]
    (x, *others), (y, *rest) = raw.operands, raw.results
    forged = [
        {"operands": ()},
        {"operands": (x,)},
        {"operands": (x.ravel()[0], *others)},
        {"operands": (x[1:], *others)},
        {"operands": (x.astype(np.complex64), *others)},
        {"results": (y.update(shape=()), *rest)},
        {"results": (y.update(shape=(*y.shape, 2)), *rest)},
        {"results": (y.update(dtype=np.int32), *rest)},
        {"attributes": {"version": backends.VERSION}},
        {"attributes": {**dict.fromkeys(raw.attributes, "text"), "version": backends.VERSION}},
        *({"operands": replaced(raw.operands, i, a[:0])} for i, a in enumerate(others, 1)),
    ]
    for changes in forged:
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"{name}: "):
            raw(**changes)


@every_handler
def test_a_call_from_another_version_is_refused(calls, name):
    raw = calls[name][0]
    message = r"made for version 9\.0\.0 of jaxops"
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        raw(attributes=raw.attributes | {"version": "9.0.0"})


def test_a_result_that_overlaps_its_input_is_refused():
    x = np.ones((1, 8, 8, 4), np.float32)
    crop = jax.ffi.ffi_call("jaxops_crop", jax.typeof(x), input_output_aliases={0: 0})
    attributes = {"inner_rank": 1, "transposed": 0, "mode": 0, "fill": 0}
    refused = pytest.raises(jax.errors.JaxRuntimeError, match="jaxops_crop: a buffer overlaps")
    with refused, jax.default_device(jax.devices("cpu")[0]):
        crop(x, np.int32([[1, 1]]), **attributes, version=backends.VERSION).block_until_ready()


SHIFTER = """
#include "xla/ffi/api/c_api.h"
extern "C" {
XLA_FFI_Handler* handler;
long shift;
XLA_FFI_Error* shifted(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) return handler(frame);
  void*& data = static_cast<XLA_FFI_Buffer*>(frame->args.args[0])->data;
  data = static_cast<char*>(data) + shift;
  XLA_FFI_Error* error = handler(frame);
  data = static_cast<char*>(data) - shift;
  return error;
}
}
"""


@pytest.mark.parametrize(
    ("platform", "shift"), [("cpu", 2), pytest.param("cuda", 4, marks=pytest.mark.cuda_module)]
)
def test_a_misaligned_buffer_is_refused(calls, platform, shift, tmp_path):
    """A handler in front moves a pointer. CUDA's refuses it before it would need a card."""
    path, name = tmp_path / "shifter.so", f"shifted_{platform}"
    compiler = ["g++", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir(), "-xc++", "-"]
    subprocess.run([*compiler, "-o", path], input=SHIFTER, text=True, check=True)
    shifter = ctypes.CDLL(path)
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = backends.MODULES[platform].handlers["jaxops_weighted"]
    handler = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    ctypes.c_void_p.in_dll(shifter, "handler").value = handler
    ctypes.c_long.in_dll(shifter, "shift").value = shift
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(shifter.shifted))
    with pytest.raises(jax.errors.JaxRuntimeError, match="jaxops_weighted: a buffer is misaligned"):
        calls["jaxops_weighted"][0](name=name)


def odd_values(rng, value):
    return rng.choice([0, -1, 1, value - 1, value + 1, 2 * value + 1, 2**31 - 1, -(2**31), 1000])


def forge_attributes(raw, rng):
    sizes = {k: np.size(v) for k, v in raw.attributes.items() if not isinstance(v, float | str)}
    key = rng.choice([key for key, size in sizes.items() for _ in range(size)])
    value = np.array(raw.attributes[key], np.int64)
    at = rng.integers(value.size)
    value.flat[at] = odd_values(rng, value.flat[at])
    return {"attributes": {**raw.attributes, key: value if value.ndim else int(value)}}


def forge_integers(raw, rng):
    """Changes a few numbers of a plan's table, or of winners, indices or starts."""
    positions = [i for i, a in enumerate(raw.operands) if np.issubdtype(a.dtype, np.integer)]
    if not positions:
        return {}
    position = rng.choice(positions)
    array = raw.operands[position].astype(np.int64)
    for at in rng.integers(array.size, size=rng.integers(1, 3)):
        array.flat[at] = odd_values(rng, array.flat[at])
    forged = array.astype(raw.operands[position].dtype)
    return {"operands": replaced(raw.operands, position, forged)}


def survive(raws, seed, attributes, integers):
    """Makes forged calls, which may pass where they stay in bounds. Returns how many did not."""
    rng, refusals = np.random.default_rng(seed), 0
    forgers = [forge_attributes] * attributes + [forge_integers] * integers
    for raw, forge in zip(itertools.cycle(raws), forgers, strict=False):
        try:
            raw(**forge(raw, rng))
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX varies
            assert f"{raw.name}: " in str(error)
            refusals += 1
    return refusals


@every_handler
def test_forged_plans_and_indices_never_crash(calls, name):
    before = calls[name][0]()
    assert survive(calls[name], 0, attributes=16, integers=300) > 0
    assert_equal(calls[name][0](), before)
