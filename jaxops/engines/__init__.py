"""Engines: the native kernels as JAX primitives, with their derivative rules."""
