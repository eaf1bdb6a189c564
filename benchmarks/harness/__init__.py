"""Checks, times and records a row, whichever suite it is from."""
