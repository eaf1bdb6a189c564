"""Runs jobs. Compiling takes longer than timing, so several processes may share it."""

import contextlib
import itertools
import multiprocessing
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import jax
import torch

from benchmarks.harness.results import Row
from benchmarks.harness.trial import Job

Outcome = list[Row] | str
"""A job's rows, or the traceback of its failure."""

_barrier: Any = None
_turn: Any = contextlib.nullcontext()


def run(jobs: Sequence[Job], processes: int, budget: float, queued: bool) -> Iterator[Outcome]:
    """Each process prepares one row, and once all have, they take turns to time theirs."""
    work = partial(_work, budget, queued)
    if processes == 1:
        yield from map(work, jobs)
        return
    context = multiprocessing.get_context("spawn")
    shared = (context.Barrier(processes), context.Lock())
    with ProcessPoolExecutor(processes, context, _join, shared) as pool:
        for start in range(0, len(jobs), processes):
            batch = jobs[start : start + processes]
            idle = itertools.repeat(None, processes - len(batch))
            yield from list(pool.map(work, [*batch, *idle]))[: len(batch)]


def _join(barrier: Any, turn: Any) -> None:
    global _barrier, _turn
    _barrier, _turn = barrier, turn


def _work(budget: float, queued: bool, job: Job | None) -> Outcome:
    # Compile times are measured.
    jax.config.update("jax_enable_compilation_cache", False)
    torch.cuda.empty_cache()
    try:
        try:
            trial = job() if job else None
        finally:
            if _barrier:
                _barrier.wait()
        with _turn:
            return trial.rows(budget, queued) if trial else ""
    except Exception:  # One broken row must not cost the others.
        return traceback.format_exc(limit=-2)
