"""Photos of mixed orientations: batch plans, stored sizes, and agreement with prediction."""

import collections
import dataclasses
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from data_pipelines import dataset, photo_sizes, reader, sampler, writer
from relnet_jax import configuration
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.inference.model import Model
from relnet_jax.inputs.image_buckets import ImageBuckets
from relnet_jax.models.predictor import Predictor
from relnet_jax.serialization.manifest import Run
from relnet_jax.structures import Detections, ImageFeatures
from relnet_jax.tasks import LabelRequest
from relnet_jax.tasks.poses.detection_scoring import lift_detections
from relnet_jax.training import input_pipeline
from relnet_jax.training.batch_spec import BatchSpec
from relnet_jax.training.feature_extraction import FrozenBackbone
from tests import factories

BUCKETS = ImageBuckets((42, 56), 14)
LANDSCAPE, PORTRAIT, WIDE = (42, 56), (56, 42), (28, 70)
PHOTO_SIZES = [(90, 120), (120, 96), (90, 140), (70, 168), (90, 120), (128, 96), (96, 96)]
INPUT_SIZES = [LANDSCAPE, PORTRAIT, LANDSCAPE, WIDE, LANDSCAPE, PORTRAIT, LANDSCAPE]


def make_photo(seed, size):
    """Returns a JPEG or PNG photo of noise, the worst case for resampling, with a depth map."""
    file = io.BytesIO()
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).save(file, "JPEG" if seed % 2 else "PNG")
    photo = factories.make_photo(seed, 2, shapes=False)
    # The principal point moves to the centre, and the boxes with it.
    intrinsics = photo.intrinsics.copy()
    intrinsics[:2, 2] = np.array(size[::-1]) / 2
    shift = np.tile(intrinsics[:2, 2] - photo.intrinsics[:2, 2], 2)
    objects = [dataclasses.replace(item, box_xyxy=item.box_xyxy + shift) for item in photo.objects]
    return dataclasses.replace(
        photo, image=file.getvalue(), intrinsics=intrinsics, objects=objects, depth=np.ones(size)
    )


PHOTOS = [make_photo(seed, size) for seed, size in enumerate(PHOTO_SIZES)]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mixed_orientations")
    writer.prepare(factories.make_source(train=PHOTOS), directory)
    return dataset.open_split(directory, "train")


def load_config(**overrides):
    sizes = {"data.image_size": "42,56", "data.cache_features": "false"}
    return configuration.load_config("photo", factories.SMALL_PHOTO | sizes | overrides)


def plan_batches(split, steps, slots=range(4), seed=0, repeats=1, sizes=INPUT_SIZES):
    input_sizes = [np.array(sizes)] if sizes else []
    return list(
        sampler.plan_training_batches(
            [split], [repeats], steps, slots, 4, 3, True, seed, input_sizes=input_sizes
        )
    )


@pytest.mark.parametrize("repeats", [1, 5])
def test_batches_have_one_size_and_photos_occur_once_per_epoch(split, repeats):
    counts = np.zeros(len(split))
    for step, plan in enumerate(plan_batches(split, range(70), repeats=repeats), 1):
        records = [sample.record for sample in plan.samples]
        assert {INPUT_SIZES[record] for record in records} == {plan.input_size}
        np.add.at(counts, records, 1)
        # No count is further than one batch from its share, even the single wide photo's.
        assert np.abs(counts - step * 4 / len(split)).max() <= 4


def test_group_smaller_than_batch_occurs_in_first_epoch(split):
    plans = plan_batches(split, range(3))
    assert {sample.record for plan in plans for sample in plan.samples} == set(range(7))


def test_grouped_batch_depends_only_on_seed_and_step(split):
    expected = plan_batches(split, range(20))
    assert plan_batches(split, range(11, 17)) == expected[11:17]
    second_host = plan_batches(split, range(20), slots=range(2, 4))
    assert second_host == [plan._replace(samples=plan.samples[2:]) for plan in expected]
    assert plan_batches(split, range(20), seed=1) != expected
    seed_counts = collections.Counter(sample.seed for plan in expected for sample in plan.samples)
    assert max(seed_counts.values()) == 1


def test_single_bucket_follows_one_permutation_per_epoch(split):
    plans = plan_batches(split, range(7), seed=3, sizes=[LANDSCAPE] * 7)
    expected = [np.random.default_rng([3, epoch]).permutation(7) for epoch in range(4)]
    actual = [sample.record for plan in plans for sample in plan.samples]
    assert actual == np.concatenate(expected).tolist()


def test_sizes_without_file_are_read_from_records_once(split, tmp_path, monkeypatch):
    monkeypatch.setenv("RELNET_CACHE", str(tmp_path / "cache"))
    directory = shutil.copytree(split.directory, tmp_path / "data")
    manifest = dataset.read_manifest(directory)
    del manifest["splits"]["train"]["photo_sizes_sha256"]
    (directory / dataset.MANIFEST_NAME).write_text(json.dumps(manifest))
    (directory / "photo_sizes_train.npy").unlink()
    older_split = dataset.open_split(directory, "train")

    with monkeypatch.context() as patch:
        patch.delattr(reader, "read_batches")
        np.testing.assert_array_equal(photo_sizes.read_photo_sizes(split), PHOTO_SIZES)
    np.testing.assert_array_equal(photo_sizes.read_photo_sizes(older_split), PHOTO_SIZES)
    monkeypatch.delattr(reader, "read_batches")
    np.testing.assert_array_equal(photo_sizes.select_input_sizes(older_split, BUCKETS), INPUT_SIZES)


def test_training_labels_follow_input_size_under_crops_and_flips(split):
    config = load_config(**{"data.crops": "2", "data.box_jitter": "0"})
    labels = LabelRequest(depth_size=(6, 8), normals=True, instances=True)
    spec = BatchSpec(range(6), range(4), labels, reads_photos=True, needs_objects=True)
    depth_sizes = {}
    for batch in input_pipeline.create_training_data(config, [split]).load_batches(spec):
        inputs, labels = batch.example
        [size] = {INPUT_SIZES[record] for record in batch.records}
        assert inputs.images.shape[1:3] == labels.instances.shape[1:] == size
        assert labels.normals_camera.shape[:3] == labels.depths.shape
        depth_sizes[size] = labels.depths.shape[1:]
        # A box that the crop does not clip is centred on its object's projection.
        boxes = inputs.boxes_xyxy
        is_inside = ((boxes > 1e-3) & (boxes < np.tile(size[::-1], 2) - 1e-3)).all(axis=-1)
        points = np.einsum("bij,bnj->bni", inputs.intrinsics, labels.poses.centers_camera)
        points, boxes = points[is_inside], boxes[is_inside]
        assert len(boxes)
        box_centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        np.testing.assert_allclose(points[:, :2] / points[:, 2:], box_centers, atol=1e-3)
    assert depth_sizes == {LANDSCAPE: (6, 8), PORTRAIT: (8, 6), WIDE: (4, 10)}


def test_cached_features_have_each_photos_input_size(split, tmp_path, monkeypatch):
    monkeypatch.setenv("RELNET_CACHE", str(tmp_path))
    backbone = FrozenBackbone(
        lambda images: ImageFeatures(images, images[:, 0, 0]),
        lambda size: ("weights", [(*size, 3), (3,)]),
    )
    read_features = input_pipeline.open_feature_cache([split], BUCKETS, backbone)
    plans = [
        sampler.make_read_plan(records)._replace(input_size=INPUT_SIZES[records[0]])
        for records in ([6, 2], [5, 1], [3])
    ]
    results = list(reader.read_batches([split], plans, {"image": lambda plan: plan.input_size}))
    for plan, parsed in results:
        np.testing.assert_array_equal(read_features(plan.samples).fine, parsed["image"])
    shutil.rmtree(tmp_path / "entries")
    np.testing.assert_array_equal(read_features(plans[1].samples).fine, results[1][1]["image"])


class NetworkCallError(Exception):
    """Carries the inputs of a network call, so that nothing has to be compiled."""


def raise_inputs(*arguments):
    raise NetworkCallError(arguments[-1])


def capture_inputs(function, *arguments, **options):
    with pytest.raises(NetworkCallError) as error:
        function(*arguments, **options)
    return error.value.args[0]


@pytest.mark.parametrize(
    ("heads", "expected_sizes"), [("camera", INPUT_SIZES), ("paper", [(32, 48)] * 7)]
)
def test_evaluation_and_prediction_have_same_inputs(
    split, tmp_path, monkeypatch, heads, expected_sizes
):
    is_camera = heads == "camera"
    config = load_config() if is_camera else configuration.load_config(factories.MICRO_CONFIG)
    network = factories.make_model(config)
    evaluator = Evaluator(Run(config, network.labels, [], {}), {}, split)
    model = Model(network, {}, config.data.image_size)
    monkeypatch.setattr(Predictor, "add_features", lambda _, inputs: inputs)
    monkeypatch.setattr(Predictor, "apply_method", raise_inputs)
    monkeypatch.setattr(evaluator, "bind", lambda _: raise_inputs)

    def assert_same_inputs(actual, row, record):
        photo, path = PHOTOS[record], tmp_path / "photo"
        path.write_bytes(photo.image)
        boxes = [item.box_xyxy for item in photo.objects]
        expected = capture_inputs(model.predict, path, boxes, K=photo.intrinsics)
        assert actual.images.shape[1:3] == expected_sizes[record]
        np.testing.assert_allclose(actual.intrinsics[row], expected.intrinsics[0], atol=1e-4)
        np.testing.assert_allclose(actual.boxes_xyxy[row, :2], expected.boxes_xyxy[0, :2], 1e-5)
        # Pillow rounds to 8 bits between its two passes, and TensorFlow only at the end.
        np.testing.assert_allclose(np.int32(actual.images[row]), expected.images[0], atol=1)

    records = []
    for batch in evaluator.load_batches(evaluator.count_objects(), None):
        assert evaluator.get_input_size(batch) == batch.example.inputs.images.shape[1:3]
        for row, record in enumerate(batch.records):
            assert_same_inputs(batch.example.inputs, row, record)
            records.append(record)
    assert sorted(records) == list(range(7))

    boxes = np.float32([item.box_xyxy for item in PHOTOS[1].objects])
    detections = Detections(np.array([1, 1]), boxes, np.ones(2), np.zeros(2, int))
    assert_same_inputs(capture_inputs(lift_detections, evaluator, detections), 0, 1)
