"""The record schema, and the conversion between a `LabelledPhoto` and a serialized record.

Only `parse_record` imports TensorFlow.
"""

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from data_pipelines import tfrecords
from data_pipelines.annotations import LabelledObject, LabelledPhoto, Shape
from data_pipelines.dataset import Split
from data_pipelines.image_metadata import strip_metadata
from data_pipelines.path_encoding import to_unicode_text
from data_pipelines.redaction import redact_identifier
from relnet_jax.files import encode_png
from relnet_jax.inputs.photos import decode_image
from relnet_jax.structures import VOXEL_BYTES, VOXEL_SIDE, Symmetry

NO_SHAPE = -1
SHAPE_KEYS = ("shapes", "vertices", "faces", "packed_voxels")
_MAX_DEPTH_VALUE = 65535
_VOXEL_SHAPE = (VOXEL_SIDE,) * 3
_OBJECT_ARRAY_KEYS = ("box_xyxy", "center_camera", "size", "camera_from_object")


def make_schema(classes: Sequence[str]) -> tfds.features.FeaturesDict:
    """Returns the features of one record. An optional map is a sequence of zero or one images."""
    features = tfds.features

    def make_float_tensor(*shape: int) -> tfds.features.Tensor:
        return features.Tensor(shape=shape, dtype=np.float32)

    def make_flat_tensor(dtype: type) -> tfds.features.Tensor:
        # Flat, because TFDS cannot decode an empty tensor whose shape it has to infer.
        return features.Tensor(shape=(None,), dtype=dtype, encoding=features.Encoding.ZLIB)

    def make_optional_map(channels: int, dtype: type) -> tfds.features.Sequence:
        return features.Sequence(features.Image(shape=(None, None, channels), dtype=dtype))

    objects = {
        "label": features.ClassLabel(names=list(classes)),
        "box_xyxy": make_float_tensor(4),
        "center_camera": make_float_tensor(3),
        "size": make_float_tensor(3),
        "camera_from_object": make_float_tensor(3, 3),
        "symmetry": np.int32,
        "ignored": np.bool_,
        "shape_index": np.int32,
    }
    packed_voxels = features.Tensor(
        shape=(VOXEL_BYTES,), dtype=np.uint8, encoding=features.Encoding.BYTES
    )
    shapes = {"name": features.Text(), "vertex_count": np.int32, "face_count": np.int32}
    return features.FeaturesDict(
        {
            "name": features.Text(),
            "group": features.Text(),
            "image": features.Image(shape=(None, None, 3)),
            "image_size": features.Tensor(shape=(2,), dtype=np.int32),
            "intrinsics": make_float_tensor(3, 3),
            "objects": features.Sequence(objects),
            "packed_voxels": features.Sequence(packed_voxels),
            "shapes": features.Sequence(shapes),
            # The concatenated meshes of all shapes. Face indices are local to their shape.
            "vertices": make_flat_tensor(np.float32),
            "faces": make_flat_tensor(np.int32),
            "instance_map": make_optional_map(1, np.uint8),
            "depth": make_optional_map(1, np.uint16),
            "depth_unit": np.float32,
            "depth_is_metric": np.bool_,
            "normals_camera": make_optional_map(3, np.uint8),
        }
    )


def _concatenate_triples(arrays: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.zeros((0, 3)), *arrays]).astype(dtype).ravel()


def _split_triples(values: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    return np.split(values.reshape(-1, 3), np.cumsum(counts))[:-1]


def _encode_identifier(identifier: str) -> str:
    return redact_identifier(to_unicode_text(identifier))


def serialize_photo(
    photo: LabelledPhoto, image_size: tuple[int, int], features: tfds.features.FeaturesDict
) -> bytes:
    """Serializes a photo as a `tf.train.Example`. Equal photos give equal bytes.

    Args:
        photo: The result of `validation.validate_photo`.
        image_size: The width and height of `photo.image`.
        features: The result of `make_schema`.

    Returns:
        The record, without TFRecord framing.
    """
    shapes = list(dict.fromkeys(item.shape for item in photo.objects if item.shape))
    maps: dict[str, list[bytes]] = {"instance_map": [], "depth": [], "normals_camera": []}
    depth_unit = 0.0
    if photo.instance_map is not None:
        maps["instance_map"] = [encode_png(photo.instance_map)]
    if photo.depth is not None:
        depth_unit = float(photo.depth.max()) / _MAX_DEPTH_VALUE or 1.0
        maps["depth"] = [encode_png(np.round(photo.depth / depth_unit).astype(np.uint16))]
    if photo.normals_camera is not None:
        maps["normals_camera"] = [
            encode_png(np.round(photo.normals_camera * 127 + 128).astype(np.uint8))
        ]
    record = {
        "name": _encode_identifier(photo.name),
        "group": _encode_identifier(photo.group),
        "image": photo.image,
        "image_size": np.array(image_size[::-1], np.int32),
        "intrinsics": photo.intrinsics.astype(np.float32),
        "objects": [
            {
                "label": item.label,
                **{key: getattr(item, key).astype(np.float32) for key in _OBJECT_ARRAY_KEYS},
                "symmetry": int(item.symmetry),
                "ignored": bool(item.ignored),
                "shape_index": shapes.index(item.shape) if item.shape else NO_SHAPE,
            }
            for item in photo.objects
        ],
        "packed_voxels": [np.packbits(shape.voxels) for shape in shapes],
        "shapes": [
            {
                "name": _encode_identifier(shape.name),
                "vertex_count": len(shape.vertices),
                "face_count": len(shape.faces),
            }
            for shape in shapes
        ],
        "vertices": _concatenate_triples([shape.vertices for shape in shapes], np.float32),
        "faces": _concatenate_triples([shape.faces for shape in shapes], np.int32),
        "depth_unit": depth_unit,
        "depth_is_metric": photo.depth_is_metric,
        **maps,
    }
    serializer = tfds.core.example_serializer.ExampleSerializer(features.get_serialized_info())
    # A deterministic field order makes the fingerprint of a split reproducible.
    example = serializer.get_tf_example(features.encode_example(record))
    return example.SerializeToString(deterministic=True)


def parse_record(record: Any, features: tfds.features.FeaturesDict, keys: Sequence[str]) -> Any:
    """Decodes the top-level features named in `keys` to tensors. "image" stays encoded."""
    selected_features = tfds.features.FeaturesDict({key: features[key] for key in keys})
    decoders = {"image": tfds.decode.SkipDecoding()} if "image" in keys else None
    return selected_features.deserialize_example(record, decoders=decoders)


def decode_objects(fields: dict[str, Any], classes: Sequence[str]) -> list[LabelledObject]:
    """Converts the parsed columns of one record to objects.

    Args:
        fields: The NumPy arrays of "objects" and `SHAPE_KEYS`. They may be zero-padded.
        classes: The class names that the labels index.

    Returns:
        One object per row of "objects", including rows of padding.
    """
    objects = fields["objects"]
    shapes = [
        Shape(
            name.decode(), vertices, faces, np.unpackbits(packed).reshape(_VOXEL_SHAPE).astype(bool)
        )
        for name, vertices, faces, packed in zip(
            fields["shapes"]["name"],
            _split_triples(fields["vertices"], fields["shapes"]["vertex_count"]),
            _split_triples(fields["faces"], fields["shapes"]["face_count"]),
            fields["packed_voxels"],
            strict=True,
        )
    ]
    return [
        LabelledObject(
            label=classes[objects["label"][index]],
            **{key: objects[key][index] for key in _OBJECT_ARRAY_KEYS},
            symmetry=Symmetry(objects["symmetry"][index]),
            shape=shapes[shape_index] if shapes and shape_index != NO_SHAPE else None,
            ignored="ignored" if objects["ignored"][index] else "",
        )
        for index, shape_index in enumerate(objects["shape_index"])
    ]


@functools.lru_cache(maxsize=8)
def _make_numpy_parser(classes: tuple[str, ...]) -> Any:
    return tfds.core.example_parser.ExampleParserNp(make_schema(classes).get_serialized_info())


def has_private_data(record: bytes, classes: Sequence[str]) -> bool:
    """Returns whether a serialized record contains image metadata or an absolute path."""
    fields = _make_numpy_parser(tuple(classes)).parse_example(record)
    names = [name.decode() for name in (fields["name"], fields["group"], *fields["shapes"]["name"])]
    has_path = any(redact_identifier(name) != name for name in names)
    return has_path or strip_metadata(fields["image"]) != fields["image"]


def read_photo(split: Split, record: int) -> LabelledPhoto:
    """Reads one record with all of its labels, without TensorFlow.

    Args:
        split: The split to read.
        record: The record's index in `split`.

    Returns:
        The photo as stored. Its ignored objects have the reason "ignored".

    Raises:
        InputError: The record is damaged.
    """
    path, offset = split.locate_record(record)
    fields = _make_numpy_parser(split.classes).parse_example(tfrecords.read_record(path, offset))

    def decode_map(key: str) -> np.ndarray | None:
        return np.asarray(decode_image(fields[key][0], path)) if len(fields[key]) else None

    # TFDS's own NumPy decoders need OpenCV for a 16-bit map.
    for key, dtype in ("vertices", np.float32), ("faces", np.int32):
        fields[key] = np.frombuffer(bytearray(zlib.decompress(fields[key])), dtype)
    fields["packed_voxels"] = [np.frombuffer(grid, np.uint8) for grid in fields["packed_voxels"]]
    depth, normals = decode_map("depth"), decode_map("normals_camera")
    return LabelledPhoto(
        name=fields["name"].decode(),
        group=fields["group"].decode(),
        image=fields["image"],
        intrinsics=fields["intrinsics"],
        objects=decode_objects(fields, split.classes),
        instance_map=decode_map("instance_map"),
        depth=None if depth is None else depth * np.float32(fields["depth_unit"]),
        depth_is_metric=bool(fields["depth_is_metric"]),
        normals_camera=None if normals is None else (normals.astype(np.float32) - 128) / 127,
    )
