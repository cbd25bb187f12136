"""Many runs: rows, intervals, ranks and their tables."""
