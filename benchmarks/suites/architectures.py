"""Seven well-known networks, written once for any library's layers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax

from benchmarks.peers.layers import JaxLayers, Layers

LEARNING_RATE = 0.1
_CLASSES = 1000

Network = Callable[[Layers, Any], Any]
Model = Callable[[list[Any], Any], Any]
"""A function of the weights and the input."""


def _normed(net: Layers, x: Any, features: int, window: int, stride: int = 1, **more: Any) -> Any:
    return net.batch_norm(net.conv(x, features, window, stride, **more))


def _resnet(net: Layers, x: Any, depths: tuple[int, ...], bottleneck: bool) -> Any:
    x = net.max_pool(net.relu(_normed(net, x, 64, 7, 2)), 3, 2)
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for stride in [1 + (stage > 0)] + [1] * (depth - 1):
            y = net.relu(_normed(net, x, width, 1)) if bottleneck else x
            y = net.relu(_normed(net, y, width, 3, stride))
            y = _normed(net, y, 4 * width, 1) if bottleneck else _normed(net, y, width, 3)
            same = x.shape == y.shape
            x = net.relu(y + (x if same else _normed(net, x, net.channels(y), 1, stride)))
    return net.dense(net.mean(x), _CLASSES)


def resnet18(net: Layers, x: Any) -> Any:
    return _resnet(net, x, (2, 2, 2, 2), bottleneck=False)


def resnet50(net: Layers, x: Any) -> Any:
    return _resnet(net, x, (3, 4, 6, 3), bottleneck=True)


def mobilenet_v2(net: Layers, x: Any) -> Any:
    x = net.relu6(_normed(net, x, 32, 3, 2))
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for features, depth, first_stride in stages:
        for stride in [first_stride] + [1] * (depth - 1):
            y = x if features == 16 else net.relu6(_normed(net, x, 6 * net.channels(x), 1))
            y = net.relu6(_normed(net, y, net.channels(y), 3, stride, groups=net.channels(y)))
            y = _normed(net, y, features, 1)
            x = x + y if x.shape == y.shape else y
    return net.dense(net.mean(net.relu6(_normed(net, x, 1280, 1))), _CLASSES)


def convnext_t(net: Layers, x: Any) -> Any:
    x = net.layer_norm(net.conv(x, 96, 4, 4, bias=True))
    for features, depth in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if features != net.channels(x):
            x = net.conv(net.layer_norm(x), features, 2, 2, bias=True)
        for _ in range(depth):
            y = net.layer_norm(net.conv(x, features, 7, groups=features, bias=True))
            x = x + net.scale(net.dense(net.gelu(net.dense(y, 4 * features)), features))
    return net.dense(net.layer_norm(net.mean(x)), _CLASSES)


def _unet(net: Layers, x: Any, widths: tuple[int, ...]) -> Any:
    def double(x: Any, features: int) -> Any:
        return net.relu(_normed(net, net.relu(_normed(net, x, features, 3)), features, 3))

    skips = []
    for features in widths[:-1]:
        skips.append(double(x, features))
        x = net.max_pool(skips[-1], 2, 2)
    x = double(x, widths[-1])
    for skip in reversed(skips):
        features = net.channels(skip)
        x = double(net.join(skip, net.conv_transpose(x, features, 2, 2, 0)), features)
    return net.conv(x, 4, 1, bias=True)


def unet(net: Layers, x: Any) -> Any:
    return _unet(net, x, (32, 64, 128, 256))


def unet_3d(net: Layers, x: Any) -> Any:
    return _unet(net, x, (16, 32, 64))


def dcgan(net: Layers, x: Any) -> Any:
    """The generator of 64x64 images."""
    x = net.conv_transpose(x, 512, 4, 1, 0)
    for features in (256, 128, 64, 3):
        x = net.conv_transpose(net.relu(net.batch_norm(x)), features, 4, 2, 1)
    return net.tanh(x)


class Architecture(NamedTuple):
    network: Network
    shape: tuple[int, ...]
    """Of its input on a CPU, with channels last."""


ARCHITECTURES = [
    Architecture(resnet18, (8, 224, 224, 3)),
    Architecture(resnet50, (4, 224, 224, 3)),
    Architecture(mobilenet_v2, (8, 224, 224, 3)),
    Architecture(convnext_t, (4, 224, 224, 3)),
    Architecture(unet, (4, 128, 128, 3)),
    Architecture(unet_3d, (2, 32, 32, 32, 1)),
    Architecture(dcgan, (16, 1, 1, 100)),
]


def in_stock_jax(network: Network, training: bool, x: Any) -> tuple[Model, list[Any], Any]:
    """The model, its weights, and the shape of its result."""

    def model(weights: list[Any], x: Any) -> Any:
        return network(JaxLayers(weights, training), x)

    weights: list[Any] = []
    return model, weights, jax.eval_shape(partial(model, weights), x)


def step(model: Model) -> Callable[..., list[Any]]:
    """One step of gradient descent on a squared error."""

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        return ((model(weights, x) - target) ** 2).mean()

    def descend(weights: list[Any], x: Any, target: Any) -> list[Any]:
        gradients = jax.grad(loss)(weights, x, target)
        return [w - LEARNING_RATE * g for w, g in zip(weights, gradients, strict=True)]

    return descend
