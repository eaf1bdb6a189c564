"""The processor or card that the benchmarks run on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import jax
import torch

ON_GPU = jax.default_backend() == "gpu"
TORCH_DEVICE = "cuda" if ON_GPU else "cpu"
CORES = len(os.sched_getaffinity(0))

# XLA uses every core that the process may run on, and so does each peer.
torch.set_num_threads(CORES)
torch.backends.cudnn.benchmark = True


def describe() -> dict[str, str]:
    """What a reader needs to know about where a measurement came from."""
    from jaxops.backends import MODULES

    cpu = dict(re.findall(r"(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    cores = f"{CORES} cores of {cpu.get('model name', platform.machine())}"
    # Virtual machines give several generations one name. The last two numbers are an Arm's.
    numbers = ("cpu family", "model", "CPU implementer", "CPU part")
    generation = " ".join(f"{key} {cpu[key]}" for key in numbers if key in cpu)
    return {
        "device": jax.devices()[0].device_kind if ON_GPU else cores,
        "processor": f"{generation} with {torch.backends.cpu.get_cpu_capability()}",
        "kernels": MODULES[TORCH_DEVICE].__name__,
        "python": platform.python_version(),
        "jax": version("jax"),
        "torch": version("torch"),
    }
