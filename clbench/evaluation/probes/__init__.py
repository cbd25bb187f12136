"""Scores beside perplexity: lm-eval's tasks, and multiple-choice questions on a domain."""
