"""Every row that can be timed, by suite and by name."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import peers
from benchmarks.harness import compare
from benchmarks.harness.machine import ON_GPU
from benchmarks.harness.timing import BUDGET
from benchmarks.harness.trial import Job
from benchmarks.suites import (
    accelerated,
    density,
    eager,
    equations,
    extremes,
    layers,
    models,
    pipelines,
    random_cases,
    regions,
    sampling,
)
from benchmarks.suites.operators import GPU_SUITE, SUITE


class Suite(NamedTuple):
    jobs: Callable[[Namespace], dict[str, Job]]
    """Its jobs by name, given the command line's options."""
    budget: float = BUDGET
    """Seconds for a measurement, unless the command line gives them."""
    job_of: Callable[[str], str] = str
    """The name of the job that makes a row. It is the row's own, unless a job makes several."""


def _main(options: Namespace) -> dict[str, Job]:
    """On a GPU the rows with targets of their own come first, in case time runs out."""
    for_cases = partial(compare.jobs, peers=peers.named(options.peers, ON_GPU))
    if options.random > 0:
        return for_cases(map(random_cases.draw, range(options.seed, options.seed + options.random)))
    others: dict[str, Job] = {model.name: partial(models.prepare, model) for model in models.MODELS}
    others |= {eager.name(case): partial(eager.prepare, case) for case in eager.CASES}
    return for_cases(GPU_SUITE) | others | for_cases(SUITE) if ON_GPU else for_cases(SUITE) | others


SUITES = {
    "main": Suite(_main),
    "models": Suite(lambda _: accelerated.jobs()),
    "equations": Suite(lambda _: equations.jobs(), 2 * BUDGET),
    "regions": Suite(lambda _: regions.jobs(), 5 * BUDGET),
    "pipelines": Suite(lambda _: pipelines.jobs(), 2 * BUDGET),
    "sampling": Suite(lambda _: sampling.jobs(), 2 * BUDGET),
    "density": Suite(lambda _: density.jobs(), 2 * BUDGET, density.job_of),
    "layers": Suite(lambda _: layers.jobs(), 2 * BUDGET),
    "extremes": Suite(lambda _: extremes.jobs()),
}
