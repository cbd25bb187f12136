"""Faster ways to the same numbers. Each has a plain counterpart, which the tests hold it against."""
