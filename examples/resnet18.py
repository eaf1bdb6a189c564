"""A pretrained ResNet-18 in plain JAX, with jaxops for its resize and its pooling.

The weights are `timm/resnet18.a1_in1k` (Ross Wightman, Apache-2.0), from the Hugging Face Hub.
"""

import jax
import jax.numpy as jnp
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import jaxops

Weights = dict[str, jax.Array]

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_weights() -> Weights:
    """Downloads 47 MB the first time. The names and the `OIHW` kernels are PyTorch's."""
    arrays = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    return {name: jnp.asarray(a) for name, a in arrays.items() if "num_batches" not in name}


def preprocess(images: jax.Array) -> jax.Array:
    """Turns `(N, H, W, 3)` images with values in 0..255 into the model's `(N, 224, 224, 3)`."""
    x = jaxops.resize(images, (224, 224), "cubic", convention="torch", antialias=True, dtype=float)
    return normalise(x)


def normalise(x: jax.Array) -> jax.Array:
    """Takes floats in 0..255 to the model's range."""
    return (x / 255 - jnp.array([[[MEAN]]])) / jnp.array([[[STD]]])


def resnet18(weights: Weights, x: jax.Array) -> jax.Array:
    """The `(N, 1000)` ImageNet logits of preprocessed images."""

    def conv_norm(x: jax.Array, conv: str, norm: str, stride: int) -> jax.Array:
        kernel = weights[f"{conv}.weight"]
        padding = [(kernel.shape[-1] // 2,) * 2] * 2
        x = jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "OIHW", "NHWC")
        )
        mean, variance, gain, bias = (
            weights[f"{norm}.{part}"].reshape(1, 1, 1, -1)
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        return (x - mean) * (gain * jax.lax.rsqrt(variance + 1e-5)) + bias

    x = jax.nn.relu(conv_norm(x, "conv1", "bn1", 2))
    x = jaxops.max_pool(x, 3, 2, 1)
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = jax.nn.relu(conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = jax.nn.relu(x + y)
    features = jaxops.adaptive_avg_pool(x, 1)[:, 0, 0]
    return features @ weights["fc.weight"].T + weights["fc.bias"][None]
