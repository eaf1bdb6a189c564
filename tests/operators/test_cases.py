"""The table of cases, on the back end in use."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from tests.cases import CASES, REFUSALS, typical
from tests.support.compare import assert_matches_reference

SMOOTH = [case for case in CASES if case.smooth]


@pytest.mark.kernels
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_matches_reference(case):
    assert_matches_reference(case)


# XLA's defaults, which `conftest.py` turns off for the other tests.
OPTIMISED = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}


@pytest.mark.parametrize("implementation", [None, "reference"])
@pytest.mark.parametrize("case", typical.CASES, ids=repr)
def test_xlas_optimisations_change_nothing(case, implementation):
    assert_matches_reference(case, implementation, OPTIMISED)


@pytest.mark.kernels
@pytest.mark.parametrize("case", SMOOTH, ids=repr)
def test_derivatives_match_finite_differences(case):
    with case.x64():
        function, primals = case.as_function(case.arrays())
        check_grads(function, primals, order=2, eps=1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("case", SMOOTH, ids=repr)
def test_backward_is_the_adjoint_of_forward(case):
    rng = case.rng()
    with case.x64():
        function, primals = case.as_function(case.arrays())
        tangents = [rng.standard_normal(x.shape) for x in primals]
        y, dy = jax.jvp(function, primals, tangents)
        cotangent = rng.standard_normal(y.shape)
        gradients = jax.vjp(function, *primals)[1](cotangent)
        backward = sum(map(np.vdot, gradients, tangents))
        assert np.vdot(dy, cotangent) == pytest.approx(backward, rel=1e-11)
        assert backward != 0


@pytest.mark.parametrize("implementation", [None, "reference"])
@pytest.mark.parametrize("refusal", REFUSALS, ids=repr)
def test_bad_arguments_are_refused_at_trace_time(refusal, implementation):
    case = refusal.case
    arrays = [jax.ShapeDtypeStruct(i.shape, i.dtype) for i in case.inputs.values()]
    with pytest.raises((TypeError, ValueError), match=f"^{case.op}: .*{refusal.pattern}"):
        jax.eval_shape(lambda *arrays: case(*arrays, implementation=implementation), *arrays)
