"""Photographs through a resize and a pretrained ResNet-18, against PyTorch and Pillow."""

import jax
import numpy as np
import pytest
import skimage.data
import torch

from examples.resnet18 import load_weights, normalise, preprocess, resnet18
from examples.resnet18_torch import torch_logits
from tests.support.recipes import as_users_have_it, centre_crop_in_pillow, recipes_of

pytestmark = pytest.mark.download

CATS = range(281, 286)  # ImageNet's tabby to Egyptian cat


@pytest.fixture(scope="module")
def photograph():
    return skimage.data.chelsea()[None]


@pytest.fixture(scope="module")
def expected(photograph):
    """PyTorch's logits, and the gradient of the largest, in float64."""
    weights = {name: torch.tensor(np.asarray(a, np.float64)) for name, a in load_weights().items()}
    pixels = torch.tensor(photograph, dtype=torch.float64, requires_grad=True)
    logits = torch_logits(weights, pixels)
    logits.max().backward()
    return logits.detach().numpy(), pixels.grad.numpy()


def top_logit(pixels, weights):
    with jax.default_matmul_precision("highest"):
        logits = resnet18(weights, preprocess(pixels))
    return logits.max(), logits


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def test_the_bytes_of_a_cat_give_torchs_logits(photograph, expected):
    _, logits = jax.jit(top_logit)(photograph, load_weights())
    assert int(logits.argmax()) in CATS
    assert relative_error(logits, expected[0]) < 1e-5


# In float32 a few of the million ReLUs and maxima fall on the other side of their kink, and each
# moves the gradient by far more than a rounding. In float64 none does.
@pytest.mark.parametrize(
    ("dtype", "logit_error", "gradient_error"), [("float32", 1e-5, 1e-2), ("float64", 1e-12, 1e-12)]
)
def test_logits_and_gradient_match_torch(photograph, expected, dtype, logit_error, gradient_error):
    weights = {name: np.asarray(a, dtype) for name, a in load_weights().items()}
    with jax.enable_x64(dtype == "float64"):
        differentiated = jax.jit(jax.grad(top_logit, has_aux=True))
        gradient, logits = differentiated(photograph.astype(dtype), weights)
    assert relative_error(logits, expected[0]) < logit_error
    assert relative_error(gradient, expected[1]) < gradient_error


@as_users_have_it()
def test_photos_of_mixed_sizes_on_one_canvas_give_pillows_logits():
    names = ("chelsea", "astronaut", "coffee")
    photos = [getattr(skimage.data, name)() for name in names]
    photos.append(photos[0][:, 100:333])
    recipes, weights = recipes_of("pipelines.md"), load_weights()
    model = jax.jit(lambda weights, x: resnet18(weights, normalise(x.astype(np.float32))))
    logits = model(weights, recipes.centre_crop(*recipes.on_canvas(photos)))
    expected = np.concatenate([model(weights, centre_crop_in_pillow(p)[None]) for p in photos])
    assert int(logits[0].argmax()) in CATS
    assert relative_error(logits, expected) < 1e-5
