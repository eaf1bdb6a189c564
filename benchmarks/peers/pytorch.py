"""PyTorch, eager and under `torch.compile`. Channels-last data is in its `channels_last` format."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness.case import Case
from benchmarks.harness.machine import TORCH_DEVICE
from benchmarks.peers import Contender

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def prepare(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> Contender | None:
    function = operator(case)
    return function and contender(case, function, arrays, cotangent)


def prepare_compiled(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> Contender | None:
    function = operator(case)
    # Cases share their code objects, and Dynamo stops compiling one after a few variants.
    torch.compiler.reset()
    return function and contender(case, torch.compile(function, dynamic=False), arrays, cotangent)


def contender(
    case: Case, function: Callable[..., Any], arrays: Sequence[np.ndarray], cotangent: Any
) -> Contender:
    """Wraps a function of tensors that are indexed `(N, C, ...)`."""
    channel = -case.rank - 1

    def image(array: np.ndarray) -> Tensor:
        return tensor(array).movedim(-1, channel) if case.channels_last else tensor(array)

    tensors = [image(arrays[0]), *map(tensor, arrays[1:])]
    if case.op == "max_unpool":
        tensors[1] = image(arrays[1]).long()
    if case.op == "mask_conv" and case.channels_last:
        tensors[1] = tensors[1].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)

    def to_numpy(results: Any) -> list[np.ndarray]:
        results = [results] if isinstance(results, Tensor) else list(results)
        if case.channels_last:
            results = [result.movedim(channel, -1) for result in results]
            if case.op == "mask_conv" and cotangent is not None:
                results[-1] = results[-1].movedim(0, -1)
        return [(r.float() if r.is_floating_point() else r).numpy(force=True) for r in results]

    def in_layout(y: Tensor) -> Tensor:
        """Copies only a result that PyTorch returns in another layout than it was given."""
        if not case.channels_last:
            return y.contiguous()
        if y.ndim == case.rank + 2 and y.stride(1) == 1:
            return y
        return y.movedim(channel, -1).contiguous().movedim(-1, channel)

    def forward(*tensors: Tensor) -> Any:
        y = function(*tensors)
        return in_layout(y) if isinstance(y, Tensor) else y

    def both(dy: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        y = forward(*tensors)
        dx, *others = torch.autograd.grad(y, tensors[: case.differentiated], dy)
        return y, in_layout(dx), *others

    if cotangent is None:
        return Contender(forward, tuple(tensors), to_numpy)
    for primal in tensors[: case.differentiated]:
        primal.requires_grad_()
    return Contender(both, (image(cotangent), *tensors), to_numpy)


def tensor(array: np.ndarray) -> Tensor:
    if array.dtype.name == "bfloat16":
        return tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array).to(TORCH_DEVICE)


def operator(case: Case) -> Callable[..., Any] | None:
    """The call of `torch.nn.functional`, through float32 where PyTorch has no integer kernel."""
    function = _functional(case)
    if function is None or "float" in case.dtype or _takes_integers(case):
        return function
    if case.op == "resize" and case.convention == "jax":
        return lambda x: function(x.float())
    limits = torch.iinfo(getattr(torch, case.dtype))
    return lambda x: function(x.float()).round_().clamp_(limits.min, limits.max).to(x.dtype)


def _takes_integers(case: Case) -> bool:
    if case.op == "resize":
        filtered = case.rank == 2 and case.method != "area" and case.convention != "jax"
        native = case.method == "nearest" or (filtered and TORCH_DEVICE == "cpu")
        return native and case.dtype == "uint8"
    # The channels-last maximum keeps its indices in the data's width, and refuses to overflow.
    pools = case.op in ("max_pool", "mask_propagate") and not case.channels_last
    return case.op == "roi_copy" or (pools and case.rank > 1 and TORCH_DEVICE == "cpu")


def _functional(case: Case) -> Callable[..., Any] | None:
    options = case.options

    def call(name: str, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        function = getattr(F, f"{name}{case.rank}d")
        return lambda *tensors: function(*tensors, *arguments, **keywords)

    match case.op:
        case "max_pool":
            return call(case.op, *case.sliding, return_indices=options.get("return_indices", False))
        case "mask_propagate":
            pool = call("max_pool", *case.sliding)
            return lambda mask: pool((mask != 0).to(mask.dtype))
        case "avg_pool":
            counted = options.get("count_include_pad", True)
            return call(case.op, *case.sliding[:3], count_include_pad=counted)
        case "adaptive_avg_pool" | "adaptive_max_pool":
            return call(case.op, options["output_size"])
        case "max_unpool":
            size = options["output_size"]
            return call(case.op, size[0] // case.spatial[0], output_size=size)
        case "mask_conv":
            conv = call("conv", None, *case.sliding[1:], options.get("groups", 1))
            return lambda x, kernel, mask=None: conv(x, kernel)
        case "resize":
            return _interpolate(case)
    return None


def _interpolate(case: Case) -> Callable[..., Any] | None:
    mode = {
        "nearest": "nearest-exact" if case.convention in ("jax", "pillow") else "nearest",
        "linear": _LINEAR[case.rank],
        "cubic": "bicubic",
        "area": "area",
        "lanczos3": "lanczos" if TORCH_DEVICE == "cpu" else None,
    }.get(case.method)
    # Only the antialiased path has the cubic and the Lanczos filter of JAX and Pillow.
    antialias = case.antialias or (
        case.method in ("cubic", "lanczos3") and case.convention in ("jax", "pillow")
    )
    if mode is None or (case.rank != 2 and (antialias or mode == "bicubic")):
        return None
    resize = functools.partial(
        F.interpolate,
        size=case.options["size"],
        mode=mode,
        antialias=antialias,
        align_corners=case.options.get("align_corners"),
    )
    if antialias and TORCH_DEVICE == "cpu" and case.dtype.endswith("float16"):
        return lambda x: resize(x.float()).to(x.dtype)
    return resize
