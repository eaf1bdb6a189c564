"""A stand-in for the CUDA module, for tests that only lower or compile.

XLA asks only for a handler's name and traits, which are alike for all back ends.
"""

import types


def cuda_module(driver=0, toolkit=13000, devices=(), architectures="75-real:80:90-real"):
    """By default, on a machine with no driver and no GPU."""
    from jaxops import backends  # not before conftest.py has chosen JAX's settings

    cpu = backends.MODULES["cpu"]
    return types.SimpleNamespace(
        backend="cuda",
        version=cpu.version,
        handlers=cpu.handlers,
        get_driver_version=lambda: driver,
        get_toolkit_version=lambda: toolkit,
        get_compute_capabilities=lambda: list(devices),
        get_architectures=lambda: architectures,
    )
