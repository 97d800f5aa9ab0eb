"""Batch plans, and the consistency of images and labels under augmentation."""

import collections
import dataclasses

import jax
import numpy as np
from PIL import Image

from data_pipelines import batches, dataset, sampler, writer
from data_pipelines.sampler import BatchPlan, Sample
from relnet_jax.inputs.photos import decode_image
from relnet_jax.structures import Detections
from tests import factories

LOAD_OPTIONS = batches.LoadOptions(["chair", "table"], (32, 32), images=True, voxels=True)


def plan_samples(splits, steps, slots=range(4), repeats=(1,), seed=0):
    plans = sampler.plan_training_batches(splits, repeats, steps, slots, 4, 3, True, seed)
    return [plan.samples for plan in plans]


def test_epoch_contains_each_record_repeat_count_times(data):
    splits = [dataset.open_split(data, name) for name in ("train", "test")]
    planned = plan_samples(splits, range(7), repeats=(1, 3))
    actual = [(sample.split_index, sample.record) for batch in planned for sample in batch]
    # The first test photo has no object.
    expected = {(0, record): 1 for record in range(10)} | {(1, record): 3 for record in range(1, 7)}
    assert collections.Counter(actual) == expected


def test_batch_depends_only_on_seed_and_step(data):
    splits = [dataset.open_split(data, "train")]
    expected = plan_samples(splits, range(9))
    assert plan_samples(splits, range(6, 9)) == expected[6:]
    assert plan_samples(splits, range(9), slots=range(2, 4)) == [batch[2:] for batch in expected]
    assert plan_samples(splits, range(9), seed=1) != expected


def test_resize_and_flip_transform_labels_with_image(data):
    split = dataset.open_split(data, "train")
    plan = BatchPlan([Sample(0, 2), Sample(0, 2, flipped=True)], 5)

    inputs, labels = next(batches.load_batches([split], [plan], LOAD_OPTIONS)).example

    assert inputs.mask.tolist() == [[True] * 3 + [False] * 2] * 2
    projected = np.einsum("bij,bnj->bni", inputs.intrinsics, labels.poses.centers_camera[:, :3])
    box_centers = (inputs.boxes_xyxy[:, :3, :2] + inputs.boxes_xyxy[:, :3, 2:]) / 2
    np.testing.assert_allclose(projected[..., :2] / projected[..., 2:], box_centers, atol=1e-4)
    np.testing.assert_allclose(box_centers[1, :, 0], 32 - box_centers[0, :, 0], atol=1e-4)
    np.testing.assert_array_equal(inputs.images[1], inputs.images[0, :, ::-1])
    expected_image = decode_image(factories.make_photo(2, 3).image, "").resize(
        (32, 32), Image.Resampling.BILINEAR
    )
    np.testing.assert_allclose(np.int32(inputs.images[0]), np.int32(expected_image), atol=1)

    def compute_voxel_centroid(row):
        voxels = np.unpackbits(labels.packed_voxels[row, 1]).reshape(32, 32, 32)
        center, size, rotation = jax.tree.map(lambda x: x[row, 1], labels.poses)
        assert np.linalg.det(rotation) > 0
        return rotation @ (size * ((np.argwhere(voxels).mean(axis=0) + 0.5) / 32 - 0.5)) + center

    np.testing.assert_allclose(
        compute_voxel_centroid(1), compute_voxel_centroid(0) * [-1, 1, 1], atol=1e-5
    )


def test_mixed_splits_map_classes_by_name_and_mask_missing_shapes(data, tmp_path):
    photos = [factories.make_photo(0, 4, classes=("table", "bed"), shapes=False)]
    writer.prepare(factories.make_source(("table", "bed"), train=photos), tmp_path)
    splits = [dataset.open_split(directory, "train") for directory in (data, tmp_path)]
    options = batches.LoadOptions(["bed", "chair", "table"], (32, 32), voxels=True)

    batch = next(
        batches.load_batches(splits, [BatchPlan([Sample(0, 1), Sample(1, 0)], 2)], options)
    )

    assert batch.example.labels.classes.tolist() == [[1, 2], [2, 0]]
    assert batch.example.labels.has_shape.tolist() == [[True, True], [False, False]]
    assert batch.subsampled.tolist() == [False, True]


def test_matching_proposals_replace_labelled_boxes(data):
    split = dataset.open_split(data, "train")
    base_options = batches.LoadOptions(["chair", "table"], (64, 96))
    box = next(batches.load_batches([split], [BatchPlan([Sample(0, 0)], 5)], base_options))
    box = box.example.inputs.boxes_xyxy[0, 0]
    # Record 0 has one object. The last proposal would match it, but is another photo's.
    boxes = np.float32([box + 0.5, box + 8, box - 0.5])
    proposals = Detections(np.array([0, 0, 1]), boxes, np.ones(3), np.zeros(3, int))
    samples = [Sample(0, 0, seed=(seed,), use_proposals=True) for seed in range(30)]

    options = dataclasses.replace(base_options, proposals=[proposals])
    inputs = next(batches.load_batches([split], [BatchPlan(samples, 5)], options)).example.inputs

    assert set((inputs.boxes_xyxy[:, 0, 0] - box[0]).round(2).tolist()) == {0, 0.5}


def test_crop_transforms_boxes_intrinsics_image_and_depth_consistently(tmp_path):
    photo = factories.make_photo(0, 30)
    # The red channel and the depth are both linear in the column index.
    columns = np.tile(np.arange(96), (64, 1))
    pixels = np.uint8(np.stack([2 * columns, 0 * columns, 0 * columns], axis=-1))
    photo = dataclasses.replace(photo, image=factories.encode_png(pixels), depth=1 + columns / 10)
    writer.prepare(factories.make_source(train=[photo, factories.make_photo(1, 1)]), tmp_path)
    crops_by_flip = [
        [Sample(0, 0, flipped, crop_index=index) for index in range(1, 20)]
        for flipped in (False, True)
    ]
    samples = [
        *(
            min(crops, key=lambda sample: np.ptp(sample.compute_crop_window()[::2]))
            for crops in crops_by_flip
        ),
        Sample(0, 1),
    ]
    options = dataclasses.replace(LOAD_OPTIONS, depth_size=(32, 32))

    loaded = batches.load_batches(
        [dataset.open_split(tmp_path, "train")], [BatchPlan(samples, 40)], options
    )
    (((inputs, labels), *_),) = loaded

    assert not labels.depths[2].any()
    for row, sign in enumerate([1, -1]):
        (focal, _, principal_x), mask = inputs.intrinsics[row, 0], inputs.mask[row]
        # The stored column that crops new column's ray passes through.
        source_columns = sign * (np.arange(32) + 0.5 - principal_x) / focal * 80 + 50 - 0.5
        assert np.ptp(source_columns) < 88 and 5 < mask.sum() < 30
        np.testing.assert_allclose(
            inputs.images[row, 5, 1:-1, 0] / 2, source_columns[1:-1], atol=0.4
        )
        np.testing.assert_allclose((labels.depths[row, 5] - 1) * 10, source_columns, atol=0.6)
        boxes, centers = inputs.boxes_xyxy[row, mask], labels.poses.centers_camera[row, mask]
        is_unclipped = ((boxes > 1e-3) & (boxes < 32 - 1e-3)).all(axis=1)
        projected = (centers @ inputs.intrinsics[row].T)[:, :2] / centers[:, 2:]
        assert is_unclipped.any()
        np.testing.assert_allclose(
            projected[is_unclipped],
            (boxes[is_unclipped, :2] + boxes[is_unclipped, 2:]) / 2,
            atol=1e-3,
        )
