"""The benchmarks of mask_conv against density, and with no mask. No time is asserted."""

import pytest

from benchmarks.__main__ import parse
from benchmarks.harness import record, report
from benchmarks.harness.results import Results
from benchmarks.suites import density, layers


def test_a_sweep_becomes_a_table_and_a_chart(tmp_path, monkeypatch, capsys):
    layer = density.layer_of((1, 4, 32, 32))
    for name in ("CPU_LAYERS", "GPU_LAYERS"):
        monkeypatch.setattr(density, name, [layer])
    output, chart = tmp_path / "results.json", tmp_path / "chart.png"
    options = parse(["density", "fwd", "--budget", "0.1", "--output", str(output), "--resume"])
    assert record.main(options) == 0
    results = Results.load(output)
    timed = {"jaxops", "jax", "torch", "plain"}
    assert all(set(row.seconds) == timed for row in results.rows.values())
    # The image has four patches, so the curve holds the densities that those can make.
    assert list(report.curves(results)[layer.label]["clustered", "fwd"]) == [0.25, 0.5, 1]

    assert record.main(options) == 0
    assert Results.load(output) == results

    capsys.readouterr()
    report.main(parse(["report", str(output), "--chart", str(chart)]))
    header, _, line = capsys.readouterr().out.splitlines()
    assert line.startswith(f"| {layer.label} | forward |") and line.count("|") == header.count("|")
    assert chart.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_layer_agrees_with_pytorch(transposed, backward):
    layer = layers.Layer("small", (2, 8, 8, 4), 6, 4, 2, groups=2, transposed=transposed)
    assert set(layers.prepare(layer, backward).contenders) == {"jaxops", "torch"}
