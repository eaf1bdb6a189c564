"""A row that is compiled and checked, and ready to be timed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from benchmarks.harness import floor
from benchmarks.harness.jitted import Jitted
from benchmarks.harness.machine import ON_GPU
from benchmarks.harness.results import Row
from benchmarks.harness.timing import BUDGET, Timing, bind, measure
from benchmarks.peers import Contender


@dataclass(frozen=True)
class Trial:
    name: str
    call: str
    contenders: Mapping[str, Contender]
    traffic: floor.Traffic = ()
    left_out: dict[str, str] = field(default_factory=dict)
    budgets: float = 1
    """How many times the usual budget it needs."""
    on_host: bool = False
    """Whether the host's time is what matters, on a GPU too."""

    def run(self, budget: float = BUDGET, queued: bool = False) -> Row:
        calls = {name: bind(c.function, c.arguments) for name, c in self.contenders.items()}
        copies = floor.copies(self.traffic) if self.traffic and not ON_GPU else {}
        timings = measure(calls | copies, budget * self.budgets, queued or self.on_host)
        if copies:
            timings["floor"] = min(map(timings.pop, copies), key=lambda timing: timing.seconds)
        elif self.traffic:
            timings["floor"] = Timing(sum(map(sum, self.traffic)) / floor.gpu_bandwidth(queued))
        return Row(
            self.name,
            self.call,
            seconds={name: timing.seconds for name, timing in timings.items()},
            spread={name: timing.spread for name, timing in timings.items()},
            costs={name: c.costs for name, c in self.contenders.items() if isinstance(c, Jitted)},
            left_out=self.left_out,
            traffic=sum(map(sum, self.traffic)),
        )

    def rows(self, budget: float, queued: bool) -> list[Row]:
        """What the harness records. A suite that needs another kind of row overrides this."""
        return [self.run(budget, queued)]


Job = Callable[[], Trial]
"""Compiles and checks a trial. It is pickled, to run in another process."""
