"""Scores models that were trained elsewhere: from their files, or while a Trainer trains them."""
