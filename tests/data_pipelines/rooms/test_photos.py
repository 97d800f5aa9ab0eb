import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from data_pipelines.sources.rooms import rooms_source
from relnet_jax.errors import InputError
from tests.data_pipelines.rooms.oracles import assert_labels_match_maps

IMAGE_SIZE = (96, 128)


@pytest.fixture(scope="module")
def source():
    return rooms_source(30, seed=1, image_size=IMAGE_SIZE)


@pytest.fixture(scope="module")
def photos_by_split(source):
    return {split: [source.load(key) for key in keys] for split, keys in source.splits.items()}


@pytest.fixture(scope="module")
def photos(photos_by_split):
    return [photo for split in photos_by_split.values() for photo in split]


def test_posed_meshes_reproduce_masks_depths_and_normals(photos):
    for photo in photos[:14]:
        assert_labels_match_maps(photo)


def test_labels_match_maps_in_odd_sized_portrait_photo():
    photo = rooms_source(1, image_size=(75, 51)).load(("train", 0))

    assert Image.open(io.BytesIO(photo.image)).size == (51, 75)
    assert_labels_match_maps(photo)


def test_suncg_cameras_have_one_focal_length_and_pitch_and_no_roll():
    source = rooms_source(4, image_size=(48, 64), cameras="suncg")
    # The room's up axis in the frame of a camera that is pitched 11.3 degrees down.
    expected_up = np.array([0, -0.98061, -0.19595])

    for index in range(3):
        photo = source.load(("train", index))

        np.testing.assert_allclose(photo.intrinsics, [[51.8, 0, 32], [0, 51.8, 24], [0, 0, 1]])
        for annotation in photo.objects:
            np.testing.assert_allclose(annotation.camera_from_object[:, 1], expected_up, atol=1e-5)
        # The lowest object of each of these photos stands on the floor.
        camera_height = max(
            annotation.size[1] / 2 - annotation.center_camera @ expected_up
            for annotation in photo.objects
        )
        assert 1.5 <= camera_height <= 1.6


def test_only_a_non_default_camera_preset_is_in_the_settings():
    default_settings = rooms_source(3).settings

    assert "cameras" not in default_settings
    assert rooms_source(3, cameras="suncg").settings == {**default_settings, "cameras": "suncg"}


def test_boxes_are_tight_and_small_objects_are_ignored(photos):
    for photo in photos:
        assert photo.instance_map.max() == len(photo.objects)
        assert not all(annotation.ignored for annotation in photo.objects)
        for instance_id, annotation in enumerate(photo.objects, start=1):
            y, x = np.nonzero(photo.instance_map == instance_id)
            assert annotation.box_xyxy.tolist() == [x.min(), y.min(), x.max() + 1, y.max() + 1]
            assert bool(annotation.ignored) == (len(x) < 500 / 25)
    assert any(annotation.ignored for photo in photos for annotation in photo.objects)


def test_rotations_are_proper_and_objects_are_upright(photos):
    for photo in photos:
        rotations = np.array([annotation.camera_from_object for annotation in photo.objects])
        assert np.allclose(rotations @ rotations.transpose(0, 2, 1), np.eye(3))
        assert np.allclose(np.linalg.det(rotations), 1)
        assert np.allclose(rotations[:, :, 1], rotations[0, :, 1])
        assert rotations[0, 1, 1] < -0.7  # Up is towards the top of the photo.


def test_normals_face_the_camera_and_are_orthogonal_to_the_depth_surface(photos):
    y, x = np.indices(IMAGE_SIZE) + 0.5
    for photo in photos:
        rays = np.dstack([x, y, np.ones(IMAGE_SIZE)]) @ np.linalg.inv(photo.intrinsics).T
        differences = np.diff(rays * photo.depth[..., None], axis=1)
        plane_distances = np.abs(np.sum(differences * photo.normals_camera[:, 1:], axis=-1))
        assert np.all((photo.depth > 0.05) & (photo.depth < 12))
        assert np.allclose(np.linalg.norm(photo.normals_camera, axis=-1), 1, atol=1e-4)
        assert np.sum(rays * photo.normals_camera, axis=-1).max() < 1e-4
        assert np.median(plane_distances) < 1e-5


def test_image_is_well_exposed_and_its_edges_align_with_masks(photos):
    contrasts = []
    for photo in photos:
        gray = np.asarray(Image.open(io.BytesIO(photo.image)).convert("L"), float)
        assert 25 < gray.mean() < 200
        differences, boundary_mask = np.abs(np.diff(gray)), np.diff(photo.instance_map) != 0
        contrasts.append(
            [np.roll(differences, shift, axis=1)[boundary_mask].mean() for shift in (-1, 0, 1)]
        )
    left, aligned, right = np.mean(contrasts, axis=0)
    assert aligned > 1.5 * max(left, right)


def test_photos_contain_every_class_at_realistic_depths(source, photos):
    scored = [
        annotation for photo in photos for annotation in photo.objects if not annotation.ignored
    ]

    assert {annotation.label for annotation in scored} == set(source.classes)
    assert 2.0 < np.median([annotation.center_camera[2] for annotation in scored]) < 3.0
    assert min(annotation.center_camera[2] for annotation in scored) >= 0.5
    assert 2 < len(scored) / len(photos) < 7


def test_matching_chairs_share_one_shape(photos):
    pairs = [
        (first, second)
        for photo in photos
        for first in photo.objects
        for second in photo.objects
        if first is not second
        and first.label == "chair"
        and np.array_equal(first.size, second.size)
    ]
    assert pairs
    assert all(first.shape is second.shape for first, second in pairs)


def test_no_two_photos_share_a_room_or_a_shape(photos):
    meshes = [
        {annotation.shape.vertices.tobytes() for annotation in photo.objects} for photo in photos
    ]

    assert len({photo.group for photo in photos}) == len(photos)
    assert len(set.union(*meshes)) == sum(map(len, meshes))


WORKER_SCRIPT = """
import pickle, sys
from data_pipelines.sources.rooms import rooms_source
rooms_source(3)
assert not {"mitsuba", "tensorflow", "flax"} & set(sys.modules)
load, key = pickle.load(sys.stdin.buffer)
pickle.dump(load(key), sys.stdout.buffer)
"""


def test_new_process_imports_mitsuba_lazily_and_renders_the_same_photo(source, photos_by_split):
    task = pickle.dumps((source.load, source.splits["test"][2]))
    worker_photo = pickle.loads(
        subprocess.check_output([sys.executable, "-c", WORKER_SCRIPT], input=task)
    )

    assert worker_photo.image == photos_by_split["test"][2].image
    np.testing.assert_array_equal(worker_photo.depth, photos_by_split["test"][2].depth)
    assert len(pickle.dumps(source.load)) < 1000


def test_photo_depends_on_seed_and_not_on_scene_count(source, photos_by_split):
    key, reseeded_source = source.splits["val"][0], rooms_source(30, seed=2, image_size=IMAGE_SIZE)

    assert (
        rooms_source(500, seed=1, image_size=IMAGE_SIZE).load(key).image
        == photos_by_split["val"][0].image
    )
    assert reseeded_source.load(key).image != photos_by_split["val"][0].image
    assert json.dumps(reseeded_source.settings) != json.dumps(source.settings)


@pytest.mark.parametrize(
    ("scenes", "expected_sizes"), [(1, [1]), (3, [1, 1, 1]), (10, [7, 1, 2]), (701, [491, 70, 140])]
)
def test_scenes_are_split_70_10_20(scenes, expected_sizes):
    assert [len(keys) for keys in rooms_source(scenes).splits.values()] == expected_sizes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenes": 0}, "scenes"),
        ({"seed": -1}, "seed"),
        ({"image_size": (0, 64)}, "0x64"),
        ({"asset_front": "up"}, "'up'"),
        ({"cameras": "fisheye"}, "cameras must be one of varied, suncg, got 'fisheye'"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(InputError, match=message):
        rooms_source(**{"scenes": 3, **arguments})
