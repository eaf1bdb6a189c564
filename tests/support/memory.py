"""The memory that XLA plans for a call, which is not run."""

import jax


def analysis(function, *arrays):
    return jax.jit(function).lower(*arrays).compile().memory_analysis()


def memory(function, *arrays):
    """The bytes of the arguments, the results and the temporaries."""
    found = analysis(function, *arrays)
    return found.argument_size_in_bytes + found.output_size_in_bytes + found.temp_size_in_bytes
