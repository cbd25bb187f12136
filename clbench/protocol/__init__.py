"""The words that all share: errors, settings, the kinds of task and a run's identity."""
