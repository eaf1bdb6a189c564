"""`accelerate(model)` accelerates a Keras model in place."""

import logging
import pickle

import keras
import numpy as np
import pytest

from jaxops import accelerate
from tests.accelerate.checks import noise
from tests.support.checks import assert_close, assert_equal
from tests.support.processes import run
from tests.support.recipes import as_users_have_it

X, Y = noise(4, 8, 3), noise(4, 3, 4, seed=1)
CALLS = {
    "fit": lambda model: np.float32(model.fit(X, Y, shuffle=False, verbose=0).history["loss"]),
    "evaluate": lambda model: np.float32(model.evaluate(X, Y, verbose=0)),
    "predict": lambda model: model.predict(X, verbose=0),
    "call": lambda model: model(X, training=True),
}


@pytest.fixture(autouse=True)
def settings_of_users(caplog):
    caplog.set_level(logging.INFO, "jaxops")
    with as_users_have_it():
        yield


def make_model():
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Conv1D(4, 3, use_bias=False, activity_regularizer="l2"),
        keras.layers.BatchNormalization(momentum=0.5),
        keras.layers.MaxPooling1D(),
    ]
    model = keras.Sequential([keras.Input(X.shape[1:]), *layers])
    model.compile("sgd", "mse")
    return model


def count_convolutions(caplog):
    return sum(m.startswith("replaced") and m.endswith(", a convolution") for m in caplog.messages)


def test_every_entry_point_uses_the_kernels_after_it_has_run_without_them(caplog):
    model, stock = make_model(), make_model()
    for call in CALLS.values():
        call(model), call(stock)
    assert accelerate(accelerate(model)) is model
    for call in CALLS.values():
        caplog.clear()
        assert_close(call(model), call(stock), tolerance=1e-4)
        assert count_convolutions(caplog) == 1
        assert_close(model.get_weights(), stock.get_weights(), tolerance=1e-4, scale=1)
    assert_close(model.losses, stock.losses, tolerance=1e-4)


def test_it_saves_as_before(tmp_path):
    model = make_model()
    config = keras.saving.serialize_keras_object(model)
    accelerate(model)
    assert keras.saving.serialize_keras_object(model) == config
    model.save(tmp_path / "model.keras")
    for loaded in (
        keras.saving.load_model(tmp_path / "model.keras"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert type(loaded) is keras.Sequential
        assert_equal(loaded.get_weights(), model.get_weights())


def test_a_subclass_is_accelerated_before_it_is_built_or_compiled(caplog):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.conv = keras.layers.Conv1D(4, 6)

        def call(self, x, training=False):
            return self.conv(x) * (2 if training else 1)

    model = accelerate(Model())
    assert_close(model(X, training=True), 2 * model.conv(X))
    model.compile("sgd", "mse")
    caplog.clear()
    CALLS["fit"](model)
    assert any(m.endswith("the gradient of a convolution's kernel") for m in caplog.messages)


def test_a_step_may_be_wrapped_as_a_function(caplog):
    model = make_model()
    model.predict_step = accelerate(model.predict_step)
    assert_close(CALLS["predict"](model), CALLS["predict"](make_model()))
    assert count_convolutions(caplog) == 1


NNX_PROGRAM = """
import logging, sys
from flax import nnx
from jaxops import accelerate
from tests.accelerate.checks import force_kernels
from tests.accelerate.test_keras import CALLS, X, keras, np

logging.getLogger("jaxops").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("jaxops").setLevel("INFO")
model = accelerate(keras.Sequential([keras.Input(X.shape[1:]), keras.layers.Conv1D(4, 6)]))
assert isinstance(model, nnx.Module)
assert "call" not in vars(model)
model.compile("sgd", "mse")
with force_kernels():
    for name in ("fit", "evaluate", "predict"):
        print("begin")
        assert np.isfinite(CALLS[name](model)).all()
"""


@pytest.mark.thorough
def test_the_steps_of_a_model_that_is_an_nnx_module_use_the_kernels():
    settings = {"KERAS_NNX_ENABLED": "true", "JAX_NUMPY_DTYPE_PROMOTION": "standard"}
    output = run("-c", NNX_PROGRAM, JAX_NUMPY_RANK_PROMOTION="allow", **settings)
    assert ["replaced conv" in part for part in output.split("begin")[1:]] == [True] * 3
