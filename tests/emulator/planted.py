"""python -m tests.emulator.planted FAULT...: runs planted.cu with each fault, and reports on it."""

import sys

import jax
import numpy as np

from tests import emulator

FAULTS = [
    "none",
    "overrun",
    "shared-overrun",
    "misaligned",
    "no-barrier",
    "no-wait",
    "unwritten",
    "too-big",
    "host-read",
]

if __name__ == "__main__":
    emulator.install()
    from jaxops import backends

    x = np.arange(256, dtype=np.float32).reshape(64, 4)
    call = jax.ffi.ffi_call("jaxops_planted", jax.ShapeDtypeStruct((64,), np.float32))
    for fault in sys.argv[1:]:
        try:
            y = np.asarray(call(x, fault=FAULTS.index(fault), version=backends.VERSION))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            print(f"{fault}: {error}", flush=True)
        else:
            np.testing.assert_array_equal(y, x.sum(1)[np.maximum(np.arange(64) - 1, 0)])
            print(f"{fault}: passed", flush=True)
