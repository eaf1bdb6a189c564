"""What the compiler made of the CUDA kernels. It needs no GPU, only cuobjdump and nvdisasm.

Prints the registers, local memory and widest global accesses of each kernel that matches a pattern.
`--loops` adds its loops, with the instructions of each that are not in a loop inside it.
"""

import argparse
import collections
import dataclasses
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(@\S+ )?\s*(\S+)([^;]*);", re.MULTILINE)
_NOTED = ("LDG", "STG", "LDS", "STS", "FFMA", "FMNMX", "FSETP", "HMMA", "BAR", "MUFU", "CALL")


@dataclasses.dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    operands: str

    @property
    def bytes(self) -> int:
        """The width of a memory access."""
        bits = re.search(r"\.[US]?(8|16|64|128)\b", self.opcode)
        return int(bits[1]) // 8 if bits else 4


def cuobjdump(*arguments: str | Path) -> str:
    """Its output, with short names. The tools may come from NVIDIA's wheels."""
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")
    path = os.pathsep.join([os.environ["PATH"], *map(str, wheels)])
    text = subprocess.check_output(["cuobjdump", *arguments], env=os.environ | {"PATH": path})
    names = subprocess.check_output(["c++filt", "--no-params"], input=text).decode()
    return re.sub(r"jaxops::|cuda::|\(anonymous namespace\)::|(?<=>) (?=>)", "", names)


def kernels(file: Path, arch: str) -> Iterator[tuple[str, list[Instruction]]]:
    for listing in cuobjdump("-sass", "-arch", arch, file).split("Function : ")[1:]:
        found = _INSTRUCTION.findall(listing)
        code = [Instruction(int(at, 16), op, rest) for at, on, op, rest in found if on != "@!PT "]
        yield listing.partition("\n")[0], code


def loops(code: Sequence[Instruction]) -> Iterator[tuple[int, list[Instruction]]]:
    """The depth and the own instructions of each loop, after those of the kernel itself."""
    spans = {0: code[-1].address}
    for i in code:
        if i.opcode.startswith("BRA") and (to := int(i.operands.split("0x")[-1], 16)) < i.address:
            spans[to] = i.address
    owned = collections.defaultdict(list)
    for i in code:
        owned[max(start for start, end in spans.items() if start <= i.address <= end)].append(i)
    for start in sorted(owned):
        yield sum(first < start <= last for first, last in spans.items()), owned[start]


def widest(code: Sequence[Instruction], prefix: str) -> int:
    return max((i.bytes for i in code if i.opcode.startswith(prefix)), default=0)


def main(options: argparse.Namespace) -> None:
    file = options.file or next(ROOT.glob("jaxops/_cuda.*.so"), None)
    if file is None:
        sys.exit("there is no CUDA module here; run `python build.py` with nvcc on the PATH")

    usage = cuobjdump("-res-usage", "-arch", options.arch, file)
    found = re.findall(r"Function (.*):\n\s*REG:(\d+) STACK:(\d+)", usage)
    resources = {name: (registers, local) for name, registers, local in found}
    print(f"{'kernel':64} registers  local  load  store")
    for name, code in kernels(file, options.arch):
        if not options.pattern.search(name):
            continue
        registers, local = resources[name]
        print(
            f"{name:64} {registers:>9} {local:>6} {widest(code, 'LDG'):5} {widest(code, 'STG'):6}"
        )
        for depth, own in loops(code) if options.loops else ():
            noted = collections.Counter(
                f"{kind}.{i.bytes}" if kind[:2] in ("LD", "ST") else kind
                for i in own
                for kind in _NOTED
                if i.opcode.startswith(kind) and i.opcode != "LDGDEPBAR"
            )
            print("  " * (depth + 1) + f"{len(own)}:", *(f"{n}x{k}" for k, n in noted.items()))
