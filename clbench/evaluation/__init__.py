"""Scoring any model on tasks, general text and probes."""
