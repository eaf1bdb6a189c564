"""Decides whether the driver can load the CUDA module on every visible GPU.

CUDA versions are 1000 * major + 10 * minor, and compute capabilities are 10 * major + minor.
"""

from types import ModuleType
from typing import NamedTuple


class _Architecture(NamedTuple):
    """An entry of CMake's CUDA_ARCHITECTURES, such as "80", "90a-real" or "100f-virtual"."""

    capability: int
    suffix: str
    has_machine_code: bool
    has_ptx: bool

    def machine_code_runs_on(self, device: int) -> bool:
        return self.has_machine_code and self._covers(device, across_major_versions=False)

    def ptx_compiles_for(self, device: int) -> bool:
        return self.has_ptx and self._covers(device, across_major_versions=not self.suffix)

    def _covers(self, device: int, *, across_major_versions: bool) -> bool:
        if self.suffix == "a":  # specific to one compute capability
            return device == self.capability
        same_major_version = device // 10 == self.capability // 10
        return device >= self.capability and (across_major_versions or same_major_version)


def _parse_architecture(entry: str) -> _Architecture:
    name, _, kind = entry.partition("-")
    digits = name.rstrip("af")
    return _Architecture(int(digits), name[len(digits) :], kind != "virtual", kind != "real")


def _format_version(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def get_incompatibility(module: ModuleType) -> str | None:
    """Returns why `module` cannot run here, with the remedy, or None if it can.

    A machine with no driver or no GPU is compatible, because it may compile for another machine.
    """
    driver, toolkit = module.get_driver_version(), module.get_toolkit_version()
    versions = (
        f"jaxops was built with CUDA {_format_version(toolkit)}, but the NVIDIA driver supports "
        f"only CUDA {_format_version(driver)}"
    )
    if 0 < driver // 1000 < toolkit // 1000:
        return (
            f"{versions}. Upgrade the driver, or install jaxops again with the nvcc of CUDA "
            f"{driver // 1000}"
        )

    entries = module.get_architectures().split(":")
    architectures = [_parse_architecture(entry) for entry in entries]
    for device in module.get_compute_capabilities():
        if any(architecture.machine_code_runs_on(device) for architecture in architectures):
            continue
        rebuild = f"install jaxops again with CMAKE_ARGS=-DJAXOPS_CUDA_ARCHITECTURES={device}"
        if not any(architecture.ptx_compiles_for(device) for architecture in architectures):
            return (
                f"jaxops was built for the CUDA architectures {', '.join(entries)}, but a GPU has "
                f"compute capability {device / 10}. Hide that GPU with CUDA_VISIBLE_DEVICES, or if "
                f"it has 7.5 or later, {rebuild}"
            )
        if driver < toolkit:  # a driver rejects the PTX of any later toolkit, even a minor version
            return (
                f"{versions}, so it cannot compile the PTX that a GPU of compute capability "
                f"{device / 10} needs. Upgrade the driver, or {rebuild}"
            )
    return None
