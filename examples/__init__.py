"""Models that use jaxops, for the tests and the notebooks."""
