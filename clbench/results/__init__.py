"""Stored results, and the metrics and tables that follow from them. Nothing here imports torch."""
