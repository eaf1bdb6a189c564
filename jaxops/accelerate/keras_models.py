"""Accelerates a Keras model in place. jaxops does not import Keras."""

import contextvars
import functools
import sys
from collections.abc import Callable
from typing import Any

from jaxops.accelerate.interception import call_intercepted

_METHODS = ("call", "train_step", "test_step", "predict_step")
# NNX transformations clone a model with its attributes, and a clone's `call` would then read the
# original's variables. These methods take the variables as arguments.
_METHODS_UNDER_NNX = ("compute_loss_and_updates", "predict_step")
_COMPILED_FUNCTIONS = ("train_function", "test_function", "predict_function")

# A step runs `call`, which is then intercepted already.
_inside_method = contextvars.ContextVar("inside_method", default=False)


def is_keras_model(value: Any) -> bool:
    keras = sys.modules.get("keras")
    return keras is not None and isinstance(value, keras.Model)


def accelerate_keras_model(model: Any) -> None:
    """Overrides the methods on the instance, so that the model's class and config do not change."""
    if (backend := sys.modules["keras"].backend.backend()) != "jax":
        raise ValueError(f"accelerate: Keras must use the backend 'jax', got {backend!r}")
    nnx = sys.modules.get("flax.nnx")
    for name in _METHODS_UNDER_NNX if nnx and isinstance(model, nnx.Module) else _METHODS:
        method = getattr(model, name)
        if getattr(method, "func", None) is not _call_method:
            wrapper = functools.partial(_call_method, method)
            setattr(model, name, functools.update_wrapper(wrapper, method))
    for name in _COMPILED_FUNCTIONS:
        setattr(model, name, None)


def _call_method(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _inside_method.get():
        return method(*args, **kwargs)
    token = _inside_method.set(True)
    try:
        return call_intercepted(method, *args, **kwargs)
    finally:
        _inside_method.reset(token)
