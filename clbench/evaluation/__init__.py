"""Scoring any model, and its change from the base model."""
