"""Measures the input pipeline and the feature cache at 480x640.

python -m benchmarks.training_data DIRECTORY

It writes over 1 GB of data sets and runs into DIRECTORY, reusing the data sets that are there.
"""

import argparse
import dataclasses
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import machine
from data_pipelines import batches, dataset, sampler, writer
from data_pipelines.annotations import Source
from data_pipelines.sources.rooms import rooms_source
from relnet_jax.cli import runtime

BATCH_SIZE = 24
DISTINCT_PHOTO_COUNT = 16


def write_datasets(directory: Path) -> None:
    """Writes data sets that repeat a few rendered rooms; duplicates cost the same to read."""
    rooms = rooms_source(2 * DISTINCT_PHOTO_COUNT)
    with_maps = [rooms.load(key) for key in rooms.splits["train"][:DISTINCT_PHOTO_COUNT]]
    # Writing the maps is slow, so only the first set has them.
    without_maps = [
        dataclasses.replace(photo, instance_map=None, depth=None, normals_camera=None)
        for photo in with_maps
    ]
    for name, photos, count in (
        ("with_maps", with_maps, 48),
        ("500_records", without_maps, 500),
        ("5000_records", without_maps, 5000),
    ):
        keys = (photos * count)[:count]
        writer.prepare(
            Source({"count": count}, rooms.classes, {"train": keys}, lambda photo: photo),
            directory / name,
        )


def measure_input_pipeline(data: Path, photo_count: int) -> tuple[float, float]:
    """Returns decoded examples per second after the first batch, and the peak memory in MB."""
    runtime.retain_freed_memory()
    split = dataset.open_split(data, "train")
    steps = range(photo_count // BATCH_SIZE)
    plans = sampler.plan_training_batches(
        [split], [1], steps, range(BATCH_SIZE), BATCH_SIZE, 5, True, 0
    )
    stream = batches.load_batches(
        [split], plans, batches.LoadOptions(split.classes, (480, 640), images=True, voxels=True)
    )
    next(stream)
    start = time.perf_counter()
    count = sum(len(batch.names) for batch in stream)
    rate = count / (time.perf_counter() - start)
    return rate, machine.read_peak_megabytes()


def measure_training_speed(directory: Path, run_name: str, steps: int, *options: str) -> float:
    """Returns the examples per second of `relnet train --config paper`, in its joint stage."""
    run_name += time.strftime("-%Y%m%d-%H%M%S")  # A finished run would not be timed again.
    argv = [
        "--config",
        "paper",
        "--data",
        directory / "with_maps",
        "--workdir",
        directory / run_name,
        f"--config.steps={steps}",
    ]
    environment = os.environ | {"RELNET_CACHE": str(directory / "cache")}
    subprocess.run(
        [sys.executable, "-m", "relnet_jax", "train", *argv, *options], env=environment, check=True
    )
    entries = map(json.loads, (directory / run_name / "metrics.jsonl").read_text().splitlines())
    return BATCH_SIZE / statistics.median(
        entry["seconds"] for entry in entries if entry["stage"] == "joint"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    write_datasets(directory)
    record_bytes = (
        sum(path.stat().st_size for path in (directory / "with_maps").glob("*tfrecord*")) / 48
    )
    print(f"A record with maps has {record_bytes / 1e6:.2f} MB")
    for name, photo_count in ("with_maps", 2000), ("500_records", 500), ("5000_records", 5000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            rate, peak_mb = executor.submit(
                measure_input_pipeline, directory / name, photo_count
            ).result()
        print(f"{name}: {rate:.0f} examples per second, {peak_mb:.0f} MB peak")
    full_rate = measure_training_speed(directory, "full", 7)
    peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    cached_rate = measure_training_speed(
        directory,
        "cached",
        20,
        "--config.model.backbone.frozen=true",
        "--config.schedule.autoencoder=0.05",
    )
    print(f"Full training: {full_rate:.1f} examples per second, {peak_gb:.1f} GB peak")
    print(
        f"On cached features: {cached_rate:.1f} examples per second, {cached_rate / full_rate:.1f}x"
    )


if __name__ == "__main__":
    main()
