"""From files and stream descriptions to selected rows. Nothing here imports torch."""
