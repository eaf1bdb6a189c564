"""The libraries that jaxops is measured against.

Each module has `prepare(case, arrays, cotangent)`, which returns a `Contender`, or None where the
library has no such call. A cotangent asks for the backward pass too.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_PREPARE = {
    "jax": ("stock_jax", "prepare"),
    "torch": ("pytorch", "prepare"),
    "compile": ("pytorch", "prepare_compiled"),
    "onnxruntime": ("onnx_runtime", "prepare"),
    "opencv": ("opencv", "prepare"),
    "pillow": ("pillow", "prepare"),
    "cykooz": ("cykooz", "prepare"),
    "torchvision": ("torch_vision", "prepare"),
}
NAMES = tuple(_PREPARE)
CPU_PEERS = tuple(name for name in NAMES if name != "torchvision")
GPU_PEERS = ("jax", "torch", "compile", "torchvision")


@dataclass(frozen=True)
class Contender:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    """The data, already in the library's own containers."""
    to_numpy: Callable[[Any], list[np.ndarray]]
    """Gives the results and then the gradients that `function` returned, in the case's layout."""

    def results(self) -> list[np.ndarray]:
        return self.to_numpy(self.function(*self.arguments))


def named(text: str, on_gpu: bool) -> tuple[str, ...]:
    """The peers in a list of names and groups, with commas between them."""
    usual = GPU_PEERS if on_gpu else CPU_PEERS
    groups = {"all": usual, "none": (), "quick": tuple(n for n in usual if n != "compile")}
    names = tuple(n for word in text.lower().split(",") for n in groups.get(word, (word,)))
    if unknown := set(names) - set(NAMES):
        raise SystemExit(f"{sorted(unknown)} not among {(*groups, *NAMES)}")
    return names


def load(name: str) -> Callable[..., Contender | None]:
    """Imports only the library that is asked for, as no machine need have them all."""
    module, function = _PREPARE[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)
