"""What the built-in tasks declare, for the configs that combine them."""

import pytest

from relnet_jax import configuration
from relnet_jax.errors import InputError
from relnet_jax.models.shape_heads import POINTS, VOXELS
from relnet_jax.tasks import LabelRequest
from relnet_jax.tasks.stages import AUTOENCODER, DECODER, SCENE
from relnet_jax.training.batch_spec import merge_label_requests
from relnet_jax.training.schedule import get_trained_modules

DETECTOR = {"model.detector.channels": "4", "model.neck_channels": "4"}


@pytest.mark.parametrize(
    ("overrides", "phase_name", "expected"),
    [
        ({}, SCENE, "backbone objects relations"),
        ({}, AUTOENCODER, "voxel_decoder voxel_encoder"),
        ({}, DECODER, "backbone objects relations voxel_decoder"),
        (DETECTOR | {"model.poses": "false"}, SCENE, "backbone detector neck"),
        (DETECTOR | {"schedule.poses": "false"}, SCENE, "detector"),
        ({"model.poses": "false", "model.classifier.kind": "points"}, SCENE, "classifier"),
    ],
)
def test_phase_trains_the_modules_of_its_tasks(overrides, phase_name, expected):
    config = configuration.load_config("paper", overrides)
    assert get_trained_modules(phase_name, config) == tuple(expected.split())


def test_exclusive_task_rejects_other_tasks():
    with pytest.raises(InputError, match="the classifier task allows no other, got poses"):
        configuration.load_config("paper", {"model.classifier.kind": "points"})


def test_label_requests_merge_to_their_union():
    requests = [
        LabelRequest(depth_size=(4, 6), targets=POINTS),
        LabelRequest(depth_size=(8, 12), normals=True),
    ]
    merged = merge_label_requests(requests)
    assert merged.targets is POINTS
    assert merged._replace(targets=None) == LabelRequest(depth_size=(8, 12), normals=True)
    with pytest.raises(InputError, match="need different targets"):
        merge_label_requests([*requests, LabelRequest(targets=VOXELS)])
