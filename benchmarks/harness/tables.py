"""Rows as text: compact for a terminal, and as Markdown for the docs."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from benchmarks.harness import targets
from benchmarks.harness.results import Results, Row

_COLUMNS = ("case", "ms", "noise", "floor", "best peer", "its ms", "vs peer", "of floor", "vs JAX",
            "misses")  # fmt: skip
_LINE = "{:<50} {:>7} {:>5} {:>7} {:<11} {:>7} {:>7} {:>8} {:>7}  {}"
HEADER = _LINE.format(*_COLUMNS)


def _number(value: float, unit: str = "") -> str:
    if math.isnan(value):
        return "-"
    return (f"{value:.0f}" if value >= 100 else f"{value:.3g}") + unit


def _milliseconds(row: Row, name: str | None) -> str:
    return _number(row.seconds.get(name or "", math.nan) * 1e3)


def _cells(row: Row, on_gpu: bool) -> list[str]:
    compared = ("jaxops", "floor", row.best_peer)
    return [
        row.name,
        _milliseconds(row, "jaxops"),
        f"{max(row.spread.get(name or '') or 0 for name in compared):.0%}",
        _milliseconds(row, "floor"),
        row.best_peer or "-",
        _milliseconds(row, row.best_peer),
        _number(row.speedup(row.best_peer), "x"),
        _number(1 / row.speedup("floor"), "x"),
        _number(row.speedup("jax"), "x"),
        ", ".join(targets.misses(row, on_gpu)),
    ]


def line(row: Row, on_gpu: bool = False, verbose: bool = False) -> str:
    *cells, missed = _cells(row, on_gpu)
    lines = [_LINE.format(*cells, missed and f"MISS {missed}").rstrip()]
    if row.kind in targets.MODEL_KINDS:
        sizes = (f"{name} {_number(c['memory'] / 1e6)} MB" for name, c in row.costs.items())
        lines.append("    peak memory: " + ", ".join(sizes))
    if verbose:
        times = (f"{name} {_number(seconds * 1e3)}" for name, seconds in row.seconds.items())
        lines += [f"    {row.call}", "    " + ", ".join(times)]
        lines += [f"    left out {name}: {why}" for name, why in row.left_out.items()]
    return "\n".join(lines)


def _totals(rows: Sequence[Row], results: Results) -> list[list[str]]:
    return [
        [total.title, _number(total.value), f"{total.target:g}", "" if total.met else "MISS"]
        for total in targets.totals(results.suite, rows, results.on_gpu)
    ]


def summary(rows: Sequence[Row], results: Results) -> str:
    """The totals of `rows`, which are some of `results`."""
    missed = sum(bool(targets.misses(row, results.on_gpu)) for row in rows)
    lines = ["{}: {} (target {}) {}".format(*cells).rstrip() for cells in _totals(rows, results)]
    return "\n".join([*lines, f"{missed} of {len(rows)} rows miss a target"])


def table(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *body))


def _costs(label: str, rows: Sequence[Row]) -> list[str]:
    return [label] + [
        _number(median(row.costs[name][cost] for row in rows) * scale)
        for cost, scale in (("trace", 1e3), ("compile", 1e3), ("memory", 1e-6))
        for name in ("jaxops", "jax")
    ]


def markdown(results: Results) -> str:
    """The totals, every row, and the costs of compiling, as three tables."""
    rows = list(results.rows.values())
    groups: dict[str, list[Row]] = {}
    for row in (row for row in rows if "jax" in row.costs):
        label = f"`{row.name}`" if row.kind in targets.MODEL_KINDS else f"`{row.kind}`, median"
        groups.setdefault(label, []).append(row)
    cells = [[f"`{row.name}`", *_cells(row, results.on_gpu)[1:]] for row in rows]
    columns: tuple[str, ...] = _COLUMNS
    if results.suite == "regions":
        columns += ("JAX ms", "copy ms")
        for row, line in zip(rows, cells, strict=True):
            line += [_milliseconds(row, "jax"), _milliseconds(row, "copy")]
    if any("plain" in row.seconds for row in rows):
        columns += ("of plain",)
        for row, line in zip(rows, cells, strict=True):
            line.append(_number(1 / row.speedup("plain"), "x"))
    sections = {
        "Totals": (("Measure", "Result", "Target", ""), _totals(rows, results)),
        "Every row": (columns, cells),
        "Tracing, compiling and memory": (
            ("", "trace ms", "stock", "compile ms", "stock", "peak MB", "stock"),
            [_costs(label, group) for label, group in groups.items()],
        ),
    }
    origin = ", ".join(f"{key}: {value}" for key, value in results.machine.items())
    parts = [f"## {title}\n\n{table(*both)}" for title, both in sections.items() if both[1]]
    return "\n\n".join([f"# The {results.suite} suite", origin, *parts])
