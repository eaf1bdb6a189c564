"""python -m tests.fuzz FIRST LAST [--views N] [--draws N]: runs those seeds."""

import argparse
import sys

import tests.conftest  # noqa: F401  (its settings come before JAX is imported)

# isort: split
import jax

from tests.fuzz.trial import trial

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int)
parser.add_argument("--views", type=int, default=6, help="layouts and parts of each call")
parser.add_argument("--draws", type=int, default=8, help="sets of values for each")
options = parser.parse_args()

calls, failures = set(), 0
for seed in range(options.first, options.last + 1):
    try:
        calls.update(map(repr, trial(seed, options.views, options.draws)))
    except Exception as error:
        failures += 1
        print(f"seed {seed} failed: {error!r}", *getattr(error, "__notes__", ()))
    print(
        f"to seed {seed}: {len(calls)} distinct calls, {len(calls) * options.draws} cases",
        flush=True,
    )
    if seed % 50 == 0:
        jax.clear_caches()
sys.exit(failures > 0)
