"""Every row of docs/porting.md."""

import functools
import re

import cv2
import equinox
import flax.linen
import jax
import numpy as np
import pytest
import torch
from PIL import Image

import jaxops
from tests.support.checks import assert_close
from tests.support.onnx_runtime import onnx_node
from tests.support.porting import ARRAYS, PAGE, RECORDED, ROWS, SIZES, recording

TORCH = {"F": torch.nn.functional, **{key: torch.tensor(a) for key, a in ARRAYS.items()}}
NODES = ("MaxPool", "AveragePool", "GlobalAveragePool", "Resize")
LIBRARIES = {
    "JAX": {"jax": jax, "lax": jax.lax, "np": np},
    "Flax": {"nn": flax.linen},
    "Equinox": {"eqx": equinox, "jax": jax},
    "PyTorch": TORCH,
    "When a layout is needed": TORCH,
    "OpenCV": {"cv2": cv2},
    "Pillow": {"Image": Image},
    "ONNX": {op: functools.partial(onnx_node, op) for op in NODES},
}


def ours(call):
    names = {name: getattr(jaxops, name) for name in jaxops.__all__}
    scope = SIZES | ARRAYS | names | {"jax": jax, "np": np}
    exec("".join(re.findall(r"^```python\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)), scope)
    return eval(call, scope)


@pytest.mark.parametrize(("section", "theirs", "call"), ROWS, ids=[f"{s}-{t}" for s, t, _ in ROWS])
def test_row(section, theirs, call):
    if section in RECORDED:
        with np.load(recording(section)) as results:
            expected = results[theirs]
    else:
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            result = eval(theirs, SIZES | ARRAYS | LIBRARIES[section])
        expected = jax.tree.map(lambda y: jax.numpy.asarray(np.asarray(y)), result)  # int32 indices
    exact = '"pillow"' in call or "nearest" in call or "max_" in call
    assert_close(ours(call), expected, **({"tolerance": 0} if exact else {"levels": 1}))


def test_no_row_is_missed():
    assert {section for section, *_ in ROWS} == {*RECORDED, *LIBRARIES}
    calls = re.findall(r"^\|.*[)\]]` \|$", PAGE[PAGE.index("\n## ") :], re.MULTILINE)
    assert len(calls) == len(ROWS)


@pytest.mark.parametrize("section", RECORDED)
def test_the_page_names_the_recorded_version(section):
    with np.load(recording(section)) as results:
        release = ".".join(str(results["version"]).split(".")[:2])
    assert f"{section} {release}" in " ".join(PAGE.split())
