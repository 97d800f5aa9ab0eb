"""Scores the combiner on real furniture arrangements, under simulated noise of known size.

python -m benchmarks.combiner_accuracy LAYOUTS.json[.gz]

The file is Omni3D JSON; only the objects' centres are read.
"""

import argparse
import collections
import gzip
import json
from pathlib import Path

import numpy as np
from scipy.stats import norm

from relnet_jax.combiner import combine, combine_robust, posterior_std

UNARY_STD_M = (0.05, 0.6)  # Each estimate's standard deviation is log-uniform in its range.
PAIR_STD_M = (0.03, 0.6)
OUTLIER_STD_M = 3.0
CONFIDENCE_LEVELS = (0.5, 0.9, 0.99)


def read_layouts(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the padded centres of the rooms with two or more objects, and their mask."""
    centers_by_image = collections.defaultdict(list)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        for annotation in json.load(file)["annotations"]:
            centers_by_image[annotation["image_id"]].append(annotation["center_cam"])
    layouts = [centers for centers in centers_by_image.values() if len(centers) > 1]
    object_counts = np.array([len(centers) for centers in layouts])
    mask = np.arange(object_counts.max()) < object_counts[:, None]
    padded = np.zeros((*mask.shape, 3))
    padded[mask] = np.concatenate(layouts)
    return padded, mask


def simulate_estimates(
    true_centers: np.ndarray, mask: np.ndarray, outlier_fraction: float
) -> dict[str, object]:
    """Combines noisy estimates of `true_centers`, with `outlier_fraction` of the pairs corrupted.

    Returns:
        `errors`, each method's per-object distance in metres, and `coverage`, the fraction of
        coordinates inside the interval of `posterior_std` at each of `CONFIDENCE_LEVELS`.
    """
    rng = np.random.default_rng(0)

    def add_noise(
        values: np.ndarray, std_range: tuple[float, float]
    ) -> tuple[np.ndarray, np.ndarray]:
        std = np.exp(rng.uniform(*np.log(std_range), values.shape[:-1]))
        return values + std[..., None] * rng.normal(size=values.shape), std**-2

    unary, unary_precision = add_noise(true_centers, UNARY_STD_M)
    relative, pair_precision = add_noise(
        true_centers[:, None] - true_centers[:, :, None], PAIR_STD_M
    )
    is_outlier = rng.random(pair_precision.shape) < outlier_fraction
    relative[is_outlier] += OUTLIER_STD_M * rng.normal(size=(is_outlier.sum(), 3))

    weighted_arguments = unary, relative, mask, 1.0, unary_precision, pair_precision, "cholesky"
    estimates = {
        "Unary": unary,
        "Eq. 1": combine(unary, relative, mask, solver="cholesky"),
        "Weighted": combine(*weighted_arguments),
        "Weighted, robust": combine_robust(*weighted_arguments),
    }
    residuals = {name: (np.asarray(x) - true_centers)[mask] for name, x in estimates.items()}
    z_scores = np.abs(residuals["Weighted"]) / np.asarray(posterior_std(*weighted_arguments))[mask]
    return {
        "errors": {name: np.linalg.norm(residual, axis=1) for name, residual in residuals.items()},
        "coverage": [np.mean(z_scores < norm.ppf((1 + level) / 2)) for level in CONFIDENCE_LEVELS],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", type=Path)
    true_centers, mask = read_layouts(parser.parse_args().layouts)
    results = {
        "No outliers": simulate_estimates(true_centers, mask, 0),
        "10% outliers": simulate_estimates(true_centers, mask, 0.1),
    }
    print(f"{len(mask)} rooms, {mask.sum()} objects\n")
    print("| Error (m): median / mean / 99th percentile |", " | ".join(results), "|\n|---|---|---|")
    for name in results["No outliers"]["errors"]:
        errors = (result["errors"][name] for result in results.values())
        cells = (
            f"{np.median(error):.3f} / {error.mean():.3f} / {np.percentile(error, 99):.2f}"
            for error in errors
        )
        print(f"| {name} |", " | ".join(cells), "|")
    print("\n| Interval of `posterior_std` |", " | ".join(results), "|\n|---|---|---|")
    for index, level in enumerate(CONFIDENCE_LEVELS):
        cells = (f"{result['coverage'][index]:.1%}" for result in results.values())
        print(f"| {level:.0%} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
