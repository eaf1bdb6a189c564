"""Tells Shardy which axes of a custom call it may split."""

import itertools
from collections.abc import Collection, Iterator, Sequence

from jaxops.plans.plan import Shape


def sharding_rule(
    batch_rank: int, operands: Sequence[Shape], results: Sequence[Shape], shared: Collection[int]
) -> str | None:
    """The text of a rule that splits only the batch axes, which the `shared` operands lack.

    Returns None if a size is symbolic, since a rule cannot hold one.
    """
    if not all(isinstance(n, int) for shape in operands for n in shape):
        return None
    names, sizes = _factor_names(), {}

    def factors(shape: Shape) -> list[str]:
        new = {next(names): n for n in shape}
        sizes.update(new)
        return list(new)

    batch = factors(operands[0][:batch_rank])

    def mapping(shape: Shape, batched: bool = True) -> str:
        own = batch + factors(shape[batch_rank:]) if batched else factors(shape)
        return f"[{', '.join(own)}]"

    inputs = ", ".join(mapping(shape, i not in shared) for i, shape in enumerate(operands))
    outputs = ", ".join(map(mapping, results))
    listed = ", ".join(f"{name}={n}" for name, n in sizes.items())
    whole = ", ".join(name for name in sizes if name not in batch)
    return (
        f"#sdy.op_sharding_rule<({inputs})->({outputs}) {{{listed}}} "
        f"need_replication={{{whole}}}, custom>"
    )


def _factor_names() -> Iterator[str]:
    yield from "ijklmnopqrstuvwxyz"
    yield from (f"z_{i}" for i in itertools.count(1))
