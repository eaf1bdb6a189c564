"""`python -m jaxops`."""

import runpy

import jax
import pytest

import jaxops


def exit_status():
    with pytest.raises(SystemExit) as stop:
        runpy.run_module("jaxops", run_name="__main__")
    return stop.value.code


def test_names_the_back_end_and_the_speed_up(capsys):
    assert exit_status() == 0
    printed = capsys.readouterr().out
    assert f"Back end: {jaxops.backends.MODULES['cpu'].__name__}" in printed
    assert printed.count(" matches the reference") == 3
    assert "accelerated gradient matches stock JAX's" in printed
    assert "Speed-up: " in printed


def test_a_wrong_accelerated_gradient_fails(monkeypatch, capsys):
    def faulty(f):
        return lambda *arguments: jax.tree.map(lambda g: 1.001 * g, f(*arguments))

    monkeypatch.setattr(jaxops, "accelerate", faulty)
    assert exit_status() == 1
    assert "accelerated gradient DOES NOT MATCH" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "mismatches"),
    [
        pytest.param(lambda y: y + 0.01, 3, id="value"),
        pytest.param(lambda y: 2 * y - jax.lax.stop_gradient(y), 2, id="gradient alone"),
        pytest.param(lambda y: y.at[0, 0, 0, 0].mul(float("nan")), 3, id="NaN"),
    ],
)
def test_a_mismatch_fails(monkeypatch, capsys, fault, mismatches):
    def faulty(*arguments, implementation, correct=jaxops.max_pool):
        y = correct(*arguments, implementation=implementation)
        return y if implementation == "reference" else fault(y)

    monkeypatch.setattr(jaxops, "max_pool", faulty)
    assert exit_status() == 1
    printed = capsys.readouterr().out
    assert printed.count("DOES NOT MATCH") == mismatches
    assert "Speed-up" not in printed
