"""Measures jaxops, on a GPU if JAX has one and otherwise on the CPU.

With no command it runs `main`, as in `python -m benchmarks 'max_pool/.*NHWC'`.
"""

import argparse
import importlib
import re
import sys
from pathlib import Path

from benchmarks import peers

_SUITES = {
    "main": "time the rows named operator/label/layout/dtype/pass, step/, block/ and eager/",
    "models": "time whole models under accelerate",
    "equations": "time random single equations under accelerate",
    "regions": "time more cases of roi_copy and roi_align",
    "pipelines": "time resized_crop, the modes of roi_copy, and roi_align on a pyramid",
    "sampling": "time grid_sample and warp",
    "density": "time mask_conv against the density of its mask",
    "layers": "time single convolutions with no mask against PyTorch",
    "extremes": "time long signals, odd dtypes and the reference",
}


def _add_timing_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-b", "--budget", type=float, help="milliseconds for a measurement")
    add("-o", "--output", type=Path, help="a JSON file to add each row to")
    add("--resume", action="store_true", help="skip the rows that the output already has")
    add("--limit", type=float, default=float("inf"), help="stop after about this many seconds")
    add("-j", "--processes", type=int, default=1, help="compile this many rows at once")
    add("--queued", action="store_true", help="on a GPU, time queues of calls, with no profiler")
    add("-l", "--list", action="store_true", help="name the rows and stop")
    add("-v", "--verbose", action="store_true", help="show shapes, and every peer's time")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    rows = argparse.ArgumentParser(add_help=False)
    rows.add_argument(
        "pattern", nargs="?", default="", type=re.compile, help="a regular expression for the rows"
    )

    def command(
        name: str, module: str, text: str, *parents: argparse.ArgumentParser
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, parents=parents)
        added.set_defaults(module=module)
        return added

    for name, text in _SUITES.items():
        _add_timing_options(command(name, "harness.record", text, rows))
    add = commands.choices["main"].add_argument
    choices = f"all, quick (the default: all but compile), none, or some of {','.join(peers.NAMES)}"
    add("-p", "--peers", default="quick", help=choices)
    add("--random", type=int, default=0, metavar="N", help="draw N cases in place of the suite")
    add("--seed", type=int, default=0, help="the first random case")

    add = command("report", "harness.report", "print a suite's JSON file as Markdown").add_argument
    add("results", type=Path)
    add("--chart", type=Path, help="a PNG or SVG file to draw it in")

    text = "count the bytes moved on an H100, with no card; needs JAX_PLATFORMS=cpu"
    command("traffic", "suites.traffic", text, rows)

    text = "show the registers, local memory and access widths of the CUDA kernels"
    add = command("sass", "suites.sass", text, rows).add_argument
    add("--loops", action="store_true", help="also count the instructions in each loop")
    add("--arch", default="sm_90")
    add("--file", type=Path, help="a module or a cubin, in place of the built module")

    named = arguments and arguments[0] in (*commands.choices, "-h", "--help")
    return parser.parse_args(arguments if named else ["main", *arguments])


if __name__ == "__main__":
    options = parse(sys.argv[1:])
    # Only the suites that are timed need PyTorch, so no command imports another's module.
    sys.exit(importlib.import_module(f"benchmarks.{options.module}").main(options))
