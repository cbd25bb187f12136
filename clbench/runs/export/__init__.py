"""Takes the trained model out of a run."""
