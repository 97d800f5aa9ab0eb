import logging

import jax
import numpy as np
import pytest

from data_pipelines import writer
from relnet_jax import configuration, files
from relnet_jax.layers import compilation
from relnet_jax.models.scene_model import initialize_variables
from relnet_jax.serialization import manifest
from relnet_jax.serialization.loading import load_trained_model
from relnet_jax.structures import ImageFeatures
from relnet_jax.tasks.stages import AUTOENCODER, SCENE
from relnet_jax.training import feature_extraction, initialization, logs, schedule
from relnet_jax.training.step import create_train_state, make_step
from relnet_jax.tree_utils import select_rows
from tests import factories

HEADS_ONLY = {"model.backbone.frozen": "true", "model.relations": "false"}


def make_step_inputs(**overrides):
    config = configuration.load_config(factories.MICRO_CONFIG, HEADS_ONLY | overrides)
    model = factories.make_model(config)
    example = factories.make_example(config, [3, 2, 3, 1], 3)
    rng = np.random.default_rng(0)
    features = ImageFeatures(rng.random((4, 2, 3, 4), "f"), rng.random((4, 4), "f"))
    example = example._replace(inputs=example.inputs._replace(images=None, features=features))
    state = create_train_state(initialize_variables(model, 0, config.data.image_size), ["objects"])
    step = jax.jit(make_step(model, config, SCENE))
    controls = schedule.Controls(np.float32(0.02), np.bool_(False), np.int32(0))
    return state, example, lambda state, example: step(state, example, controls)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_steps_overfit_a_batch_and_do_not_update_other_modules(dtype):
    initial_state, example, step = make_step_inputs(**{"model.dtype": dtype})
    state, first_report = step(initial_state, example)
    for _ in range(200):
        state, report = step(state, example)

    assert report.losses["translation"] < 0.05 * first_report.losses["translation"]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state.variables)} == {"float32"}
    for collection, initial_tree in initial_state.variables.items():
        for module in "backbone", "voxel_encoder":
            actual = state.variables[collection][module]
            jax.tree.map(np.testing.assert_array_equal, actual, initial_tree[module])


def test_autoencoder_converges_with_finite_gradients():
    config = configuration.load_config(factories.MICRO_CONFIG)
    model, example = factories.make_model(config), factories.make_example(config, [3] * 4, 3)
    packed = np.reshape(
        [np.packbits(factories.make_asymmetric_shape(seed).voxels) for seed in range(12)],
        (4, 3, -1),
    )
    example = example._replace(labels=example.labels._replace(packed_voxels=packed))
    state = create_train_state(
        initialize_variables(model, 0, config.data.image_size),
        schedule.get_trained_modules(AUTOENCODER, config),
    )
    step = compilation.jit_network(make_step(model, config, AUTOENCODER))

    for step_index in range(100):
        state, report = step(state, example, schedule.Controls(0.02, False, step_index))
        assert report.applied

    assert report.losses["voxels"] < 0.1


def test_accumulation_averages_microbatch_gradients():
    state, example, step = make_step_inputs()
    microbatches = [select_rows(example, slice(offset, None, 2)) for offset in range(2)]
    states, reports = zip(*(step(state, microbatch) for microbatch in microbatches), strict=True)

    accumulated_state, report = make_step_inputs(**{"optimizer.accumulate": "2"})[2](state, example)

    expected_loss = np.mean([report.losses["loss"] for report in reports])
    assert report.losses["loss"] == pytest.approx(expected_loss)
    jax.tree.map(
        lambda actual, a, b: np.testing.assert_allclose(actual, (a + b) / 2, atol=1e-5, rtol=1e-3),
        *(state.optimizer["objects"]["mu"] for state in (accumulated_state, *states)),
    )


def test_paper_schedule_is_half_separate_and_half_joint():
    config = configuration.load_config("paper", {"steps": "100"})
    assert schedule.plan_stages(config, True) == [
        ("autoencoder", 0, 10),
        ("separate", 10, 55),
        ("joint", 55, 100),
    ]
    assert schedule.plan_stages(config, False) == [("separate", 0, 50), ("joint", 50, 100)]
    config.steps = 3
    assert [stage.stop for stage in schedule.plan_stages(config, True)] == [1, 2, 3]


def test_fine_tuning_inherits_the_weights_of_shared_classes(trained_run):
    parent, parent_weights = load_trained_model(trained_run)
    labels = parent.labels.__class__(
        **vars(parent.labels) | {"classes": ("bed", "lamp", "table"), "has_shapes": False}
    )

    run, weights = initialization.start_run(parent.config, labels, {}, trained_run)

    assert run.labels.has_shapes and [stage.name for stage in run.stages] == ["separate", "joint"]
    class_kernel, parent_class_kernel = (
        tree["params"]["objects"].pop("classes")["kernel"] for tree in (weights, parent_weights)
    )
    assert class_kernel.shape[1] == 3
    np.testing.assert_array_equal(class_kernel[:, 2], parent_class_kernel[:, 1])
    jax.tree.map(np.testing.assert_array_equal, weights, parent_weights)


def test_feature_cache_key_depends_on_backbone_weights_and_program():
    def compute_key(seed=0, **overrides):
        config = configuration.load_config(
            factories.MICRO_CONFIG, {"model.backbone.frozen": "true"} | overrides
        )
        model = factories.make_model(config)
        run = manifest.Run(config, model.labels, [], {})
        return feature_extraction.make_cacheable_backbone(
            run, initialize_variables(model, seed, (32, 48))
        ).describe_features((32, 48))[0]

    assert compute_key() == compute_key(**{"model.width": "12"})
    assert (
        len(
            {
                compute_key(),
                compute_key(seed=1),
                compute_key(**{"model.backbone.coarse_size": "16,32"}),
            }
        )
        == 3
    )


def test_cached_features_give_the_uncached_losses_and_compile_once(
    relnet, tmp_path, caplog, monkeypatch
):
    photos = [factories.make_photo(seed, 1 + seed % 4, shapes=False) for seed in range(6)]
    writer.prepare(factories.make_source(train=photos), tmp_path / "data")
    options = factories.format_overrides(HEADS_ONLY)
    options += ["--config", factories.MICRO_CONFIG, "--data", tmp_path / "data", "--config.steps=3"]

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        assert relnet("train", *options, "--workdir", tmp_path / "cached")[0] == 0
    monkeypatch.setenv("RELNET_CACHE", str(tmp_path / "full"))
    monkeypatch.setenv("RELNET_CACHE_GB", "1e-5")
    status, _, messages = relnet("train", *options, "--workdir", tmp_path / "direct")

    assert status == 0 and "too little room" in messages
    assert not any(tmp_path.glob("full/entries/features/*"))
    assert caplog.text.count("Compiling jit(train_step)") == 1
    cached, direct = (
        [entry["loss"] for entry in factories.read_logged_metrics(tmp_path / run)]
        for run in ("cached", "direct")
    )
    assert cached == pytest.approx(direct, rel=0.02)


def test_remote_log_is_uploaded_on_sync_without_repeated_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "is_remote", lambda _: True)
    (tmp_path / "metrics.jsonl").write_text(
        '{"step": 1, "stage": "a"}\n{"step": 2, "stage": "a"}\n{"st'
    )
    with logs.open_log(tmp_path, 1) as log:
        log.write({"step": 2, "stage": "b", "loss": 0.5})
        log.sync()
    assert factories.read_logged_metrics(tmp_path) == [
        {"step": 1, "stage": "a"},
        {"step": 2, "stage": "b", "loss": 0.5},
    ]
    assert b"b/loss" in next(tmp_path.glob("*tfevents*")).read_bytes()
