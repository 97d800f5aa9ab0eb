"""The training loop. It reads batches through `TrainingData` and knows no data set."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from relnet_jax import distributed, files, progress
from relnet_jax.errors import Interrupted
from relnet_jax.layers.compilation import jit_network
from relnet_jax.models.scene_model import Variables
from relnet_jax.serialization import checkpoints, manifest
from relnet_jax.serialization.manifest import Run
from relnet_jax.structures import Batch, Example
from relnet_jax.tasks.stages import SCENE, Stage
from relnet_jax.training import logs, resumption, schedule
from relnet_jax.training.batch_spec import TrainingData, load_phase_batches
from relnet_jax.training.monitor import (
    CheckpointTimer,
    StepMonitor,
    StepResult,
    capture_stop_signals,
)
from relnet_jax.training.step import Step, StepReport, TrainState, make_step

CheckpointCallback = Callable[[Run, Variables, int], None]


def train(
    config: ConfigDict,
    data: TrainingData,
    directory: files.PathLike,
    init_from: files.PathLike | None = None,
    before_checkpoint: CheckpointCallback | None = None,
) -> Run:
    """Trains on any source of batches. `runner.train_model` documents the arguments and errors."""
    batch_rows = distributed.get_local_batch_rows(config.batch_size, config.optimizer.accumulate)
    # Refuses a foreign directory before a lock file is created in it.
    resumption.read_previous_run(directory)
    is_primary = distributed.is_primary_host()
    with contextlib.ExitStack() as stack:
        check_lock = stack.enter_context(files.lock_directory(directory)) if is_primary else None
        run, state, start_step = resumption.start_or_resume_run(config, data, directory, init_from)
        if start_step == config.steps:
            progress.print_notice(f"{directory}: already trained for {start_step} steps")
            return run
        log = stack.enter_context(logs.open_log(directory, start_step)) if is_primary else None

        def save_checkpoint(step: int, state: TrainState, is_scheduled: bool) -> None:
            nonlocal run
            if before_checkpoint and is_scheduled:
                before_checkpoint(run, jax.tree.map(np.array, state.variables), step)
            if log and check_lock:
                check_lock()
                log.sync()
            checkpoints.save_checkpoint(directory, step, state._asdict())
            if not run.has_saved_checkpoint:
                run = dataclasses.replace(run, has_saved_checkpoint=True)
                if is_primary:
                    manifest.write_run(directory, run)

        monitor = StepMonitor(log)
        state = distributed.replicate_tree(state)
        for phase, group in itertools.groupby(run.stages, lambda stage: stage.phase):
            stages = list(group)
            if steps := range(max(stages[0].start, start_step), stages[-1].stop):
                batches = load_phase_batches(run, phase, state.variables, data, steps, batch_rows)
                step_function = make_step(run.build_model(), config, phase, data.has_shapes)
                state = _run_phase(
                    config, step_function, stages, state, batches, steps, monitor, save_checkpoint
                )
    return run


def _run_phase(
    config: ConfigDict,
    step_function: Step,
    stages: list[Stage],
    state: TrainState,
    batches: Iterator[Batch],
    steps: range,
    monitor: StepMonitor,
    save_checkpoint: Callable[[int, TrainState, bool], None],
) -> TrainState:
    """Runs `steps` of the phase that consists of `stages`, and returns the final state."""

    @functools.partial(
        jit_network, donate_argnums=0, out_shardings=distributed.make_replicated_sharding()
    )
    def train_step(
        state: TrainState,
        example: Example,
        controls: schedule.Controls,
        save_requests: Array,
        subsampled: Array,
    ) -> tuple[TrainState, StepReport, Array, Array]:
        # Signals and timers are per host. Reducing the requests here makes all hosts save together.
        return *step_function(state, example, controls), save_requests.any(), subsampled.mean()

    with contextlib.ExitStack() as stack:
        stop_requested = stack.enter_context(capture_stop_signals())
        sharded_batches = distributed.prefetch_items(
            (batch, distributed.shard_batch((batch.example, batch.subsampled))) for batch in batches
        )
        stack.enter_context(contextlib.closing(sharded_batches))
        if distributed.is_primary_host():
            title = "Training" if stages[0].phase == SCENE else "Training shapes"
            sharded_batches = progress.track_progress(
                sharded_batches, title, steps.stop - stages[0].start, steps.start - stages[0].start
            )
            stack.enter_context(contextlib.closing(sharded_batches))

        # Reading each result one step late keeps the devices busy. A single CPU device gains
        # nothing from that, and would hold the scratch memory of two steps.
        max_pending = 0 if jax.default_backend() == "cpu" and jax.device_count() == 1 else 1
        pending_results: list[StepResult] = []
        was_save_requested: Array | bool = False
        timer = CheckpointTimer()
        for step, (batch, (example, subsampled)) in enumerate(sharded_batches, steps.start + 1):
            stage = next(stage for stage in stages if step <= stage.stop)
            controls = schedule.get_controls(config, stages, stage, step - 1)
            local_request = stop_requested.is_set() or timer.is_overdue()
            requests = distributed.shard_batch(np.full(jax.local_device_count(), local_request))
            state, report, is_save_requested, subsampled_fraction = train_step(
                state, example, controls, requests, subsampled
            )
            timer.start()
            learning_rate = float(controls.learning_rate)
            pending_results.append(
                StepResult(step, stage.name, learning_rate, batch, report, subsampled_fraction)
            )

            is_scheduled = step % config.checkpoint_every == 0 or step == steps.stop
            should_save = is_scheduled or bool(was_save_requested)
            was_save_requested = False if should_save else is_save_requested
            while len(pending_results) > (0 if should_save else max_pending):
                monitor.record_step(pending_results.pop(0))
            if should_save:
                with timer.measure_save():
                    save_checkpoint(step, state, is_scheduled)
                if distributed.is_true_on_any_host(stop_requested.is_set()) and step < config.steps:
                    raise Interrupted(f"stopped after step {step}; the same command resumes")
    return state
