"""`clbench mcqa`: a local model writes questions on a corpus."""
