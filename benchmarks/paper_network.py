"""Checks the paper's network against PyTorch's on the same weights, then times both.

python -m benchmarks.paper_network [--json]

It uses a GPU if JAX has one, and needs no TensorFlow. Ratios are PyTorch's time over relnet's.
"""

import argparse
import copy
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

# JAX would otherwise take the GPU memory that PyTorch needs.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import torch

from benchmarks import machine, torch_network
from benchmarks.paper_setup import build_paper_model, make_random_example
from benchmarks.timing import measure_best_seconds
from relnet_jax.cli import runtime
from relnet_jax.layers.compilation import jit_network
from relnet_jax.models.predictor import Predictor, estimate_objects
from relnet_jax.tasks.stages import SCENE
from relnet_jax.training import schedule
from relnet_jax.training.step import create_train_state, make_step

MEMORY_FORMATS = {"channels_last": torch.channels_last, "contiguous": torch.contiguous_format}
Functions = dict[str, Callable[[], Any]]


def log_message(*values: object) -> None:
    print(*values, file=sys.stderr)


class NetworkComparison:
    """The paper's network in JAX and in PyTorch, with identical weights."""

    def __init__(self, dtype: str) -> None:
        self.on_gpu = jax.default_backend() == "gpu"
        self.device = "cuda" if self.on_gpu else "cpu"
        self.config, self.model, variables = build_paper_model(**{"model.dtype": dtype})
        self.variables = calibrate_batch_norm(self.model, variables)
        bins = self.model.labels.rotation_bins, self.model.labels.direction_bins
        self.network = torch_network.Network(self.variables, *bins).to(self.device)
        self.autocast = functools.partial(
            torch.autocast, self.device, torch.bfloat16, dtype == "bfloat16"
        )
        # On a GPU both sides multiply float32 as TF32, which is JAX's default.
        self.tolerance = 0.2 if dtype == "bfloat16" else 0.03 if self.on_gpu else 2e-3
        self.predictor = Predictor(self.model, self.variables)

    def to_tensor(self, array: Any) -> torch.Tensor:
        return torch.tensor(array, device=self.device)

    def make_baselines(
        self, prepare: Callable[[Any], Any] = lambda network: network
    ) -> dict[str, Any]:
        networks = {
            name: prepare(copy.deepcopy(self.network)).set_memory_format(memory_format)
            for name, memory_format in MEMORY_FORMATS.items()
        }
        if self.on_gpu:
            networks["compiled"] = torch.compile(copy.deepcopy(networks["channels_last"]))
        return networks

    def assert_close(self, name: str, actual: Any, reference: torch.Tensor) -> None:
        expected = reference.detach().float().cpu().numpy()
        relative_error = np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)
        log_message(f"  {name} differs from PyTorch's by {relative_error:.1e}")
        if not relative_error < self.tolerance:
            raise SystemExit(
                f"{name} has relative error {relative_error:.1e}, over {self.tolerance}"
            )

    def make_prediction_functions(self, object_count: int) -> Functions:
        inputs = make_random_example(1, object_count, seed=object_count).inputs

        def predict(network: Any) -> list[torch.Tensor]:
            with torch.inference_mode(), self.autocast():
                outputs = network(self.to_tensor(inputs.images), self.to_tensor(inputs.boxes_xyxy))
            return [
                outputs[f"combined_{name}"].cpu() for name in ("translation", "scale", "rotation")
            ]

        networks = self.make_baselines(torch_network.fold_batch_norms)
        functions: Functions = {
            name: functools.partial(predict, network) for name, network in networks.items()
        }
        functions["relnet"] = lambda: jax.device_get(
            self.predictor.apply_method(estimate_objects, inputs)
        )
        poses, reference_outputs = functions["relnet"]().poses, functions["channels_last"]()
        self.assert_close("translation", poses.centers_camera, reference_outputs[0])
        self.assert_close("log-size", np.log(poses.sizes), reference_outputs[1])
        return functions

    def make_training_functions(self, photo_count: int) -> Functions:
        example = make_random_example(photo_count, 5)
        poses = example.labels.poses
        images = self.to_tensor(example.inputs.images)
        boxes = self.to_tensor(example.inputs.boxes_xyxy)
        arrays = {
            "centers": poses.centers_camera,
            "sizes": poses.sizes,
            "rotations": poses.camera_from_object,
        }
        arrays |= {"classes": example.labels.classes, "shape_codes": example.labels.shape_codes}
        labels = {name: self.to_tensor(array) for name, array in arrays.items()}

        def run_torch_step(network: Any, optimizer: torch.optim.Optimizer) -> torch.Tensor:
            optimizer.zero_grad()
            with self.autocast():
                outputs = network(images, boxes)
            loss = network.compute_loss(outputs, labels)
            loss.backward()
            optimizer.step()
            return loss.detach().cpu()

        networks = self.make_baselines()
        functions: Functions = {
            name: functools.partial(
                run_torch_step, network, torch.optim.Adam(network.parameters(), 1e-4, fused=True)
            )
            for name, network in networks.items()
        }
        step = jit_network(make_step(self.model, self.config, SCENE), donate_argnums=0)
        state = create_train_state(self.variables, schedule.get_trained_modules(SCENE, self.config))
        state, example = jax.tree.map(jax.numpy.array, (state, example))
        controls = schedule.Controls(np.float32(1e-4), np.bool_(True), np.int32(0))

        def run_relnet_step() -> Any:
            nonlocal state
            state, report = jax.block_until_ready(step(state, example, controls))
            return report

        report, loss = run_relnet_step(), functions["channels_last"]()
        gradients = [parameter.grad for parameter in networks["channels_last"].parameters()]
        self.assert_close("loss", report.losses["loss"], loss)
        self.assert_close(
            "gradient norm", report.gradient_norm, torch.nn.utils.get_total_norm(gradients)
        )
        return functions | {"relnet": run_relnet_step}

    def count_forward_flops(self, object_count: int) -> int:
        """Counts one photo's multiplications and additions, with direct convolution."""
        from torch.utils.flop_counter import FlopCounterMode

        inputs = make_random_example(1, object_count).inputs
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            copy.deepcopy(self.network).eval()(
                self.to_tensor(inputs.images), self.to_tensor(inputs.boxes_xyxy)
            )
        return counter.get_total_flops()


def calibrate_batch_norm(model: Any, variables: Any) -> Any:
    """Sets the running moments to one batch's, so that every layer affects the inference output."""
    inputs = make_random_example(4, 5).inputs
    _, updated = jax.jit(functools.partial(model.apply, train=True, mutable="batch_stats"))(
        variables, inputs
    )
    old = variables["batch_stats"]
    batch_moments = jax.tree.map(
        lambda new, old: np.asarray(new - 0.9 * old) / 0.1, updated["batch_stats"], old
    )
    return variables | {
        "batch_stats": jax.tree.map(lambda x: np.stack([x[0], np.abs(x[1]) + 1e-4]), batch_moments)
    }


def main() -> None:
    runtime.set_up_process()  # The allocator settings apply to both libraries.
    on_gpu = jax.default_backend() == "gpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only the three ratios")
    parser.add_argument("--batch", type=int, default=24 if on_gpu else 4)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")

    comparison = NetworkComparison(arguments.dtype)
    peak_flops = machine.measure_flops_per_second(arguments.dtype, 8192 if on_gpu else 2048)
    log_message(
        f"{jax.devices()[0].device_kind}: a matrix product runs at {peak_flops / 1e9:.0f} GFLOP/s"
    )
    tasks = {
        "train": (
            functools.partial(comparison.make_training_functions, arguments.batch),
            arguments.batch,
            3 * comparison.count_forward_flops(5),
        ),
        "predict_5": (
            functools.partial(comparison.make_prediction_functions, 5),
            1,
            comparison.count_forward_flops(5),
        ),
        "predict_20": (
            functools.partial(comparison.make_prediction_functions, 20),
            1,
            comparison.count_forward_flops(20),
        ),
    }
    ratios = {}
    for task, (make_functions, photo_count, flops) in tasks.items():
        log_message(task)
        seconds = measure_best_seconds(make_functions(), arguments.rounds, min_seconds=0.5)
        utilization = flops * photo_count / seconds["relnet"] / peak_flops
        ratios[task] = round(min(seconds[name] for name in MEMORY_FORMATS) / seconds["relnet"], 2)
        log_message(
            "  ms per photo:",
            ", ".join(
                f"{name} {1e3 * total_seconds / photo_count:.1f}"
                for name, total_seconds in seconds.items()
            ),
        )
        log_message(
            f"  {flops / 1e9:.1f} GFLOP per photo (direct convolution): {utilization:.0%} of peak"
        )
    print(
        json.dumps(ratios)
        if arguments.json
        else "\n".join(f"{task}: {ratio}x eager PyTorch" for task, ratio in ratios.items())
    )


if __name__ == "__main__":
    main()
