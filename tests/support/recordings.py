"""Inputs and outputs recorded from MegEngine and Paddle."""

import json
from pathlib import Path

import numpy as np
import pytest

GOLDEN = Path(__file__).parents[1] / "golden"


def recordings(*ops):
    """Parametrizes a test's `params` and `arrays` over the recordings of `ops`."""
    found = [
        pytest.param(
            entry["params"],
            dict(np.load(manifest.parent / entry["file"])),
            id=f"{manifest.parent.name}/{entry['file']}",
        )
        for manifest in sorted(GOLDEN.glob("*/manifest.json"))
        for entry in json.loads(manifest.read_text())["cases"]
        if entry["op"] in ops
    ]
    assert found, f"no recordings of {ops}"
    return pytest.mark.parametrize(("params", "arrays"), found)
