"""The place of the leaderboard. It may import `clbench.results`, and never torch."""
