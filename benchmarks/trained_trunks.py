"""Tests whether trained trunks and more rooms restore the paper's gains, with SUNCG's cameras.

    python -m benchmarks.trained_trunks results.jsonl

It is sized for one GPU and 16 cores, and needs no TensorFlow. Rooms are generated while the GPU
trains, and `--time-limit` decides the number of steps and the size of the larger training set.
"""

import argparse
import contextlib
import functools
import io
import itertools
import json
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from PIL import Image
from relnet_jax.configs import laptop

from data_pipelines.sources.rooms import rooms_source
from data_pipelines.sources.rooms.class_names import CLASSES
from relnet_jax import combiner, configuration
from relnet_jax.experiments import statistics
from relnet_jax.geometry.transforms.cameras import mirror_view
from relnet_jax.layers.compilation import jit_network
from relnet_jax.models.backbone import load_pretrained_backbone
from relnet_jax.models.label_space import LabelSpace, fit_label_space
from relnet_jax.models.scene_model import Variables, initialize_variables
from relnet_jax.structures import Example, Inputs, Labels, Poses
from relnet_jax.tasks import build_model
from relnet_jax.tasks.poses import scoring
from relnet_jax.tasks.stages import SCENE
from relnet_jax.training import schedule
from relnet_jax.training.step import TrainState, create_train_state, make_step
from relnet_jax.tree_utils import concatenate_rows, select_rows

# Each row's compiled program. The step of multitask is RelNet's with the joint flag off.
PROGRAM_BY_ROW = {"factored3d": "factored3d", "multitask": "relnet", "relnet": "relnet"}
LEARNING_RATES = {"frozen": 4e-3, "trained": 1e-3}
CAPACITY = 40
MIRROR_X = np.array([-1, 1, 1], np.float32)
GENERATION_TIMEOUT_S = 60
TIME_MARGIN = 1.1
METRIC_KEYS = [
    f"{metric}_{statistic}"
    for metric in ("translation", "rotation", "scale")
    for statistic in ("mean", "median", "within")
]


def initialize_worker() -> None:
    """Keeps a generator process off the GPU, and below the training process in priority."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.nice(19)


def generate_example(image_size: tuple[int, int], key: tuple[str, int]) -> Example:
    """Returns one room as a batch of one, with its scored objects padded to `CAPACITY`."""
    photo = rooms_source(1, image_size=image_size, cameras="suncg").load(key)
    objects = [item for item in photo.objects if not item.ignored][:CAPACITY]

    def pad_objects(values: Sequence[Any], dtype: type = np.float32) -> Any:
        padding = [np.zeros_like(values[0])] * (CAPACITY - len(values))
        return np.array([[*values, *padding]], dtype)

    inputs = Inputs(
        np.array([photo.intrinsics], np.float32),  # type: ignore[arg-type]
        pad_objects([item.box_xyxy for item in objects]),
        pad_objects([True] * len(objects), bool),
        np.array([Image.open(io.BytesIO(photo.image))]),  # type: ignore[arg-type]
    )
    labels = Labels(
        pad_objects([CLASSES.index(item.label) for item in objects], np.int32),
        Poses._make(map(pad_objects, zip(*(item.pose for item in objects), strict=True))),
        pad_objects([int(item.symmetry) for item in objects], np.int32),
        pad_objects([False], bool),
    )
    return Example(inputs, labels)


def mirror_example(example: Any) -> Example:
    """Returns the horizontally flipped batch of one."""
    inputs, labels = example
    intrinsics, boxes = mirror_view(
        inputs.intrinsics[0], inputs.boxes_xyxy[0], inputs.images.shape[2]
    )
    centers, sizes, rotations = labels.poses
    poses = Poses(centers * MIRROR_X, sizes, MIRROR_X[:, None] * rotations * MIRROR_X)
    return Example(
        Inputs._make([intrinsics[None], boxes[None], inputs.mask, None, None, None]),
        labels._replace(poses=poses),
    )


def upload_training_set(examples: Sequence[Example]) -> tuple[Any, Example]:
    """Returns the images, and the labels of all photos followed by those of their mirror images."""
    stacked = concatenate_rows(examples)
    unflipped = stacked._replace(inputs=stacked.inputs._replace(images=None))
    both = concatenate_rows([unflipped, *map(mirror_example, examples)])
    return jax.device_put((stacked.inputs.images, both))


@functools.partial(jax.jit, static_argnames="object_count")
def gather_batches(
    images: Any, examples: Example, indices: Any, key: Any, object_count: int
) -> Any:
    """Gathers the photos at `indices`, `[steps, batch]`, each with a random subset of objects."""
    inputs, labels = select_rows(examples, indices)
    pixels = images[indices % len(images)]
    is_flipped = (indices >= len(images))[..., None, None, None]
    order = jnp.argsort(jax.random.uniform(key, inputs.mask.shape) - inputs.mask)
    steps, photos, _ = np.indices((*indices.shape, 1))
    boxes, mask, labels = select_rows(
        (inputs.boxes_xyxy, inputs.mask, labels), (steps, photos, order[..., :object_count])
    )
    pixels = jnp.where(is_flipped, pixels[..., ::-1, :], pixels)
    return Example(Inputs(inputs.intrinsics, boxes, mask, pixels), labels)


def make_config(row: str, trunks: str, overrides: dict[str, str]) -> ConfigDict:
    """Returns the row's `laptop` config, with frozen or trained trunks."""
    config = laptop.shrink_config(configuration.load_config(row))
    config.update(
        model={"dtype": "bfloat16", "backbone": {"frozen": trunks == "frozen"}},
        optimizer={"learning_rate": LEARNING_RATES[trunks]},
    )
    return configuration.apply_overrides(config, overrides)


class Program:
    """The compiled training and prediction of one architecture, and its initial variables."""

    def __init__(self, config: ConfigDict, labels: LabelSpace, chunk_steps: int) -> None:
        self.config, self.chunk_steps = config, chunk_steps
        self.model = build_model(config.model, labels)
        step = make_step(self.model, config, SCENE, data_has_shapes=False)
        self.train_chunk = jit_network(
            lambda state, steps: jax.lax.scan(
                lambda state, inputs: step(state, *inputs), state, steps
            ),
            donate_argnums=0,
        )
        self.predict_poses = jit_network(self._predict_poses)

    def _predict_poses(self, variables: Variables, inputs: Inputs) -> dict[str, Poses]:
        heads = self.model.pose_heads
        prediction: Any = self.model.apply(variables, inputs)
        # The default solver's SVD is not batched on a GPU above 32 objects.
        combine = functools.partial(combiner.combine, solver="cholesky")
        return {
            "unary": heads.decode_poses(prediction.unary),
            "combined": heads.decode_poses(heads.combine_estimates(prediction, inputs, combine)),
        }

    def initialize_variables(self, seed: int) -> Variables:
        variables = initialize_variables(self.model, seed, self.config.data.image_size)
        return load_pretrained_backbone(variables, self.config.model.backbone)

    def train(self, config: ConfigDict, variables: Variables, data: Any) -> tuple[Variables, int]:
        """Returns the variables after `config.steps`, and the count of non-finite steps."""
        modules = schedule.get_trained_modules(SCENE, config, False)
        state: TrainState = jax.device_put(create_train_state(variables, modules))
        stages = schedule.plan_stages(config, train_autoencoder=False)
        controls = [
            schedule.get_controls(config, stages, stage, step)
            for stage in stages
            for step in range(stage.start, stage.stop)
        ]
        columns = schedule.Controls._make(map(np.array, zip(*controls, strict=True)))
        rng, photo_count = np.random.default_rng(config.seed), len(data[0])
        sample_count = config.steps * config.batch_size
        epochs = [rng.permutation(photo_count) for _ in range(-(-sample_count // photo_count))]
        indices = np.concatenate(epochs)[:sample_count].reshape(config.steps, -1)
        indices += photo_count * rng.integers(2, size=indices.shape)
        applied = []
        for start in range(0, config.steps, self.chunk_steps):
            chunk = slice(start, start + self.chunk_steps)
            key = jax.random.key(rng.integers(2**31))
            batches = gather_batches(*data, indices[chunk], key, config.data.max_objects)
            state, report = self.train_chunk(state, (batches, select_rows(columns, chunk)))
            applied.append(report.applied)
        return state.variables, int(np.sum(~np.array(applied)))

    def evaluate(self, variables: Variables, batches: Sequence[Example]) -> scoring.PoseResults:
        """Returns the errors of the unary and combined estimates for every scored object."""
        estimates = [self.predict_poses(variables, batch.inputs) for batch in batches]
        masks_and_labels = [(batch.inputs.mask, batch.labels) for batch in batches]
        mask, labels = concatenate_rows(jax.device_get(masks_and_labels))
        ground_truth, photos = select_rows(labels, mask), np.nonzero(mask)[0]
        errors = {
            name: scoring.compute_errors(
                select_rows(poses, mask), ground_truth.poses, ground_truth.symmetries
            )
            for name, poses in concatenate_rows(jax.device_get(estimates)).items()
        }
        return scoring.PoseResults(
            photos, ground_truth.classes, mask.sum(axis=1)[photos] - 1, errors
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a JSON-lines file to append to")
    parser.add_argument("--time-limit", type=float, default=560, help="seconds")
    parser.add_argument("--rooms", type=int, nargs=3, default=[3500, 500, 1500], help="per split")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--chunk-steps", type=int, default=50, help="steps per compiled call")
    parser.add_argument("--max-steps", type=int, default=20_000)
    parser.add_argument("--evaluation-batch", type=int, default=50)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--config", nargs="*", default=[], metavar="KEY=VALUE")
    return parser.parse_args()


def main() -> None:
    arguments, start_time = parse_arguments(), time.monotonic()
    overrides = dict(text.split("=") for text in arguments.config)
    chunk_steps, seeds = arguments.chunk_steps, range(arguments.seeds)
    base = make_config("relnet", "frozen", overrides)

    def write_record(**record: Any) -> None:
        line = json.dumps({"seconds": round(time.monotonic() - start_time, 1), **record})
        with arguments.output.open("a") as file:
            print(line, file=file)
        print(line[:200], flush=True)

    train_count, val_count, test_count = arguments.rooms
    keys = [
        *itertools.product(["train"], range(train_count)),
        *itertools.product(["val"], range(val_count)),
        *itertools.product(["test"], range(test_count)),
        *itertools.product(["train"], range(train_count, 30 * train_count)),
    ]
    pool = multiprocessing.get_context("spawn").Pool(arguments.workers, initialize_worker)
    rooms = pool.imap(functools.partial(generate_example, base.data.image_size), keys)

    def read_rooms(count: int) -> list[Example]:
        return [rooms.next(GENERATION_TIMEOUT_S) for _ in range(count)]

    # The bins are constants of the compiled programs, so compilation waits for these rooms alone.
    examples = read_rooms(min(train_count, 700))
    bin_counts = base.model.rotation_bins, base.model.direction_bins
    labels = fit_label_space(examples, CLASSES, False, *bin_counts)
    write_record(device=jax.devices()[0].device_kind, jax=jax.__version__, config=base.to_dict())
    names = sorted(set(PROGRAM_BY_ROW.values()), reverse=True)
    programs = {
        (name, trunks): Program(make_config(name, trunks, overrides), labels, chunk_steps)
        for name, trunks in itertools.product(names, LEARNING_RATES)
    }

    @functools.cache
    def get_variables(name: str, seed: int) -> Variables:
        return programs[name, "frozen"].initialize_variables(seed)

    def train_row(row: str, trunks: str, seed: int, steps: int, data: Any) -> tuple[Variables, int]:
        config, name = make_config(row, trunks, overrides), PROGRAM_BY_ROW[row]
        config.update(seed=seed, steps=steps)
        return programs[name, trunks].train(config, get_variables(name, seed), data)

    def upload_batches(photos: Sequence[Example]) -> list[Example]:
        groups = itertools.batched(photos, arguments.evaluation_batch)
        return [jax.device_put(concatenate_rows(group)) for group in groups]

    def evaluate_row(row: str, variables: Variables, batches: list[Example]) -> scoring.PoseResults:
        return programs[PROGRAM_BY_ROW[row], "frozen"].evaluate(variables, batches)

    with ThreadPoolExecutor(16) as threads:
        sample = examples[: arguments.evaluation_batch]
        data, batches = upload_training_set(sample), upload_batches(sample)
        list(threads.map(get_variables, names, itertools.repeat(0)))
        jobs: list[Any] = [
            threads.submit(train_row, *key, 0, chunk_steps, data) for key in programs
        ]
        for name in names:
            variables = jax.device_put(get_variables(name, 0))
            jobs.append(threads.submit(evaluate_row, name, variables, batches))
            jobs += [threads.submit(get_variables, name, seed) for seed in seeds[1:]]
        for job in jobs:
            job.result()
    write_record(event="compiled")

    # The per-step time is the difference between a run of three chunks and a run of one.
    step_seconds = {}
    for name, trunks in programs:
        times = [time.monotonic()]
        for chunk_count in 1, 3:
            train_row(name, trunks, 0, chunk_count * chunk_steps, data)
            times.append(time.monotonic())
        step_seconds[name, trunks] = abs(np.diff(times, 2).item()) / (2 * chunk_steps)
    examples += read_rooms(train_count - len(examples))
    splits = {"val": upload_batches(read_rooms(val_count))}
    splits["test"] = upload_batches(read_rooms(test_count))
    write_record(step_seconds={" ".join(key): value for key, value in step_seconds.items()})

    def fit_steps(conditions: Sequence[str], max_steps: int) -> int:
        """Returns the steps per run with which every run of `conditions` ends within the limit."""
        runs = list(itertools.product(PROGRAM_BY_ROW.values(), conditions)) * len(seeds)
        # Each run takes about a second to upload and to evaluate.
        remaining = arguments.time_limit - (time.monotonic() - start_time) - len(runs)
        steps = min(remaining / TIME_MARGIN / sum(step_seconds[run] for run in runs), max_steps)
        return max(int(steps // chunk_steps), 1) * chunk_steps

    def run_condition(trunks: str, steps: int, data: Any) -> None:
        condition = {"trunks": trunks, "rooms": len(data[0]), "steps": steps}
        cells: dict[str, list[Any]] = {row: [] for row in PROGRAM_BY_ROW}
        for seed, row in itertools.product(seeds, PROGRAM_BY_ROW):
            run_start = time.monotonic()
            variables, skipped_steps = train_row(row, trunks, seed, steps, data)
            step_seconds[PROGRAM_BY_ROW[row], trunks] = (time.monotonic() - run_start) / steps
            scores: dict[str, Any] = {}
            for split, batches in splits.items():
                results = evaluate_row(row, variables, batches)
                statistics_by_estimate = {
                    name: statistics.make_pose_statistics(results, name) for name in results.errors
                }
                weights = np.ones(results.photos.max() + 1)
                scores[split] = {"objects": int(np.sum(results.neighbor_counts > 0))} | {
                    name: {key: round(estimate_statistics[key](weights), 4) for key in METRIC_KEYS}
                    for name, estimate_statistics in statistics_by_estimate.items()
                }
            cells[row].append(statistics_by_estimate["unary" if row == "multitask" else "combined"])
            write_record(**condition, row=row, seed=seed, skipped_steps=skipped_steps, **scores)
        for row in "multitask", "relnet":
            pair = {"factored3d": cells["factored3d"], row: cells[row]}
            differences = statistics.bootstrap_differences(
                pair, METRIC_KEYS[::3], np.arange(test_count)
            )
            write_record(**condition, row=row, test_minus_factored3d=differences["factored3d"])

    steps = fit_steps(["frozen", "trained", "trained"], min(base.steps, arguments.max_steps))
    data = upload_training_set(examples)
    for trunks in LEARNING_RATES:
        run_condition(trunks, steps, data)
    with contextlib.suppress(multiprocessing.TimeoutError, StopIteration):
        while True:
            examples.append(rooms.next(0))
    pool.terminate()
    data = upload_training_set(examples)
    run_condition("trained", fit_steps(["trained"], arguments.max_steps), data)


if __name__ == "__main__":
    main()
