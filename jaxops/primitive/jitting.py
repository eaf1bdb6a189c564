"""Makes a traced function into a public operator."""

import difflib
import functools
import inspect
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.primitive.explicit_axes import automatically

P = ParamSpec("P")
R = TypeVar("R")

_PLAIN = frozenset({int, str, type(None)})
_CACHED_OPTIONS = 512

# Other libraries' keywords, and what an operator here may call the same thing.
_FOREIGN_KEYWORDS = {
    "kernel_size": ("window_shape", "kernel"),
    "stride": ("strides",),
    "mode": ("method", "fill"),
    "interpolation": ("method",),
    "scale_factor": ("scale", "spatial_scale"),
    "padding_mode": ("fill", "padding", "convention"),
    "output_size": ("size",),
    "shape": ("size", "output_size"),
    "data_format": ("layout",),
    "input": ("x", "y"),
}


def operator(
    *arrays: str,
    name: str | None = None,
    several: str | None = None,
    narrow: Mapping[str, Callable[[Any], Any]] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Jits a function whose parameters `arrays` are traced, and whose others are static.

    The function sees those as JAX arrays (or None, where that is their default), and sees lists and
    arrays among the static ones as tuples and Python values. Its errors get its name. The array
    `several` may also be a list or a tuple of arrays, which it sees as a tuple. `narrow` gives, for
    some arrays, a function of `jaxops.narrowing` to apply before JAX reduces them to 32 bits.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        title = name or function.__name__
        parameters = inspect.signature(function).parameters
        optional = {key for key in arrays if parameters[key].default is None}
        positional = [key for key, p in parameters.items() if p.kind is not p.KEYWORD_ONLY]

        @functools.lru_cache(_CACHED_OPTIONS)
        def compiled(keys: tuple[str, ...], *options: Any) -> Callable[..., R]:
            _check_keywords(title, keys, parameters)
            array_keys = [key for key in keys if key in arrays]
            option_keys = [key for key in keys if key not in arrays]

            def traced(*operands: Any) -> R:
                given = dict(zip(array_keys, operands, strict=True))
                try:
                    ordered = {
                        key: _each(functools.partial(_array, key), given[key], key == several)
                        for key in arrays
                        if key in given and not (given[key] is None and key in optional)
                    }
                    static = dict(zip(option_keys, map(_thaw, options), strict=True))
                    return automatically(functools.partial(function, **static), ordered)
                except (TypeError, ValueError) as error:
                    # Python's own message about a missing argument begins with the name.
                    if type(error) in (TypeError, ValueError) and f"{title}()" not in str(error):
                        error.args = (f"{title}: {error}",)
                    raise

            traced.__name__ = traced.__qualname__ = title
            return jax.jit(traced)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            given = dict(zip(positional, args), **kwargs)  # noqa: B905
            if len(given) != len(args) + len(kwargs):
                function(*args, **kwargs)  # these do not fit it, so Python raises its usual error
            operands, options = [], []
            for key, value in given.items():
                if key in arrays:
                    if not isinstance(value, jax.Array):
                        value = _each(_plain, value, key == several)
                        value = narrow[key](value) if narrow and key in narrow else value
                    operands.append(value)
                else:
                    options.append(value if type(value) in _PLAIN else _freeze(value, title, key))
            return compiled(tuple(given), *options)(*operands)

        return call

    return decorate


def checking_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Gives a public function that is not itself an `operator` the same error for a keyword."""
    parameters = inspect.signature(function).parameters

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        _check_keywords(function.__name__, kwargs, parameters)
        return function(*args, **kwargs)

    return call


def _check_keywords(title: str, keys: Iterable[str], parameters: Collection[str]) -> None:
    for key in keys:
        if key not in parameters:
            ours = [name for name in _FOREIGN_KEYWORDS.get(key, ()) if name in parameters]
            ours = ours or difflib.get_close_matches(key, parameters, cutoff=0.75)
            advice = f"use {ours[0]}" if ours else f"the arguments are {', '.join(parameters)}"
            raise TypeError(f"{title}: unexpected keyword {key!r}; {advice}")


def _each(convert: Callable[[Any], Any], value: Any, several: bool) -> Any:
    listed = several and isinstance(value, tuple | list)
    return tuple(map(convert, value)) if listed else convert(value)


def _plain(value: Any) -> Any:
    """The array behind another library's image, tensor or parameter. Anything else is kept.

    Its bytes are in the machine's order, which `jax.jit` takes for granted once it has compiled.
    """
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "__jax_array__"):
        return value.__jax_array__()
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        value = np.asarray(value)
        return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder())
    return value


def _array(key: str, value: Any) -> jax.Array:
    """Under `jax.disable_jit`, nothing else converts NumPy arrays and scalars."""
    if not isinstance(value, jax.Array | np.ndarray | np.generic | numbers.Number):
        raise TypeError(f"{key} must be an array, got {type(value).__name__}")
    return jnp.asarray(value)


def _freeze(value: Any, title: str, key: str) -> Any:
    """A hashable form of `value` that tells 1 from 1.0 and True, so that no check is skipped."""
    if isinstance(value, tuple | list | range):
        return (tuple, *[v if type(v) in _PLAIN else _freeze(v, title, key) for v in value])
    if type(value) in _PLAIN:
        return value
    if type(value) is float:  # -0.0 equals 0.0, and NaN does not equal itself
        return (float, value.hex())
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{title}: {key} must be static, got a traced value")
    if hasattr(value, "__array__") and not isinstance(value, type):  # np.float32 is a dtype
        return _freeze(np.asarray(value).tolist(), title, key)
    if type(value).__hash__ is None:
        raise TypeError(f"{title}: {key} cannot be a {type(value).__name__}, got {value!r}")
    return (type(value), value)


def _thaw(frozen: Any) -> Any:
    if not isinstance(frozen, tuple):
        return frozen
    if frozen[0] is float:
        return float.fromhex(frozen[1])
    return tuple(map(_thaw, frozen[1:])) if frozen[0] is tuple else frozen[1]
