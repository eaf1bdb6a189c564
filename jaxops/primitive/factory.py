"""Makes a custom call into a primitive that every JAX transformation understands.

`jax.interpreters` is outside JAX's compatibility promise, so only this file, `lowering.py` and
`swap.py` use it.
"""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching
from jax.typing import DTypeLike

from jaxops.arguments import Implementation
from jaxops.engines.choice import Work
from jaxops.plans.plan import Shape
from jaxops.primitive.lowering import like, register

Result = tuple[Shape, DTypeLike]


@dataclasses.dataclass(frozen=True)
class Call:
    """What a handler gets besides the primitive's operands.

    Attributes:
        attributes: Python ints and floats, and int64 arrays.
        tables: constant operands, after the others.
        scratch: bytes for each batch element, as a last result, if not 0. Only this decides its
            size: a launch fits its strategy to what it is given, and refuses too little.
        aliases: for some operands, the result that may reuse its memory.
    """

    attributes: Mapping[str, Any]
    tables: Sequence[np.ndarray] = ()
    scratch: int = 0
    aliases: Mapping[int, int] = dataclasses.field(default_factory=dict)


class NativePrimitive(abc.ABC):
    """The custom call `jaxops_<name>`, and its primitive.

    Operands and results start with the same batch axes, over which the kernel is independent, and
    which vmap extends and sharding may split. A shared operand has none. With several devices, a
    handler sees shared operands and tables repeated on leading axes, and reads the first copy.
    No mesh axis is explicit here: see `jaxops/primitive/explicit_axes.py`.

    The methods take the operands, as abstract values or arrays, and the primitive's parameters.
    """

    differentiable: Container[int] = (0,)
    """The operands for which `jvp` is right. A derivative in any other float is an error."""

    summing = False
    """Whether the one result is a sum over some axes of the operands, none of which is shared.

    The parameter `summed` then counts those axes, which follow the batch axes and may be sharded.
    """

    def __init__(self, name: str) -> None:
        self.name = f"jaxops_{name}"
        self.primitive = p = Primitive(self.name)
        p.multiple_results = True
        p.def_impl(functools.partial(run_jitted, p))
        p.def_abstract_eval(self._abstract)
        batching.fancy_primitive_batchers[p] = self._batch
        ad.primitive_jvps[p] = self._jvp
        ad.primitive_transposes[p] = self._transpose
        register(self)

    def __call__(self, *operands: Any, implementation: Implementation, **params: Any) -> list[Any]:
        """Binds the primitive. Under None, a platform with no kernel gets `reference`."""
        return self.primitive.bind(*operands, implementation=implementation, **params)

    @abc.abstractmethod
    def batch_rank(self, *operands: Any, **params: Any) -> int:
        """The number of batch axes. Operand 0 has them."""

    @abc.abstractmethod
    def results(self, *operands: Any, **params: Any) -> Sequence[Result]:
        """The whole shape and the dtype of each result."""

    @abc.abstractmethod
    def call(self, backend: str, *operands: Any, **params: Any) -> Call:
        """Describes the call to the handler of `backend`, which is "cpu" or "cuda"."""

    @abc.abstractmethod
    def reference(self, *operands: Any, **params: Any) -> Sequence[jax.Array]:
        """Computes the results in `jax.numpy`."""

    def work(self, *operands: Any, **params: Any) -> Work | None:
        """Classifies a call that the reference may do faster, for `engines/choice.py`."""
        return None

    def shared(self, **params: Any) -> Collection[int]:
        """The operands that have no batch axes."""
        return ()

    def without_repeats(self, operands: Any, dims: Any, **params: Any) -> tuple[Any, int] | None:
        """A rule for vmap that spares repeating an unmapped operand: the result and its dim."""
        return None

    def expansion(self, devices: int, *operands: Any, **params: Any) -> Callable[..., Any] | None:
        """A function of the operands, to be lowered in place of this call of one result."""
        return None

    def jvp(self, operands: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        """Returns the results and their tangents. None stands for a zero tangent.

        `params` include `implementation`. This rule serves a primitive that is linear in operand 0
        and piecewise constant in the other `differentiable` ones.
        """
        tangent = None if tangents[0] is None else self(tangents[0], *operands[1:], **params)[0]
        return self(*operands, **params), [tangent]

    def transpose(self, cotangent: Any, /, *operands: Any, **params: Any) -> Sequence[Any]:
        """Returns the cotangents of the leading operands, or None where there is none.

        The operands in which the call is linear come as abstract values, which `is_linear` tells.
        This rule serves a primitive that its parameter `transposed` makes into its own transpose.
        """
        if "transposed" not in params:
            raise NotImplementedError(f"{self.name} is not linear")
        return self(cotangent, *operands[1:], **{**params, "transposed": not params["transposed"]})

    def linearize(self, x: Any, /, *others: Any, **params: Any) -> tuple[list[Any], Sequence[Any]]:
        """The forward pass of `derivatives.differentiable`: the results, and the arrays to save."""
        return self(x, *others, **params), others

    def pullback(self, g: Any, saved: Any, /, *avals: Any, **params: Any) -> Sequence[Any]:
        """Its backward pass, which returns what `transpose` does. `avals` describe the operands.

        Both passes bind bare primitives, so that JAX can differentiate them again. As they stand,
        they serve a primitive whose only derivative is in operand 0, in which it is linear.
        """
        return self.transpose(g, avals[0], *saved, **params)

    def _abstract(self, *avals: Any, implementation: Implementation, **params: Any) -> list[Any]:
        first = avals[0]
        if any(_varying(aval) != _varying(first) for aval in avals):
            raise TypeError(f"{self.name}: operands must vary over the same manual axes")
        return [like(first, *result) for result in self.results(*avals, **params)]

    def _batch(self, axis: Any, operands: Any, dims: Any, **params: Any) -> Any:
        if all(dim is None for dim in dims):
            results = self(*operands, **params)
            return results, [None] * len(results)
        if found := self.without_repeats(operands, dims, **params):
            return [found[0]], [found[1]]
        shared = self.shared(**{k: v for k, v in params.items() if k != "implementation"})
        if any(dims[i] is not None for i in shared):  # each element has its own filter: loop
            fronted = [batching.bdim_at_front(x, d, 1) for x, d in zip(operands, dims, strict=True)]

            def one(mapped: Mapping[int, Any]) -> Any:
                return self(*(mapped.get(i, x) for i, x in enumerate(operands)), **params)

            results = jax.lax.map(one, {i: x for i, x in enumerate(fronted) if dims[i] is not None})
        else:
            operands = [
                x if i in shared else _to_front(x, dim, axis)
                for i, (x, dim) in enumerate(zip(operands, dims, strict=True))
            ]
            results = self(*operands, **params)
        return results, [0] * len(results)

    def _jvp(self, operands: Any, tangents: Any, **params: Any) -> Any:
        tangents = [None if type(t) is ad.Zero else t for t in tangents]
        self._check_differentiable(
            i for i, t in enumerate(tangents) if t is not None and t.dtype != jax.dtypes.float0
        )
        results, tangents = self.jvp(operands, tangents, **params)
        return results, [
            ad.Zero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent
            for result, tangent in itertools.zip_longest(results, tangents)
        ]

    def _transpose(self, cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
        self._check_differentiable(i for i, x in enumerate(operands) if ad.is_undefined_primal(x))
        found: Sequence[Any] = ()
        if type(cotangents[0]) is not ad.Zero:
            known = (x.aval if ad.is_undefined_primal(x) else x for x in operands)
            found = self.transpose(cotangents[0], *known, **params)
        return [*found, *[None] * (len(operands) - len(found))]

    def _check_differentiable(self, positions: Iterable[int]) -> None:
        for i in positions:
            if i not in self.differentiable:
                raise TypeError(f"{self.name} has no derivative in its operand {i}")


def is_linear(operand: Any) -> bool:
    """Whether `NativePrimitive.transpose` is to find this operand's cotangent."""
    return isinstance(operand, ShapedArray)


def unify(*arrays: Any) -> list[Any]:
    """Makes `arrays` vary over the same axes of a `shard_map`, as a primitive's operands must.

    Call it outside `differentiable`, so that JAX sums the gradient of a replicated array.
    """
    every = frozenset().union(*(_varying(jax.typeof(x)) for x in arrays))
    missing = [tuple(every - _varying(jax.typeof(x))) for x in arrays]
    return [
        jax.lax.pcast(x, axes, to="varying") if axes else x
        for x, axes in zip(arrays, missing, strict=True)
    ]


def _varying(aval: Any) -> frozenset[Any]:
    return aval.manual_axis_type.varying


def run_jitted(primitive: Primitive, *operands: Any, **params: Any) -> Any:
    """How a primitive runs outside `jax.jit`."""
    # On finding a NaN, a jitted function runs again outside `jax.jit`, which would call this again.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = _jitted(primitive, tuple(params.items()))(*operands)
    for name, flag, test in (("nan", jax.debug_nans, np.isnan), ("inf", jax.debug_infs, np.isinf)):
        if flag.value and any(test(result).any() for result in jax.tree.leaves(results)):
            raise FloatingPointError(f"invalid value ({name}) encountered in {primitive.name}")
    return results


@functools.lru_cache(512)
def _jitted(primitive: Primitive, params: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
    return jax.jit(functools.partial(primitive.bind, **dict(params)))


def _to_front(x: Any, dim: int | None, axis: Any) -> Any:
    if dim is not None:
        return jnp.moveaxis(x, dim, 0)
    return jnp.broadcast_to(x, (axis.size, *x.shape))
