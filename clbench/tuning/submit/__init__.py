"""`clbench submit` enters a row on a ranked board, and `clbench reproduce` repeats one."""
