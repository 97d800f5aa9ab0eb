"""The trainings that the pose tables compare, and the compute budgets of every experiment."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ml_collections import ConfigDict

from relnet_jax import configuration
from relnet_jax.configs import laptop
from relnet_jax.tasks.poses.scoring import format_lambda_name

FINE_TUNING_EPOCHS = 16
LAMBDAS = (0.25, 0.5, 2.0, 4.0, 8.0)
REFERENCE = "relnet"
UNSEEN_CLASS = "sofa"  # The class whose shapes the comparison of coordinate frames withholds.


class TrainingSpec(NamedTuple):
    """A named config, and the overrides that take precedence over the user's."""

    config_name: str
    overrides: Mapping[str, str] = {}


class RowSpec(NamedTuple):
    """A row of a pose table. Rows that differ only in `estimate` share one training."""

    training: str
    estimate: str = "combined"


class Budget(NamedTuple):
    """The amount of data and training in an experiment.

    Attributes:
        scene_count: The number of rooms to generate.
        seed_count: The default number of seeds per training.
        adapt_config: Transforms each config before overrides are applied.
        steps: Replaces the config's `steps`.
        epochs: Replaces the config's `steps` by this many passes over the training photos.
        test_photo_count: Limits shape evaluation to the first photos of the test split.
    """

    scene_count: int
    seed_count: int = 1
    adapt_config: Callable[[ConfigDict], ConfigDict] = lambda config: config
    steps: int | None = None
    epochs: int | None = None
    test_photo_count: int | None = None


POSE_BUDGETS = {
    "laptop": Budget(scene_count=5000, seed_count=3, adapt_config=laptop.shrink_config),
    # As many rooms as SUNCG has images. Eight epochs on ground-truth boxes, and two on proposals.
    "paper": Budget(scene_count=550_000, epochs=10),
}
SHAPE_BUDGETS = {
    "laptop": Budget(scene_count=2000, test_photo_count=150),
    "paper": Budget(scene_count=100_000, steps=100_000),
}

# The reference model with one component disabled.
ABLATIONS = {
    "no_coordinates": TrainingSpec(REFERENCE, {"model.coordinates": "false"}),
    "no_union_box": TrainingSpec(REFERENCE, {"model.union_box": "false"}),
    "no_union_masks": TrainingSpec(REFERENCE, {"model.union_masks": "false"}),
}

# The last row of each table is the one that the others are compared with.
MODEL_ROWS = {name: RowSpec(name) for name in ("factored3d", "interaction_net", "gcn", REFERENCE)}
COMBINATION_ROWS = {
    "multitask": RowSpec("multitask", "unary"),
    "combine_test": RowSpec("multitask"),
    "combine_train": RowSpec(REFERENCE, "unary"),
    "combine_both": RowSpec(REFERENCE),
}
ABLATION_ROWS = (
    {name: RowSpec(name) for name in ABLATIONS}
    | {name: RowSpec(REFERENCE, name) for name in map(format_lambda_name, LAMBDAS)}
    | {REFERENCE: RowSpec(REFERENCE)}
)


def count_steps(epochs: int, photo_count: int, batch_size: int) -> int:
    """Returns the number of steps in `epochs` passes over `photo_count` photos, rounded up."""
    return -(-epochs * photo_count // batch_size)


def make_training_config(
    spec: TrainingSpec,
    budget: Budget,
    overrides: Mapping[str, str],
    photo_count: int = 1,
    seed: int = 0,
) -> ConfigDict:
    """Builds the config of one training run.

    Args:
        spec: The training.
        budget: Adapts the config, and sets `steps` unless `overrides` does.
        overrides: The user's overrides, by dotted key.
        photo_count: The number of training photos, which converts `budget.epochs` to steps.
        seed: An offset to the config's seed.

    Returns:
        The config.

    Raises:
        InputError: If an override has an unknown key or an invalid value.
    """
    config = budget.adapt_config(configuration.load_config(spec.config_name))
    config.steps = budget.steps or config.steps
    config = configuration.apply_overrides(config, {**overrides, **spec.overrides})
    if budget.epochs and "steps" not in overrides:
        config.steps = count_steps(budget.epochs, photo_count, config.batch_size)
    config.seed += seed
    return config
