"""Kills a training run at random times, and checks that its result equals an uninterrupted run's.

python -m benchmarks.crash_recovery DATA [--kills 20] [--config tests/micro_config.py]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from relnet_jax.serialization import checkpoints


def count_logged_steps(run_directory: Path) -> int:
    log_path = run_directory / "metrics.jsonl"
    return log_path.read_bytes().count(b"\n") if log_path.exists() else 0


def read_final_state(run_directory: Path) -> tuple[list[dict[str, object]], int]:
    """Returns the log entries with `seconds` zeroed, and the last checkpoint's checksum."""
    entries = [
        json.loads(line) | {"seconds": 0}
        for line in (run_directory / "metrics.jsonl").read_text().splitlines()
    ]
    return entries, checkpoints.compute_checksum(
        checkpoints.restore_latest_checkpoint(run_directory, ["variables", "optimizer"])[1]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--config", default="tests/micro_config.py")
    arguments = parser.parse_args()
    # With `checkpoint_every=2` saving dominates the run time, so most kills interrupt a save.
    command = [
        sys.executable,
        "-m",
        "relnet_jax",
        "train",
        "--config",
        arguments.config,
        "--data",
        arguments.data,
    ]
    command += [f"--config.steps={4 * arguments.kills}", "--config.checkpoint_every=2", "--workdir"]
    rng, interrupted_save_count = random.Random(0), 0

    with tempfile.TemporaryDirectory() as temporary_directory:
        baseline_run = Path(temporary_directory) / "baseline"
        killed_run = Path(temporary_directory) / "killed"
        subprocess.run([*command, baseline_run], check=True, capture_output=True)
        for kill_index in range(arguments.kills):
            last_saved_step = max(checkpoints.list_saved_steps(killed_run), default=0)
            process = subprocess.Popen([*command, killed_run], stderr=subprocess.DEVNULL)
            if kill_index % 4 == 0:
                time.sleep(rng.uniform(0, 10))  # Kills the process during start-up.
            else:
                while (
                    count_logged_steps(killed_run) <= last_saved_step + 2 and process.poll() is None
                ):
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 0.8))
            if process.poll() is not None:
                raise SystemExit(f"training exited before the kill, with code {process.returncode}")
            process.kill()
            process.wait()
            interrupted_save_count += any(killed_run.glob("checkpoints/*-tmp*"))
            if max(checkpoints.list_saved_steps(killed_run), default=0) < last_saved_step:
                raise SystemExit(f"the checkpoint of step {last_saved_step} was lost")
        subprocess.run([*command, killed_run], check=True, capture_output=True)
        if read_final_state(killed_run) != read_final_state(baseline_run) or any(
            killed_run.glob("checkpoints/*damaged*")
        ):
            raise SystemExit("the killed run differs from the baseline run")
    print(f"{arguments.kills} kills, {interrupted_save_count} during a save: same log and weights")


if __name__ == "__main__":
    main()
