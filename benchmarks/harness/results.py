"""Measured rows, and the JSON file that collects them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

NOT_PEERS = ("jaxops", "native", "floor", "copy", "model", "plain")


@dataclass
class Row:
    name: str
    call: str
    """The shape and the options."""
    seconds: dict[str, float]
    """The median time of `"jaxops"`, of each peer and, for an operator, of the `"floor"`.

    Where the default left some of the work to XLA, `"native"` is the time on the kernels alone.
    A crop may also have `"copy"`, the time of a jitted copy of its result. A training step under
    `accelerate` has `"model"`, its time with only its model wrapped. `"plain"` is a simpler call
    of jaxops, to which the row is held.
    """
    spread: dict[str, float | None]
    costs: dict[str, dict[str, float]] = field(default_factory=dict)
    """Trace time, compile time and peak memory, for jaxops and stock JAX."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each peer that has such a call does not count."""
    traffic: int = 0
    """The bytes that an operator must move. The other rows have none."""

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.seconds if name not in NOT_PEERS]
        return min(peers, key=self.seconds.__getitem__, default=None)

    def speedup(self, other: str | None) -> float:
        """How many times faster than `other` jaxops is, or NaN if that was not measured."""
        return self.seconds.get(other or "", float("nan")) / self.seconds["jaxops"]

    @property
    def kind(self) -> str:
        """The operator, or a word such as `"step"`, `"block"` or `"eager"`."""
        return self.name.partition("/")[0]

    @property
    def case(self) -> str:
        """The name without its pass."""
        return self.name.rpartition("/")[0]

    @property
    def backward(self) -> bool:
        return self.name.endswith("f+b")


@dataclass
class Results:
    machine: dict[str, Any]
    rows: dict[str, Row] = field(default_factory=dict)
    suite: str = "main"

    @classmethod
    def load(cls, path: Path) -> "Results":
        stored = json.loads(path.read_text())
        return cls(**stored | {"rows": {row["name"]: Row(**row) for row in stored["rows"]}})

    def save(self, path: Path) -> None:
        """Replaces the file in one step, so that a run that is killed loses only its last row."""
        rows = ",\n".join(json.dumps(asdict(row)) for row in self.rows.values())
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".tmp")
        origin = f'"suite": "{self.suite}", "machine": {json.dumps(self.machine)}'
        draft.write_text(f'{{{origin},\n"rows": [\n{rows}\n]}}\n')
        draft.replace(path)

    @property
    def on_gpu(self) -> bool:
        return self.machine["kernels"].endswith("cuda")
