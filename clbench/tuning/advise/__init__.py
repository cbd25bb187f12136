"""Searches for the way of training that learns most within a budget of forgetting."""
