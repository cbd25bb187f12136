"""`clbench check`: tiny runs that show whether a strategy leaks, misdeclares itself or does nothing."""

# Runs are compared bit for bit, which only a CPU allows. More threads would slow the tiny models down.
# With the cache, two runs could agree just because they share its scores.
CHECK_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "ACCELERATE_USE_CPU": "true",
    "OMP_NUM_THREADS": "1",
    "CLBENCH_CACHE_DIR": "off",
}
