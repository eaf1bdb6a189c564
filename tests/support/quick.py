"""The rule that chooses the quick tests, which a bare `pytest` runs.

A test with fewer than `MIN_SAMPLED_COUNT` sets of parameters runs them all. A test with more runs
every `STRIDE`th set of each public function, starting with the first.
"""

import collections

import jaxops

MIN_SAMPLED_COUNT = 10
STRIDE = 5  # coprime with the short lists that stacked `parametrize` decorators multiply


def get_function_name(item):
    """Returns the public function that a parameter of `item` names or calls, or None."""
    for value in item.callspec.params.values():
        case = getattr(value, "case", value)  # a `Refusal` holds a `Case`
        name = getattr(case, "op", case)
        if isinstance(name, str) and name in jaxops.__all__:
            return name
    return None


def get_omitted_items(items):
    """Returns the collected `items` that the rule leaves to `pytest -m thorough`."""
    items_by_test = collections.defaultdict(list)
    for item in items:
        items_by_test[item.function].append(item)

    omitted = []
    for test_items in items_by_test.values():
        if len(test_items) >= MIN_SAMPLED_COUNT:
            counts = collections.Counter()
            for item in test_items:
                name = get_function_name(item)
                if counts[name] % STRIDE:
                    omitted.append(item)
                counts[name] += 1
    return omitted
