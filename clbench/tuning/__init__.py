"""Searching for the settings that serve an objective best."""
