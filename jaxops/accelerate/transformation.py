"""The transformation that users call."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, overload

from jaxops.accelerate.interception import call_intercepted
from jaxops.accelerate.keras_models import accelerate_keras_model, is_keras_model


class _KerasModel(Protocol):
    def make_train_function(self) -> Any: ...


@overload
def accelerate[Model: _KerasModel](fun: Model) -> Model: ...
@overload
def accelerate[**P, R](fun: Callable[P, R]) -> Callable[P, R]: ...
def accelerate(fun: Any) -> Any:
    """Makes the convolutions, pooling and resizes in `fun` run on jaxops's kernels.

    It finds `lax.conv_general_dilated`, `lax.reduce_window` and `jax.image.resize`, and their
    gradients, in whichever library `fun` calls. It leaves an operation as it is if no kernel takes
    it, or if XLA is estimated to be faster. At level INFO, the logger `"jaxops"` says what was
    replaced, and what was left and why.

    Args:
        fun: a model, a loss or a whole training step, which `jax.jit` could trace; or a Keras
            model, which is accelerated in place.

    Returns:
        The Keras model, or else a function with the same arguments and side effects as `fun` and,
        to rounding, the same results and derivatives. Put `jax.jit` around that function.

    Example:
        >>> def model(x):
        ...     return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (2,), (2,), "VALID")
        >>> jax.jit(jaxops.accelerate(model))(jnp.array([1.0, 3.0, 2.0, 0.0]))
        Array([3., 2.], dtype=float32)
    """
    if not callable(fun):
        raise TypeError(f"accelerate: fun must be callable, got {type(fun).__name__}")

    if is_keras_model(fun):
        accelerate_keras_model(fun)
        return fun

    @functools.wraps(fun, updated=())  # a module's attributes are not the function's
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        return call_intercepted(fun, *args, **kwargs)

    return accelerated
