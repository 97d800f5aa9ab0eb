"""The PyTorch3D subprocess: reads one JSON request per line, and prints seconds. Python 3.9."""

import importlib
import json
import os
import sys
import time

import numpy as np
import torch

from benchmarks.timing import measure_mean_seconds
from benchmarks.toolbox import to_tuple


def main() -> None:
    if hasattr(os, "sched_getaffinity"):  # PyTorch counts cores that it may not use.
        torch.set_num_threads(len(os.sched_getaffinity(0)))
    responses, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        request = json.loads(line)
        if "function" in request:
            module = importlib.import_module(f"benchmarks.toolbox.{request['group']}_reference")
            with np.load(request["file"]) as stored:
                inputs = {
                    name: array if array.ndim else array.item() for name, array in stored.items()
                }
            workload = getattr(module, request["function"])(**inputs)
            start = time.perf_counter()
            outputs = to_tuple(workload())
            seconds = time.perf_counter() - start
            np.savez(
                request["file"], *[torch.as_tensor(array).detach().numpy() for array in outputs]
            )
        else:
            seconds = measure_mean_seconds(workload, request["min_seconds"])
        print(seconds, file=responses, flush=True)


if __name__ == "__main__":
    main()
