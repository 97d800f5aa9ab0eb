import numpy as np
import pytest

from relnet_jax import configuration
from relnet_jax.experiments import reports, specs, statistics
from relnet_jax.metrics.poses import PoseErrors
from relnet_jax.tasks.poses.scoring import PoseResults


def make_statistics(photos, errors):
    photos, errors = np.array(photos), np.array(errors, np.float32)
    neighbor_counts = np.bincount(photos)[photos] - 1
    results = PoseResults(photos, photos * 0, neighbor_counts, {"unary": PoseErrors(*[errors] * 4)})
    return statistics.make_pose_statistics(results, "unary")


def test_unprefixed_keys_exclude_single_object_photos():
    statistics_by_row = {"row": [make_statistics([0, 0, 1, 2, 2], [0.25, 1.0, 9.0, 0.5, 0.75])]}
    values = statistics.evaluate_statistics(statistics_by_row, 3)["row"]
    assert (values["translation_mean"], values["all_translation_mean"]) == ([0.625], [2.3])
    assert (values["translation_median"], values["all_translation_median"]) == ([0.625], [0.75])
    assert (values["translation_within"], values["iou3d_within"]) == ([50], [100])


def test_weighted_median_equals_median_of_repeated_values():
    rng = np.random.default_rng(0)
    photos, errors = rng.integers(9, size=40), rng.random(40)
    for weights in rng.integers(3, size=(20, 9)):
        median = make_statistics(photos, errors)["all_scale_median"](weights)
        assert median == pytest.approx(np.median(np.repeat(errors, weights[photos])))


def test_the_bootstrap_is_paired_and_resamples_whole_rooms():
    rng = np.random.default_rng(0)
    photos, groups = np.arange(2000) // 2, np.arange(1000) // 10
    common_errors, room_offsets = 50 + 10 * rng.normal(size=2000), rng.normal(0.5, 1, 100)
    statistics_by_row = {
        "other": [make_statistics(photos, common_errors)],
        "reference": [
            make_statistics(photos, common_errors + room_offsets[groups[photos]] + seed)
            for seed in (-1, 1)
        ],
    }
    statistics_by_row["other"] *= 2
    difference = statistics.bootstrap_differences(statistics_by_row, ["scale_mean"], groups)[
        "other"
    ]["scale_mean"]
    assert difference.value == pytest.approx(room_offsets.mean(), abs=1e-4)
    assert difference.high - difference.low == pytest.approx(
        2 * 1.96 * room_offsets.std() / 10, rel=0.12
    )


def test_reports_show_stddev_paper_results_and_intervals():
    values = {"gcn": {"scale_within": [40, 44]}, "relnet": {"scale_within": [50, 50]}}
    differences = {"gcn": {"scale_within": statistics.Difference(8, 1, 15)}}
    table = reports.Table(
        "table1", "Table 1: Poses", "At 5%.", ["scale_within"], values, differences
    )
    for line in "| gcn | 42.0 ± 2.8 |", "| gcn | 69.1 |", "| gcn | **+8.0 [+1.0, +15.0]** |":
        assert line in reports.format_markdown(table).splitlines()
    for line in (
        r"gcn & 42.0 $\pm$ 2.8 \\",
        r"interaction\_net & 68.6 \\",
        r"\caption{Poses. At 5\%.}",
    ):
        assert line in reports.format_latex(table).splitlines()


@pytest.mark.parametrize("budget", specs.POSE_BUDGETS.values())
def test_row_configs_differ_from_relnet_only_in_their_method(budget):
    def get_config_items(name):
        config = specs.make_training_config(specs.TrainingSpec(name), budget, {}, photo_count=2400)
        return configuration.flatten_config(config.to_dict()).items()

    def find_changed_keys(name, other="relnet"):
        return {key for key, _ in get_config_items(name) - get_config_items(other)}

    assert find_changed_keys("factored3d") == {"model.relations"}
    assert (
        find_changed_keys("gcn")
        == find_changed_keys("interaction_net")
        == {"model.relations", "model.context"}
    )
    assert find_changed_keys("multitask") == {"model.combine", "schedule.joint"}
    for name, (training, estimate) in specs.COMBINATION_ROWS.items():
        assert find_changed_keys(name, training) <= {"model.combine"}
        assert dict(get_config_items(name))["model.combine"] == (estimate == "combined")
    assert dict(get_config_items("relnet"))["steps"] == (1000 if budget.epochs else 2400)
