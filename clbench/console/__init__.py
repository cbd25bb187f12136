"""Text, tables and progress bars in a terminal."""
