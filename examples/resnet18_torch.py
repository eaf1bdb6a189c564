"""The PyTorch network and preprocessing of which `resnet18.py` is a port."""

import torch.nn.functional as F
from torch import Tensor

from examples.resnet18 import MEAN, STD


def torch_logits(weights: dict[str, Tensor], images: Tensor) -> Tensor:
    """The `(N, 1000)` logits of float `(N, H, W, 3)` images with values in 0..255."""

    def conv(x: Tensor, name: str, stride: int = 1) -> Tensor:
        kernel = weights[f"{name}.weight"]
        return F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)

    def norm(x: Tensor, name: str) -> Tensor:
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{name}.{part}"] for part in parts))

    x = F.interpolate(images.permute(0, 3, 1, 2), (224, 224), mode="bicubic", antialias=True)
    x = (x / 255 - x.new_tensor(MEAN)[:, None, None]) / x.new_tensor(STD)[:, None, None]
    x = F.max_pool2d(F.relu(norm(conv(x, "conv1", 2), "bn1")), 3, 2, 1)
    for stage, stride in zip((1, 2, 3, 4), (1, 2, 2, 2), strict=True):
        for name, step in ((f"layer{stage}.0", stride), (f"layer{stage}.1", 1)):
            y = F.relu(norm(conv(x, f"{name}.conv1", step), f"{name}.bn1"))
            if step > 1:
                x = norm(conv(x, f"{name}.downsample.0", step), f"{name}.downsample.1")
            x = F.relu(x + norm(conv(y, f"{name}.conv2"), f"{name}.bn2"))
    return F.linear(
        F.adaptive_avg_pool2d(x, 1).flatten(1), weights["fc.weight"], weights["fc.bias"]
    )
