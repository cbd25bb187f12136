"""Definitions that every package uses: errors, settings, the kinds of task and a run's identity."""
