"""A pytest plugin that runs the CPU kernels in an emulated process, and all else in this one.

Tracing and compiling are some twenty times slower under qemu, and are most of a test. The folder
$JAXOPS_RELAY holds the emulated `python`, the `jaxops` built for it, and relay.cc compiled for each
process, as `host.so` and `guest.so`. `.ci/arm-build` makes it.
"""

import ctypes
import importlib.util
import os
import pickle
import subprocess
import sys
import types
from pathlib import Path

FOLDER = Path(os.environ["JAXOPS_RELAY"])
NAME = "jaxops._cpu_baseline"


def connect(side, *descriptors):
    library = ctypes.CDLL(FOLDER / f"{side}.so")
    library.connect_arena.restype, library.sender.restype = ctypes.c_bool, ctypes.c_void_p
    assert library.connect_arena(*descriptors), "the arena's address is taken"
    return library


def serve(arena):
    """Describes the module, and then runs its handlers. It imports no JAX."""
    (path,) = FOLDER.glob("jaxops/_cpu_baseline.*.so")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(NAME, path))
    library = connect("guest", arena, 0, 1)
    facts = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    os.write(1, pickle.dumps(facts | {"handlers": list(module.handlers)}))
    unwrap = ctypes.pythonapi.PyCapsule_GetPointer
    unwrap.restype = ctypes.c_void_p
    handlers = [unwrap(ctypes.py_object(capsule), None) for capsule in module.handlers.values()]
    library.serve((ctypes.c_void_p * len(handlers))(*handlers))


def install():
    """Puts a module of senders in place of the CPU kernels, before jaxops is imported."""
    assert "jaxops" not in sys.modules
    arena = ctypes.CDLL(None).memfd_create(b"arena", 0)  # portable builds of Python omit it from os
    command = [FOLDER / "python", "-P", __file__, str(arena)]
    guest = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[arena]
    )
    module = sys.modules[NAME] = types.ModuleType(NAME)
    vars(module).update(pickle.load(guest.stdout), guest=guest)
    module.__spec__ = importlib.util.spec_from_loader(NAME, None)
    library = connect("host", arena, guest.stdout.fileno(), guest.stdin.fileno())
    wrap = ctypes.pythonapi.PyCapsule_New
    wrap.restype = ctypes.py_object
    module.handlers = {
        name: wrap(ctypes.c_void_p(library.sender(i)), None, None)
        for i, name in enumerate(module.handlers)
    }


if __name__ == "__main__":
    serve(int(sys.argv[1]))
else:
    install()
