"""Runs the selected cases that have no result in the output directory yet."""

import argparse
import json
import re
import shutil
import sys
import time
import traceback
from pathlib import Path

import jax

from benchmarks import machine, suite
from benchmarks.suite import report
from benchmarks.suite.cases import SIZES
from benchmarks.suite.groups import GROUPS
from relnet_jax import files


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.suite", description=(suite.__doc__ or "").splitlines()[0]
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIRECTORY")
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help='a regular expression for "group: name"'
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    arguments = parser.parse_args(argv)
    selected_cases = [
        (group, case, size)
        for group, cases in GROUPS.items()
        for case in cases
        if re.search(arguments.only, f"{group}: {case.name}")
        for size in case.amounts
        if size in arguments.sizes
    ]
    if not selected_cases:
        parser.error(f"no case matches --only {arguments.only!r} and --sizes")

    results_path = arguments.out / "suite.json"
    scratch_directory = arguments.out.resolve() / "suite.tmp"
    scratch_directory.mkdir(parents=True, exist_ok=True)
    results = json.loads(results_path.read_text()) if results_path.exists() else {"cases": {}}
    results["machine"] = machine.describe_machine()
    failure_count = 0
    # Otherwise `load` would turn the cache on, and first calls would not compile.
    jax.config.update("jax_enable_compilation_cache", False)
    for group, case, size in selected_cases:
        if size in results["cases"].get(case.name, {}):
            continue
        start = time.perf_counter()
        try:
            row = case.measure(scratch_directory, case.amounts[size])._asdict()
        except Exception:
            failure_count += 1
            print(f"{group}: {case.name}, {size}: FAILED\n{traceback.format_exc()}", flush=True)
            continue
        elapsed = time.perf_counter() - start
        row |= {"group": group, "amount": case.amounts[size], "unit": case.unit}
        row["elapsed_seconds"] = elapsed
        results["cases"].setdefault(case.name, {})[size] = row
        files.write_json(results_path, results)
        print(f"{group}: {case.name}, {size}: measured in {elapsed:.1f} s", flush=True)
    results_path.with_suffix(".md").write_text(report.format_markdown(results))
    if failure_count:
        print(f"{failure_count} cases failed and are not in the tables. Rerun to retry them.")
    else:
        shutil.rmtree(scratch_directory)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
