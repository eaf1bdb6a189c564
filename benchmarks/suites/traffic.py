"""The bytes that pooling and resize move inside a network, compiled for an H100 with no card.

Each operator stands in a block of convolution, scale, ReLU, operator and convolution. The count is
the operands and results of every launch but the convolutions. It is not a timing.
"""

import argparse
import dataclasses
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

import jaxops
from benchmarks.harness import deviceless
from benchmarks.harness.case import Case
from benchmarks.peers import stock_jax

_SHAPE = (32, 64, 112, 112)


def _pool(op: str, window: int, stride: int) -> Case:
    options = {"window_shape": window, "strides": stride, "padding": (window - 1) // 2}
    return Case(f"{window}s{stride}", op, _SHAPE, options, dtype="bfloat16")


def _adaptive(op: str, size: int) -> Case:
    return Case(f"to{size}", op, _SHAPE, {"output_size": (size, size)}, dtype="bfloat16")


def _resize(method: str, size: int) -> Case:
    options = {"size": (size, size), "method": method}
    return Case(f"{method}-to{size}", "resize", _SHAPE, options, dtype="bfloat16")


CASES = [
    *(_pool(op, *w) for op in ("max_pool", "avg_pool") for w in ((2, 2), (3, 2), (3, 1), (5, 1))),
    *(_adaptive(op, n) for op in ("adaptive_max_pool", "adaptive_avg_pool") for n in (1, 7, 6)),
    *(_resize(method, n) for method in ("nearest", "linear") for n in (224, 56, 150)),
    _resize("cubic", 224),
    _resize("area", 56),
]

_INSTRUCTION = re.compile(r"^  (?:ROOT )?(%\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)$", re.MULTILINE)
_NO_LAUNCH = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")


def bytes_moved(program: jax.stages.Compiled) -> int:
    """The sizes of the operands and results of each launch that is not a convolution."""
    text = program.as_text() or ""
    entry = text[text.index("\nENTRY ") :]
    sizes, moved = {}, 0
    for name, shape, opcode, operands, rest in _INSTRUCTION.findall(entry):
        if opcode in ("while", "conditional", "call"):
            raise ValueError(f"cannot count the launches inside {name}")
        sizes[name] = _size(shape)
        if opcode not in _NO_LAUNCH and not re.search("__cudnn", rest):
            moved += sizes[name] + sum(sizes[x] for x in set(re.findall(r"%[\w.-]+", operands)))
    return moved


def _size(shape: str) -> int:
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", lengths)))
        for bits, lengths in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    )


def in_a_block(case: Case, operator: Callable[[Array], Array], backward: bool) -> int:
    """The bytes that the block around `operator` moves, with its gradients if `backward`."""
    channels = case.shape[1]
    numbers = (case.layout, "OHWI", case.layout)
    conv = functools.partial(
        lax.conv_general_dilated, window_strides=(1, 1), padding="SAME", dimension_numbers=numbers
    )

    def block(x: Array, first: Array, scale: Array, second: Array) -> Array:
        return conv(operator(jax.nn.relu(conv(x, first) * scale)), second)

    def both_passes(cotangent: Array, *arrays: Array) -> Any:
        y, pullback = jax.vjp(block, *arrays)
        return y, pullback(cotangent)

    kernel = (channels, 3, 3, channels)
    shapes = (case.shape_with(case.spatial), kernel, case.arrange(1, channels, 1), kernel)
    arrays = [jax.ShapeDtypeStruct(shape, case.dtype) for shape in shapes]
    if backward:
        return bytes_moved(
            deviceless.compiled(both_passes, jax.eval_shape(block, *arrays), *arrays)
        )
    return bytes_moved(deviceless.compiled(block, *arrays))


def ours(case: Case, implementation: str | None = None) -> Callable[[Array], Array]:
    options = {**case.options, "layout": case.layout, "implementation": implementation}
    return functools.partial(getattr(jaxops, case.op), **options)


def _figures(case: Case, backward: bool) -> str:
    default, native = (in_a_block(case, ours(case, i), backward) / 1e6 for i in (None, "native"))
    stock = in_a_block(case, stock_jax.operator(case), backward) / 1e6
    return f"{default:9.0f}{native:9.0f}{stock:9.0f}{default / stock:15.2f}"


def main(options: argparse.Namespace) -> None:
    print(f"Megabytes moved, with jax {jax.__version__}")
    print(f"{'':44}{'default':>9}{'native':>9}{'stock':>9}{'default/stock':>15}")
    for layout in ("NHWC", "NCHW"):
        for case in (dataclasses.replace(case, layout=layout) for case in CASES):
            for backward in (b for b in case.passes if options.pattern.search(case.name(b))):
                print(f"{case.name(backward):44}{_figures(case, backward)}", flush=True)
