"""What a strategy is, how several combine, and how one is found by name."""
