"""The built-in strategies: one file per method, found by its file name."""
