"""The functions that the pages define, and what they are compared with."""

import contextlib
import re
import types
from pathlib import Path

import jax
import numpy as np
from PIL import Image


def recipes_of(page):
    """Runs the page's Python blocks that define a function."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    blocks = re.findall(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    names = {}
    exec(compile("\n".join(block for block in blocks if "def " in block), page, "exec"), names)
    return types.SimpleNamespace(**names)


@contextlib.contextmanager
def as_users_have_it():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def in_pillow(photo, scaled, offset, size, fill=0):
    """Resizes a photo, and pastes it on a background that begins at `offset` in it."""
    resized = Image.fromarray(photo).resize(tuple(scaled)[::-1], Image.Resampling.BILINEAR)
    result = Image.new("RGB", size[::-1], (fill,) * 3)
    result.paste(resized, (-offset[1], -offset[0]))
    return np.asarray(result)


def centre_crop_in_pillow(photo):
    """torchvision's `Resize(256)` and `CenterCrop(224)`."""
    scaled = [int(256 * n / min(photo.shape[:2])) for n in photo.shape[:2]]
    return in_pillow(photo, scaled, [round((n - 224) / 2) for n in scaled], (224, 224))
