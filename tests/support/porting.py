"""The rows of docs/porting.md, and the recorder of the libraries that the tests do not install.

`python -m tests.support.porting SECTION...` records those sections. It needs only NumPy and their
library.
"""

import importlib
import re
import sys
from pathlib import Path

import numpy as np

PAGE = (Path(__file__).parents[2] / "docs" / "porting.md").read_text()
ROWS = [
    (section.partition("\n")[0], *row)
    for section in PAGE.split("\n## ")[1:]
    for row in re.findall(r"^\| `(.+)` \| `(.+)` \|$", section, re.MULTILINE)
]

N, C, H, W = 2, 3, 37, 45
SIZES = {"N": N, "C": C, "H": H, "W": W}
_rng = np.random.RandomState(0)  # NumPy never changes this generator's numbers
ARRAYS = {
    "x": _rng.randn(N, H, W, C).astype(np.float32),
    "nchw": _rng.randn(N, C, H, W).astype(np.float32),
    "ncw": _rng.randn(N, C, W).astype(np.float32),
    "ncdhw": _rng.randn(N, C, 6, 7, 8).astype(np.float32),
    "image": _rng.randint(0, 256, (H, W, 3), np.uint8),
    "labels": _rng.randint(0, 1000, (N, H, W), np.int32),
    "grid": _rng.uniform(-1.2, 1.2, (N, 24, 32, 2)).astype(np.float32),
    "pixels": _rng.uniform(-5, 50, (N, 24, 32, 2)).astype(np.float32),
}
for _name, _spread in (
    ("matrix", np.outer([1, 1, 0.02], [0.2, 0.2, 3])),
    ("theta", [[0.2], [0.2], [0]]),
):
    ARRAYS[_name] = np.float32(np.eye(3) + _rng.uniform(-1, 1, (N, 3, 3)) * _spread)
    ARRAYS[_name][:, 2, 2] = 1

# The package, the function that makes its tensors, and the modules under the page's names.
RECORDED = {
    "torchvision": (
        "torchvision",
        "torch.tensor",
        {"T": "torchvision.transforms", "Image": "PIL.Image"},
    ),
    "timm": ("timm", "torch.tensor", {"timm": "timm", "Image": "PIL.Image"}),
    "Hugging Face": ("transformers", "numpy.asarray", {"hf": "transformers"}),
    "kornia": ("kornia", "torch.tensor", {"K": "kornia.geometry.transform"}),
    "TensorFlow": ("tensorflow", "numpy.asarray", {"tf": "tensorflow"}),
    "Keras": ("keras", "numpy.asarray", {"keras": "keras"}),
    "MegEngine": ("megengine", "megengine.tensor", {"F": "megengine.functional"}),
    "Paddle": ("paddle", "paddle.to_tensor", {"F": "paddle.nn.functional"}),
}

# Recorded in float64 and rounded once. In float32, kornia's normalization and inversion of a matrix
# err by 6e-6 of the largest pixel, which is most of the comparison's tolerance of 1e-5.
RECORDED_IN_FLOAT64 = {"kornia"}


def cast_floats(arrays, dtype):
    return {key: a.astype(dtype) if a.dtype.kind == "f" else a for key, a in arrays.items()}


def recording(section):
    """The file that holds the library's `version`, and a result under the text of each call."""
    return Path(__file__).parents[1] / "golden" / "porting" / f"{RECORDED[section][0]}.npz"


def record(section):
    package, maker, modules = RECORDED[section]
    module, function = maker.split(".")
    tensor = getattr(importlib.import_module(module), function)
    arrays = cast_floats(ARRAYS, np.float64) if section in RECORDED_IN_FLOAT64 else ARRAYS
    names = {**SIZES, **{k: a if k == "image" else tensor(a) for k, a in arrays.items()}}
    names.update({name: importlib.import_module(path) for name, path in modules.items()}, np=np)
    results = {call: np.asarray(eval(call, names)) for s, call, _ in ROWS if s == section}
    if section in RECORDED_IN_FLOAT64:
        results = cast_floats(results, np.float32)
    version = importlib.import_module(package).__version__
    np.savez_compressed(recording(section), version=str(version), **results)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        record(name)
