"""Many runs from one command: spec → grid → planning → jobs, here or on Slurm → report."""
