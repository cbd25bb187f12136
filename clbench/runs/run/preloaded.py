"""Imported once by the server that a sweep's runs are forked from, so that no run waits for these."""

import gc

import peft  # noqa: F401
import sklearn.manifold  # noqa: F401

import clbench.runs.run.runner  # noqa: F401

gc.freeze()  # Otherwise each run's first garbage collection would touch, and so copy, all these objects.
