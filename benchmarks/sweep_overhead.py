"""A sweep's wall time, over the time that its runs spent training and scoring. The cache starts empty.

python benchmarks/sweep_overhead.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from clbench.results.store import RESULT_FILE, load_result

# These take no scores or features from the cache, for which a run is charged time that it did not spend.
NINE_SHORT_RUNS = ["--strategy", "finetune,lora,replay", "--stream", "topics", "--seed", "1,2,3"]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "clbench", "sweep", "--out", out, *NINE_SHORT_RUNS]
        environment = os.environ | {"CLBENCH_CACHE_DIR": f"{out}/cache"}
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        wall = time.perf_counter() - start
        costs = [load_result(file).cost for file in Path(out).glob(f"*/{RESULT_FILE}")]
    work = sum(cost.train_seconds + cost.eval_seconds for cost in costs)
    print(f"{len(costs)} runs: {wall:.0f} s, over {work:.0f} s of training and scoring, is {wall / work:.2f}")
