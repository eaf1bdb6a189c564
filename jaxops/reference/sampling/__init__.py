"""Interpolation at points, in `jax.numpy`."""
