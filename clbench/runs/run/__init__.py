"""Carries a plan out, and stores its result."""
