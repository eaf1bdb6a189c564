"""The records of the table of cases."""

import dataclasses
import zlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxops


def normal(rng, shape, dtype):
    """Normal floats, or integers over the type's whole range."""
    if dtype == np.bool_:
        return rng.random(shape) < 0.5
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        wide = dtype if dtype.itemsize == 8 else np.int64
        return rng.integers(limits.min, limits.max, shape, wide, endpoint=True)
    return rng.standard_normal(shape)


def tied(rng, shape, dtype):
    return rng.integers(0, 3, shape)


def sparse(rng, shape, dtype):
    return (rng.random(shape) < 0.05) * rng.integers(1, 4, shape)


def special(rng, shape, dtype):
    """Normal floats with a few NaNs and infinities."""
    rare = rng.choice([np.nan, np.inf, -np.inf], shape)
    return np.where(rng.random(shape) < 0.02, rare, rng.standard_normal(shape))


def hostile(rng, shape, dtype):
    """What a maximum finds hard: many NaNs, -inf and zeros of both signs."""
    return rng.choice([np.nan, -np.inf, 0.0, -0.0, -1.0], shape, p=[0.1, 0.6, 0.1, 0.1, 0.1])


@dataclasses.dataclass(frozen=True)
class Input:
    """An array argument. `batched` says that its first axis is the batch."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    values: Callable = normal
    batched: bool = True
    differentiable: bool = True  # if it is a float


class Case:
    """One call of an operator. Its arguments are keywords, and those that are arrays are `Input`.

    Args:
        exact: whether the result, though not its gradient, must equal the reference's exactly.
        levels: how far a result of integers may lie from the reference's.
        linear: whether it is linear in its first array.
        smooth: whether finite differences are to check its derivatives.
    """

    def __init__(self, op, *, exact=False, levels=0, linear=False, smooth=False, **arguments):
        self.op, self.exact, self.levels = op, exact, levels
        self.linear, self.smooth = linear, smooth
        self.inputs = {k: v for k, v in arguments.items() if isinstance(v, Input)}
        self.options = {k: v for k, v in arguments.items() if k not in self.inputs}

    def __repr__(self):
        arrays = [
            f"{i.dtype}{list(i.shape)}{getattr(i.values, '__name__', '')}"
            for i in self.inputs.values()
        ]
        options = [f"{key}={value}" for key, value in self.options.items()]
        return "-".join([self.op, *arrays, *options]).replace(" ", "")

    def __call__(self, *arrays, implementation="native"):
        given = dict(zip(self.inputs, arrays, strict=True))
        return getattr(jaxops, self.op)(**given, **self.options, implementation=implementation)

    def rng(self):
        return np.random.default_rng(zlib.crc32(repr(self).encode()))

    def arrays(self, rng=None):
        rng = rng or self.rng()
        return [
            np.asarray(i.values(rng, i.shape, jnp.dtype(i.dtype))).astype(i.dtype)
            for i in self.inputs.values()
        ]

    @property
    def differentiated(self):
        """The positions of the arrays that have a gradient."""
        return [
            position
            for position, i in enumerate(self.inputs.values())
            if i.differentiable and jnp.issubdtype(i.dtype, jnp.floating)
        ]

    def x64(self):
        """A context in which the case's dtypes exist."""
        dtypes = [i.dtype for i in self.inputs.values()] + [self.options.get("dtype")]
        return jax.enable_x64(any("64" in str(dtype) for dtype in dtypes))

    def as_function(self, arrays, implementation="native"):
        """Returns the first result as a function of the differentiated arrays, and those arrays."""

        def function(*values):
            given = dict(zip(self.differentiated, values, strict=True))
            merged = [given.get(position, array) for position, array in enumerate(arrays)]
            return jax.tree.leaves(self(*merged, implementation=implementation))[0]

        return function, [arrays[position] for position in self.differentiated]


@dataclasses.dataclass(frozen=True)
class Refusal:
    """A call that must fail at trace time, with a message that matches `pattern`."""

    case: Case
    pattern: str

    def __repr__(self):
        return repr(self.case)
