"""Runs the calls of one seed."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from tests.cases.record import Case, hostile, normal, sparse, special, tied
from tests.fuzz.configurations import MAKERS, between, pick
from tests.support.checks import largest
from tests.support.compare import assert_agrees, evaluate, reference_of

_DATA = ("x", "y", "kernel", "bias", "base")


@dataclasses.dataclass(frozen=True)
class View:
    """The first images and channels of a channels-last call, in some layout."""

    images: int
    channels: int
    layout: str

    def of_images(self, array):
        part = array[: self.images, ..., : self.channels]
        if self.layout == "NCHW4":
            return np.moveaxis(part.reshape(*part.shape[:-1], -1, 4), -2, -4)
        return part if self.layout[-1] == "C" else np.moveaxis(part, -1, 1 - len(self.layout))

    def of_arguments(self, case, arrays):
        return [
            self.of_images(a) if a.ndim == arrays[0].ndim and name != "boxes"
            else a[: self.images] if i.batched else a
            for (name, i), a in zip(case.inputs.items(), arrays, strict=True)
        ]  # fmt: skip

    def of_case(self, case):
        blanks = [np.empty(i.shape, bool) for i in case.inputs.values()]
        inputs = {
            name: dataclasses.replace(i, shape=a.shape)
            for (name, i), a in zip(case.inputs.items(), self.of_arguments(case, blanks))  # noqa: B905
        }
        options = {**case.options, "layout": self.layout}
        return Case(case.op, exact=case.exact, levels=case.levels, **inputs, **options)


class Whole:
    """The call as it is, if it mixes channels or images."""

    def of_images(self, array):
        return array

    def of_arguments(self, case, arrays):
        return arrays

    def of_case(self, case):
        return case


def _views(rng, case, count):
    if case.op in ("mask_conv", "grid_sample", "warp") or "level" in case.inputs:
        return [Whole()]
    images, *sizes, channels = next(iter(case.inputs.values())).shape
    axes = "DHW"[-len(sizes) :]
    last, first = f"N{axes}C", f"NC{axes}"
    views = [View(images, channels, last), View(images, channels, first)]
    for _ in range(count - 2):
        n, c = between(rng, 1, images), pick(rng, 2, 3, between(rng, 1, channels))
        blocked = "NCHW4" if axes == "HW" and channels >= 4 else last
        layout = pick(rng, last, last, last, first, blocked)
        views.append(View(n, channels // 4 * 4 if layout == "NCHW4" else min(c, channels), layout))
    return list(dict.fromkeys(views))[:count]


def _values(rng, like, kinds):
    kind = pick(rng, *kinds) if jnp.issubdtype(like.dtype, jnp.floating) else normal
    return np.asarray(kind(rng, like.shape, jnp.dtype(like.dtype))).astype(like.dtype)


def _rare(rng, shape, dtype):
    """One value that is not finite, which must stay local even under a large window."""
    values = rng.standard_normal(shape)
    values.flat[rng.integers(values.size)] = pick(rng, np.nan, np.inf, -np.inf)
    return values


def _draw(rng, case, result):
    """Arguments, tangents and a cotangent."""
    kinds = [normal, normal, _rare, _rare]
    if case.op != "mask_conv":
        kinds += [special, *([tied, hostile, sparse] if case.exact else [])]
    arrays = [
        _values(rng, i, kinds)
        if name.rstrip("123") in _DATA
        else i.values(rng, i.shape, i.dtype).astype(i.dtype)
        for name, i in case.inputs.items()
    ]
    if not (case.differentiated and jnp.issubdtype(result.dtype, jnp.floating)):
        return arrays, [], None
    *tangents, cotangent = (
        _values(rng, like, [normal, _rare])
        for like in [*(arrays[i] for i in case.differentiated), result]
    )
    return arrays, tangents, cotangent


def trial(seed, views, draws):
    """Checks a random call on `draws` sets of values, in up to `views` forms, and returns those."""
    rng = np.random.default_rng(seed)
    case = MAKERS[seed % len(MAKERS)](rng)
    forms = {view: view.of_case(case) for view in _views(rng, case, views)}
    reference = reference_of(case)

    @jax.jit
    def native(calls):
        return [evaluate(f, "native", *c) for f, c in zip(forms.values(), calls, strict=True)]

    with case.x64():
        blanks = [jax.ShapeDtypeStruct(i.shape, i.dtype) for i in case.inputs.values()]
        result = jax.tree.leaves(jax.eval_shape(case, *blanks))[0]
        for draw in range(draws):
            arrays, *others = _draw(np.random.default_rng([seed, draw]), case, result)
            found = native(
                [(v.of_arguments(case, arrays), *jax.tree.map(v.of_images, others)) for v in forms]
            )
            expected = reference(arrays, *others)
            # A result may be a few numbers that cancel, so errors are relative to 1 at least.
            scales = [max(1, largest(array)) for array in jax.tree.leaves(expected)]
            for (view, form), actual in zip(forms.items(), found, strict=True):
                assert_agrees(form, actual, jax.tree.map(view.of_images, expected), scales)
    return list(forms.values())
