"""Decomposes a run's translation error, and measures how much exact relations would remove.

python -m benchmarks.relation_errors DATA RUN...

It scores the validation photos that have two or more objects.
"""

import collections
import sys

import numpy as np

from data_pipelines import dataset
from relnet_jax.cli import runtime
from relnet_jax.combiner import combine
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.geometry.transforms.relations import compute_pair_differences, make_pair_mask
from relnet_jax.models import batch_apply
from relnet_jax.models.scene_model import SceneModel


def compute_mean_errors(run_directory: str, split: dataset.Split) -> dict[str, float]:
    """Returns the mean norm of each kind of residual, in metres."""
    evaluator = Evaluator.load(run_directory, split, "poses")
    forward = batch_apply.bind_method(SceneModel.__call__, evaluator.model, evaluator.variables)
    object_counts, errors = split.index["objects"], collections.defaultdict(list)
    for (inputs, labels), *_ in evaluator.load_batches(object_counts * (object_counts > 1), None):
        mask, pair_mask = inputs.mask, make_pair_mask(inputs.mask)
        true_centers = labels.poses.centers_camera
        true_offsets = compute_pair_differences(true_centers)
        prediction = forward(batch_apply.pad_batch(inputs))
        unary = prediction.unary.centers_camera[: len(mask)]
        residuals = np.where(mask[..., None], unary - true_centers, 0)
        mean_residuals = residuals.sum(axis=1) / mask.sum(axis=1, keepdims=True)
        oracle_centers = combine(unary, true_offsets, mask)
        residuals_by_name = {
            "objects: unary": residuals[mask],
            "objects: per-photo mean residual": mean_residuals[np.nonzero(mask)[0]],
            "objects: with true relations": (oracle_centers - true_centers)[mask],
            "pairs: difference of the unaries": compute_pair_differences(residuals)[pair_mask],
        }
        if prediction.relations:
            offsets = prediction.relations.offsets_camera[: len(mask)]
            residuals_by_name |= {
                "objects: combined": (combine(unary, offsets, mask) - true_centers)[mask],
                "pairs: relation head": (offsets - true_offsets)[pair_mask],
            }
        for name, vectors in residuals_by_name.items():
            errors[name].append(np.linalg.norm(vectors, axis=-1))
    return {name: np.concatenate(errors[name]).mean() for name in sorted(errors)}


def main(data: str, *run_directories: str) -> None:
    runtime.set_up_process()
    split = dataset.open_split(data, "val")
    for run_directory in run_directories:
        print(run_directory)
        for name, metres in compute_mean_errors(run_directory, split).items():
            print(f"  {name:48}{metres:.3f} m")


if __name__ == "__main__":
    main(*sys.argv[1:])
