"""`clbench check`: tiny runs that show whether a strategy leaks, misdeclares itself or does nothing."""
