"""`reproduce_tables`, the function behind `relnet reproduce`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from etils import epath

from relnet_jax import distributed, files
from relnet_jax.errors import InputError
from relnet_jax.experiments import paper_results, pose_tables, reports, runner, shape_tables, specs
from relnet_jax.experiments.pose_experiment import PoseExperiment
from relnet_jax.experiments.shape_experiment import ShapeExperiment
from relnet_jax.output_ownership import require_table_replaceable

# Any of these marks an output directory as an earlier call's, which may be resumed.
_WORKING_DIRECTORIES = "runs", "data", "shape_data", "other_models"


def reproduce_tables(
    table: str,
    output_directory: files.PathLike,
    *,
    data: files.PathLike | None = None,
    budget: str = "laptop",
    seed_count: int | None = None,
    scene_count: int | None = None,
    overrides: Mapping[str, str] | None = None,
    detections: files.PathLike | None = None,
    real_data: files.PathLike | None = None,
    real_detections: files.PathLike | None = None,
    poses_from: files.PathLike = "shipped",
    other_assets: Sequence[Path] | None = None,
    asset_front: str | None = None,
    on_table_written: Callable[[reports.Table], None] | None = None,
) -> list[reports.Table]:
    """Trains and evaluates the runs that a table needs, and writes the table. Resumes if rerun.

    Args:
        table: `"table1"` to `"table4"`, `"ablations"`, `"all"` for all of these, or `"shapes"`.
        output_directory: Receives the tables, figures, runs and generated data.
        data: A prepared data set. By default rooms are generated.
        budget: `"laptop"` or `"paper"`.
        seed_count: The number of seeds per row. The default depends on `budget`.
        scene_count: The number of rooms to generate. The default depends on `budget`.
        overrides: Config overrides for every training, by dotted key.
        detections: COCO results on the test split of `data`, for Table 2.
        real_data: A prepared set of real photos to fine-tune on, for `table1_real` and Table 4.
        real_detections: COCO results on the test split of `real_data`.
        poses_from: For `"shapes"`, the model that provides Mesh R-CNN's pose heads.
        other_assets: For `"shapes"`, furniture models to evaluate on and never train on.
        asset_front: The axis that the fronts of `other_assets` face. Inferred by default.
        on_table_written: Called on the primary host as soon as each table's files are written.

    Returns:
        The tables, in the order written.

    Raises:
        InputError: If the arguments conflict, the data is unsuitable, or `output_directory` holds
            unrelated files or runs with other settings.
    """
    if not real_data and (table == "table4" or real_detections):
        raise InputError("table4 and `real_detections` require `real_data`, a set of real photos")
    if data and scene_count:
        raise InputError("`scene_count` applies to generated rooms, not to `data`")
    budgets = specs.SHAPE_BUDGETS if table == "shapes" else specs.POSE_BUDGETS
    if budget not in budgets:
        raise InputError(f"budget must be one of {', '.join(budgets)}, got {budget!r}")
    limits = budgets[budget]
    directory, overrides = epath.Path(output_directory), overrides or {}
    titles = _select_tables(table, has_real_data=bool(real_data))
    _check_output_directory(directory, titles)
    scene_count, seed_count = scene_count or limits.scene_count, seed_count or limits.seed_count

    def build_shape_tables() -> Iterable[reports.Table]:
        experiment = ShapeExperiment(
            directory, data, scene_count, limits, overrides, poses_from, other_assets, asset_front
        )
        return experiment.build_tables(seed_count)

    def build_pose_tables() -> Iterator[reports.Table]:
        config = specs.make_training_config(specs.TrainingSpec(specs.REFERENCE), limits, overrides)
        base_data = data or runner.prepare_rooms(directory / "data", scene_count, config)
        base = real = PoseExperiment(base_data, directory / "runs", limits, overrides, detections)
        if real_data:
            real = PoseExperiment(
                real_data, directory / "runs/real", limits, overrides, real_detections, base
            )
        for name in titles:
            experiment = real if name in paper_results.REAL_DATA_TABLES else base
            yield pose_tables.build_table(name, experiment, seed_count)

    tables = []
    for result in build_shape_tables() if table == "shapes" else build_pose_tables():
        tables.append(result)
        if distributed.is_primary_host():
            reports.write_table(result, directory)
            if on_table_written:
                on_table_written(result)
    return tables


def _select_tables(table: str, has_real_data: bool) -> dict[str, str]:
    """Returns the title of each table that `table` selects, by name."""
    if table == "shapes":
        return {name: spec.title for name, spec in shape_tables.TABLES.items()}
    titles = {
        name: title
        for name, title in pose_tables.TITLES.items()
        if table in ("all", name.removesuffix("_real"))
        and (has_real_data or name not in paper_results.REAL_DATA_TABLES)
    }
    if not titles:
        raise InputError(f"table must be table1 to table4, ablations, all or shapes, got {table!r}")
    return titles


def _check_output_directory(directory: epath.Path, titles: Mapping[str, str]) -> None:
    """Raises `InputError` if writing the tables could overwrite a file of the user's."""
    if not any((directory / name).is_dir() for name in _WORKING_DIRECTORIES):
        files.require_empty_directory(directory)
    for name, title in titles.items():
        require_table_replaceable(directory, name, title)
    # No host may write to the directory before every host has checked it.
    distributed.wait_for_hosts("check the output directory")
