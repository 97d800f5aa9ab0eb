"""Adds a task through the registry alone, then trains, evaluates and predicts with it."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import relnet_jax
from relnet_jax import configuration
from relnet_jax.errors import InputError
from relnet_jax.evaluation.runner import evaluate_model
from relnet_jax.models.batch_apply import pad_batch
from relnet_jax.tasks import TASKS, Task, format_metrics
from relnet_jax.tasks.config_rules import NON_NEGATIVE
from relnet_jax.training.runner import train_model
from tests import factories


class MeanDepthHead(nn.Module):
    width: int

    @nn.compact
    def __call__(self, features):
        hidden = nn.tanh(nn.Dense(self.width)(features))
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(hidden)[:, 0]


def predict_mean_depth(model, inputs):
    return model.mean_depth(model.compute_features(inputs, train=False).coarse)


def compute_mean_depths(inputs, labels):
    return jnp.mean(labels.poses.centers_camera[..., 2], axis=1, where=inputs.mask)


class MeanDepthTask(Task):
    """Regresses the mean depth of a photo's objects."""

    name = "mean_depth"
    config_defaults = {"width": 0}  # noqa: RUF012
    config_rules = {"model.mean_depth.width": NON_NEGATIVE}  # noqa: RUF012

    def is_enabled(self, model_config):
        return model_config.mean_depth.width > 0

    def build_modules(self, model):
        return {self.name: MeanDepthHead(model.config.mean_depth.width)}

    def initialize_modules(self, model, inputs):
        predict_mean_depth(model, inputs)

    def compute_losses(self, context):
        predicted = context.model.mean_depth(context.features.coarse)
        errors = predicted - compute_mean_depths(context.inputs, context.labels)
        return {"mean_depth": jnp.mean(errors**2)}

    def predict(self, context):
        [depth] = context.predictor.apply_method(predict_mean_depth, context.inputs)
        return {"depth": np.full(context.photo_size, depth)}

    def evaluate(self, context, options):
        predict, errors = context.bind(predict_mean_depth), []
        for batch in context.load_batches(context.count_objects(), None):
            predicted = predict(pad_batch(batch.example.inputs))[: len(batch.records)]
            errors += np.abs(predicted - compute_mean_depths(*batch.example)).tolist()
        return {self.name: {"photos": len(errors), "error": float(np.mean(errors))}}

    def format_metrics(self, metrics):
        return (
            [f"Mean depth: {metrics[self.name]['photos']} photos"] if self.name in metrics else []
        )


@pytest.fixture(autouse=True)
def registered_task():
    TASKS.append(MeanDepthTask())
    yield
    TASKS.pop()


def test_registered_task_is_trained_evaluated_and_predicted(data, tmp_path):
    overrides = {
        "model.mean_depth.width": "4",
        "model.poses": "false",
        "model.backbone.frozen": "true",
        "optimizer.learning_rate": "0.2",
        "checkpoint_every": "12",
    }
    config = configuration.load_config(factories.MICRO_CONFIG, overrides)

    run = train_model(config, data, tmp_path)
    metrics = evaluate_model(tmp_path, data, split="train")
    scene = relnet_jax.load(tmp_path).predict(np.zeros((64, 96, 3), np.uint8))

    assert [task.name for task in run.tasks] == ["mean_depth"]
    entries = factories.read_logged_metrics(tmp_path)
    assert len(entries) == 12 and all(entry["loss"] == entry["mean_depth"] for entry in entries)
    # Depths are from 2 to 4 metres, and the untrained head outputs zero.
    assert list(metrics) == ["mean_depth"] and metrics["mean_depth"]["error"] < 1
    assert format_metrics(metrics) == "Mean depth: 10 photos"
    assert scene.depth.shape == (64, 96) and 1 < scene.depth[0, 0] < 5


def test_registered_task_is_disabled_by_default_and_its_keys_are_validated():
    assert configuration.load_config("tiny").model.mean_depth.width == 0
    with pytest.raises(InputError, match=r"mean_depth\.width is -1; it must be zero or more"):
        configuration.load_config("tiny", {"model.mean_depth.width": "-1"})
