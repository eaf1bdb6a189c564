"""Prints a file of results as Markdown, and draws its chart."""

import sys
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from benchmarks.harness import tables, targets
from benchmarks.harness.results import Results
from benchmarks.suites.density import DENSITIES, MASKS, PASSES

Curves = dict[str, dict[tuple[str, str], dict[float, float]]]
"""The density suite's speed-up by layer, then by kind of mask and pass, then by density."""


def main(options: Namespace) -> None:
    results = Results.load(options.results)
    if options.chart and results.suite == "extremes":
        sys.exit("the suite 'extremes' has no chart")
    by_density = results.suite == "density"
    print((tabulate_curves if by_density else tables.markdown)(results))
    if options.chart:
        (draw_curves if by_density else draw_rows)(results, options.chart)


def draw_rows(results: Results, path: Path) -> None:
    """One line for each case, with the forward pass on the left and both passes on the right."""
    rows = [row for row in results.rows.values() if row.traffic and row.best_peer]
    cases = list(dict.fromkeys(row.case for row in rows))
    figure = Figure((11, 1.5 + 0.17 * len(cases)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, backward in zip(panels, (False, True), strict=True):
        shown = [row for row in rows if row.backward == backward]
        stock = [(row.speedup("jax"), cases.index(row.case)) for row in shown]
        panel.plot(
            [x for x, _ in stock],
            [y for _, y in stock],
            "|",
            color="0.2",
            label="against stock JAX",
        )
        for missed, colour, label in (
            (False, "tab:blue", "against the fastest peer"),
            (True, "tab:orange", "the same, and misses its target"),
        ):
            group = [row for row in shown if bool(targets.misses(row, results.on_gpu)) == missed]
            lengths = [row.speedup(row.best_peer) - 1 for row in group]
            panel.barh(
                [cases.index(row.case) for row in group], lengths, 0.7, 1, color=colour, label=label
            )
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", xlabel="speed-up of jaxops", ylim=(len(cases), -1), axisbelow=True)
        panel.set_title("Forward and backward" if backward else "Forward")
        panel.xaxis.set(major_formatter="{x:g}x", minor_formatter=NullFormatter())
        panel.grid(axis="x", which="both", color="0.9")
    panels[0].set_yticks(range(len(cases)), cases, fontsize=8)
    figure.suptitle(results.machine["device"])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


def curves(results: Results) -> Curves:
    found: Curves = defaultdict(lambda: defaultdict(dict))
    for row in results.rows.values():
        layer, mask, density, passes = row.name.split("/")
        found[layer][mask, passes][float(density)] = row.speedup(row.best_peer)
    return found


def tabulate_curves(results: Results) -> str:
    """The speed-ups with random masks."""
    lines = [
        [layer, words, *(f"{s:.3g}x" for s in speedups.values())]
        for layer, found in curves(results).items()
        for passes, words in PASSES.items()
        if (speedups := found.get(("random", passes)))
    ]
    return tables.table(["Layer", "Pass", *(f"{d:.0%}" for d in DENSITIES)], lines)


def draw_curves(results: Results, path: Path) -> None:
    layers, device = curves(results), results.machine["device"]
    figure = Figure((11, 7), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    speedups = [s for found in layers.values() for c in found.values() for s in c.values()]
    bottom = min(*speedups, 0.5) / 1.3
    for panel, (layer, found) in zip(panels, layers.items(), strict=False):
        for (mask, passes), curve in found.items():
            panel.plot(
                *zip(*curve.items(), strict=True),
                "o-" if passes == "fwd" else ".--",
                color=f"C{MASKS.index(mask)}",
                label=f"{mask} mask, {PASSES[passes]}",
            )
        panel.axhspan(bottom, 1, color="0.88", label="dense wins")
        panel.set(xscale="log", yscale="log", ylim=(bottom, 1.3 * max(speedups)))
        panel.set_title(layer, fontsize=10)
        panel.set_xticks(DENSITIES)
        panel.xaxis.set(major_formatter=PercentFormatter(1, 0), minor_formatter=NullFormatter())
        panel.set_yticks([y for y in (0.2, 0.5, 1, 2, 5, 10, 20) if bottom < y < max(speedups)])
        panel.yaxis.set(major_formatter="{x:g}x", minor_formatter=NullFormatter())
        panel.grid(color="0.8", linewidth=0.5)
    figure.suptitle(f"3x3 mask_conv against the fastest dense convolution, on {device}")
    figure.supylabel("speed-up", fontsize=10)
    for panel in panels[3:]:
        panel.set_xlabel("active pixels")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)
