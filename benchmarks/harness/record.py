"""Times the chosen rows of a suite, prints them, and adds them to a file."""

import sys
import time
from argparse import Namespace
from pathlib import Path

from tqdm import tqdm

from benchmarks.harness import jobs, machine, runner, tables
from benchmarks.harness.results import Results, Row


def open_results(path: Path | None, suite: str) -> Results:
    """The rows to add to. It refuses a file that another machine or another suite wrote."""
    here = machine.describe()
    if path is None or not path.exists():
        return Results(here, suite=suite)
    results = Results.load(path)
    if results.machine != here:
        sys.exit(f"{path} was measured on {results.machine}, but this is {here}")
    if results.suite != suite:
        sys.exit(f"{path} holds the suite {results.suite!r}, but this is {suite!r}")
    return results


def main(options: Namespace) -> int:
    deadline = time.monotonic() + options.limit
    suite = jobs.SUITES[options.command]
    available = suite.jobs(options)
    chosen = [name for name in available if options.pattern.search(name)]
    if not chosen:
        sys.exit(f"no row matches {options.pattern.pattern!r}; --list names them")
    if options.list:
        print("\n".join(chosen))
        return 0

    results = open_results(options.output, options.command)

    def rows_of(*names: str) -> list[Row]:
        return [row for row in results.rows.values() if suite.job_of(row.name) in names]

    pending = [name for name in chosen if not (options.resume and rows_of(name))]
    print(tables.HEADER)
    work = [available[name] for name in pending]
    budget = suite.budget if options.budget is None else options.budget / 1e3
    verbose = options.verbose or bool(getattr(options, "random", 0))
    outcomes = runner.run(work, options.processes, budget, options.queued)
    progress = tqdm(outcomes, total=len(work), unit="row", leave=False, disable=None)
    for name, outcome in zip(pending.copy(), progress, strict=True):
        if isinstance(outcome, str):
            for row in rows_of(name):
                del results.rows[row.name]
            tqdm.write(f"{name} FAILED\n{outcome}")
        else:
            pending.remove(name)
            for row in outcome:
                results.rows[row.name] = row
                tqdm.write(tables.line(row, machine.ON_GPU, verbose))
        sys.stdout.flush()
        if options.output:
            results.save(options.output)
        if time.monotonic() > deadline:
            break
    print(tables.summary(rows_of(*chosen), results))
    if pending:
        print(f"{len(pending)} rows failed or were not reached")
    return 1 if pending else 0
