"""The one training loop, with its cost meter, random streams and checkpoints."""
