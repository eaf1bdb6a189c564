"""The layers of a network in eager PyTorch."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.peers.layers import Layers, margin
from benchmarks.peers.pytorch import tensor


class TorchLayers(Layers):
    """Its images are indexed `(N, C, ...)`, and stored with channels last."""

    gelu, tanh = map(staticmethod, (F.gelu, torch.tanh))

    def relu(self, x: Any) -> Any:
        return F.relu(x, inplace=True)

    def relu6(self, x: Any) -> Any:
        return F.relu6(x, inplace=True)

    def channels(self, x: Any) -> int:
        return x.shape[1]

    def conv(
        self,
        x: Any,
        features: int,
        window: int,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
    ) -> Any:
        rank = x.ndim - 2
        shape = [*[window] * rank, x.shape[1] // groups, features]
        kernel = self._kernel(shape, lambda w: self.image(np.moveaxis(w, -1, 0)))
        offset = self._each(features, 0)[0] if bias else None
        return getattr(F, f"conv{rank}d")(x, kernel, offset, stride, margin(window), 1, groups)

    def conv_transpose(self, x: Any, features: int, window: int, stride: int, crop: int) -> Any:
        rank = x.ndim - 2

        def arrange(w: np.ndarray) -> Any:
            return self.image(np.moveaxis(np.flip(w, tuple(range(rank))), -2, 0))

        kernel = self._kernel([*[window] * rank, x.shape[1], features], arrange)
        return getattr(F, f"conv_transpose{rank}d")(x, kernel, None, stride, crop)

    def max_pool(self, x: Any, window: int, stride: int) -> Any:
        return getattr(F, f"max_pool{x.ndim - 2}d")(x, window, stride, margin(window))

    def batch_norm(self, x: Any) -> Any:
        mean, variance = (None, None) if self._training else self._each(x.shape[1], 0, 1)
        return F.batch_norm(x, mean, variance, *self._each(x.shape[1], 1, 0), self._training)

    def layer_norm(self, x: Any) -> Any:
        weights = self._each(x.shape[1], 1, 0)
        return F.layer_norm(x.movedim(1, -1), [x.shape[1]], *weights).movedim(-1, 1)

    def dense(self, x: Any, features: int) -> Any:
        kernel = self._kernel([x.shape[1], features], lambda w: tensor(w.T.copy()))
        return F.linear(x.movedim(1, -1), kernel, *self._each(features, 0)).movedim(-1, 1)

    def scale(self, x: Any) -> Any:
        return (x.movedim(1, -1) * self._each(x.shape[1], 0.1)[0]).movedim(-1, 1)

    def mean(self, x: Any) -> Any:
        return x.mean(list(range(2, x.ndim)))

    def join(self, a: Any, b: Any) -> Any:
        return torch.cat([a, b], 1)

    @staticmethod
    def image(array: np.ndarray) -> Any:
        """The tensor of an array whose channels are last."""
        return tensor(array.copy()).movedim(-1, 1)

    def _each(self, length: int, *means: float) -> list[Any]:
        return self._vectors(length, *means, arrange=tensor)
