"""Avalanche's methods on our streams, and our streams as its benchmarks.

Only `datasets` and `template` import Avalanche, and they are imported only when it is asked for.
"""
