"""The tf.data pipeline: fetches planned records by offset, then parses and decodes in parallel."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from data_pipelines import records, tfrecords
from data_pipelines.annotations import LabelledObject
from data_pipelines.dataset import Split, get_index_name
from data_pipelines.sampler import BatchPlan, make_read_plan
from data_pipelines.tensorflow_setup import tf
from relnet_jax.errors import InputError

_PARALLEL_READS = 16  # Enough to hide the latency of an object store.
_LABEL_KEYS = ("name", "group", "image_size", "intrinsics", "objects")


def _open_record(path: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
    """Returns a dataset of the single record at byte `offset` of the shard `path`."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type="", buffer_size=0, byte_offsets=offset
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string)).take(1)


def _compute_pixel_window(window: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Converts a normalized `xyxy` window to integer pixels. `size` is the height and width."""
    return tf.cast(tf.round(window * tf.cast(tf.tile(size[::-1], [2]), tf.float32)), tf.int32)


def _crop_pixels(pixels: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    left, top, right, bottom = tf.unstack(_compute_pixel_window(window, tf.shape(pixels)[:2]))
    return pixels[top:bottom, left:right]


def _resample_map(
    maps: tf.Tensor, window: tf.Tensor, size: tf.Tensor, fill_value: float
) -> tf.Tensor:
    """Crops and resizes the only map in `maps`, or returns `fill_value` if there is none."""

    def resize_map() -> tf.Tensor:
        # Interpolation would blend separate surfaces, and known with unknown pixels.
        return tf.cast(tf.image.resize(_crop_pixels(maps[0], window), size, "nearest"), tf.float32)

    def fill_map() -> tf.Tensor:
        return tf.fill((size[0], size[1], maps.shape[-1]), float(fill_value))

    return tf.cond(tf.size(maps) > 0, resize_map, fill_map)


def _decode_image(content: tf.Tensor, window: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    # The accurate DCT and the antialiased resize match Pillow, which prediction uses.
    image = tf.cond(
        tf.io.is_jpeg(content),
        lambda: tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_png(content, channels=3),
    )
    image = _crop_pixels(image, window)
    image = tf.cond(
        tf.reduce_all(tf.shape(image)[:2] == size),
        lambda: image,
        lambda: tf.saturate_cast(tf.round(tf.image.resize(image, size, antialias=True)), tf.uint8),
    )
    return tf.ensure_shape(image, (None, None, 3))


def _verify_record(split: Split, record: int, parse: Callable[[bytes], Any]) -> None:
    """Raises `InputError`, naming the shard, if the record fails its CRC or `parse`."""
    path, offset = split.locate_record(record)
    try:
        parse(tfrecords.read_record(path, offset))
    except tf.errors.OpError as error:
        raise tfrecords.make_corruption_error(path, offset) from error


def _verify_object_counts(splits: Sequence[Split], plan: BatchPlan, batch: dict[str, Any]) -> None:
    """Detects damage that preserves the total object count of an index without a checksum."""
    actual_counts = batch["objects"]["scored"].sum(axis=1)
    for sample, actual_count in zip(plan.samples, actual_counts, strict=True):
        split = splits[sample.split_index]
        if actual_count != (expected_count := split.index["objects"][sample.record]):
            raise InputError(
                f"{split.directory / get_index_name(split.name)}: damaged; it counts "
                f"{expected_count} objects in record {sample.record}, which has {actual_count}"
            )


def read_batches(
    splits: Sequence[Split],
    plans: Iterable[BatchPlan],
    size_getters: Mapping[str, Callable[[BatchPlan], tuple[int, int]]] | None,
    extra_keys: Sequence[str] = (),
) -> Iterator[tuple[BatchPlan, dict[str, Any]]]:
    """Reads and parses the records of each plan.

    Args:
        splits: The splits that the plans' samples index.
        plans: The samples of each batch.
        size_getters: For each of "image", "depth" and "instance_map" that is to be decoded, returns
            its height and width in a plan's batch. "normals_camera" has the size of "depth".
        extra_keys: Further features of `records.make_schema` to parse.

    Yields:
        Each plan and its features, as NumPy arrays that are stacked and zero-padded. Images and
        maps are cropped, resized and flipped. Other labels stay in stored pixels, in which "window"
        is the `xyxy` crop. The objects' "scored" is false for ignored objects and for padding.

    Raises:
        InputError: A record or an index is damaged.
    """
    features = records.make_schema(splits[0].classes)
    size_getters = size_getters or {}
    keys = [*_LABEL_KEYS, *size_getters, *extra_keys]
    keys += ["depth_unit", "depth_is_metric"] * ("depth" in size_getters)

    def get_sizes(plan: BatchPlan) -> dict[str, tuple[int, int]]:
        return {key: get_size(plan) for key, get_size in size_getters.items()}

    def parse_sample(
        record: tf.Tensor, flipped: tf.Tensor, window: tf.Tensor, sizes: Mapping[str, tf.Tensor]
    ) -> dict[str, Any]:
        parsed = records.parse_record(record, features, keys)
        parsed["objects"]["scored"] = ~parsed["objects"]["ignored"]
        parsed["window"] = _compute_pixel_window(window, parsed["image_size"])

        def apply_flip(pixels: tf.Tensor) -> tf.Tensor:
            return tf.cond(flipped, lambda: tf.reverse(pixels, [1]), lambda: pixels)

        if (image_size := sizes.get("image")) is not None:
            parsed["image"] = apply_flip(_decode_image(parsed["image"], window, image_size))
        if (mask_size := sizes.get("instance_map")) is not None:
            instance_ids = _resample_map(parsed["instance_map"], window, mask_size, 0)[..., 0]
            parsed["instance_map"] = apply_flip(tf.cast(instance_ids, tf.uint8))
        if (depth_size := sizes.get("depth")) is not None:
            depth = _resample_map(parsed["depth"], window, depth_size, 0)[..., 0]
            parsed["depth"] = apply_flip(depth * parsed["depth_unit"])
            if "normals_camera" in parsed:
                quantized = _resample_map(parsed["normals_camera"], window, depth_size, 128)
                signs = tf.stack([1 - 2 * tf.cast(flipped, tf.float32), 1, 1])
                parsed["normals_camera"] = apply_flip(quantized - 128) * signs / 127
        return parsed

    def fetch_batch(
        paths: tf.Tensor,
        offsets: tf.Tensor,
        flips: tf.Tensor,
        windows: tf.Tensor,
        sizes: Mapping[str, tf.Tensor],
    ) -> tf.data.Dataset:
        from_slices = tf.data.Dataset.from_tensor_slices
        serialized = from_slices((paths, offsets)).interleave(
            _open_record, _PARALLEL_READS, num_parallel_calls=_PARALLEL_READS
        )
        parsed = tf.data.Dataset.zip(serialized, from_slices(flips), from_slices(windows)).map(
            functools.partial(parse_sample, sizes=sizes), num_parallel_calls=_PARALLEL_READS
        )
        return parsed.padded_batch(tf.size(paths, tf.int64))

    # The plans that tf.data has consumed, and whose batches it has not yet produced.
    pending_plans: list[BatchPlan] = []

    def generate_requests() -> Iterator[tuple[Any, ...]]:
        for plan in plans:
            pending_plans.append(plan)
            requests = (
                (
                    *splits[sample.split_index].locate_record(sample.record),
                    sample.flipped,
                    sample.compute_crop_window(),
                )
                for sample in plan.samples
            )
            yield *zip(*requests, strict=True), get_sizes(plan)

    signature = tuple(tf.TensorSpec([None], dtype) for dtype in (tf.string, tf.int64, tf.bool))
    signature += (tf.TensorSpec([None, 4], tf.float32),)
    signature += (dict.fromkeys(size_getters, tf.TensorSpec([2], tf.int32)),)
    dataset = tf.data.Dataset.from_generator(generate_requests, output_signature=signature)
    # The caller prefetches. TensorFlow's own prefetch would log warnings while a step compiles.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    try:
        for batch in dataset.flat_map(fetch_batch).with_options(options).as_numpy_iterator():
            _verify_object_counts(splits, pending_plans[0], batch)
            yield pending_plans.pop(0), batch
    except tf.errors.OpError:
        # TensorFlow's error does not name the file, so read the pending records one at a time.
        for plan in pending_plans:
            parse_unaugmented = functools.partial(
                parse_sample,
                flipped=tf.constant(False),
                window=tf.constant([0.0, 0.0, 1.0, 1.0]),
                sizes={key: tf.constant(size) for key, size in get_sizes(plan).items()},
            )
            for sample in plan.samples:
                _verify_record(splits[sample.split_index], sample.record, parse_unaugmented)
        raise


def read_scored_objects(
    split: Split, record_batches: Iterable[Sequence[int]]
) -> Iterator[list[list[LabelledObject]]]:
    """Reads scored objects with their meshes, without decoding images.

    Args:
        split: The split to read.
        record_batches: The record indices of each batch.

    Yields:
        For each batch, one list of objects per record.

    Raises:
        InputError: A record or the index is damaged.
    """
    plans = map(make_read_plan, record_batches)
    for plan, parsed in read_batches([split], plans, None, records.SHAPE_KEYS):
        photo_objects = []
        for row in range(len(plan.samples)):
            fields = tf.nest.map_structure(operator.itemgetter(row), parsed)
            objects = records.decode_objects(fields, split.classes)
            photo_objects.append(list(itertools.compress(objects, fields["objects"]["scored"])))
        yield photo_objects
