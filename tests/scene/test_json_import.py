import json

import numpy as np
import pytest

from relnet_jax.errors import InputError
from relnet_jax.scene import EXPORT_SUFFIXES, read_scene
from relnet_jax.scene.provenance import Source


@pytest.mark.parametrize(
    ("centers", "overrides"),
    [
        ([], {}),
        ([[1, 0.5, 4]], {"labels": ["椅子"], "source": Source("a.jpg", "12", "34")}),
        ([[1, 0.5, 4], [0, 1, 3]], {"center_stds": np.full((2, 3), 0.1)}),
    ],
)
def test_json_round_trip_is_lossless(make_scene, tmp_path, centers, overrides):
    make_scene(centers, **overrides).export(tmp_path / "first.json")
    scene = read_scene(tmp_path / "first.json")
    scene.export(tmp_path / "second.json")
    assert (tmp_path / "second.json").read_text() == (tmp_path / "first.json").read_text()
    np.testing.assert_array_equal(scene.centers, np.reshape(centers, (-1, 3)))


def test_imported_scene_exports_to_every_format(make_scene, tmp_path):
    make_scene([[1, 0.5, 4]]).export(tmp_path / "room.json")
    for suffix in EXPORT_SUFFIXES:
        read_scene(tmp_path / "room.json").export(tmp_path / f"exported{suffix}")
    assert len(list(tmp_path.glob("exported.*"))) == 4


@pytest.mark.parametrize(
    ("scene_overrides", "object_overrides", "expected_message"),
    [
        ({"format_version": 2}, {}, "format version 2 needs a newer relnet-jax"),
        ({"format_version": None}, {}, "does not describe a scene"),
        ({"width": 0}, {}, "width and height"),
        ({"K": [1, 2]}, {}, "K must be finite and of shape"),
        ({"objects": {}}, {}, "must be a list"),
        ({"objects": [{"label": "bed"}]}, {}, "'score' is missing"),
        ({}, {"label": 3}, "label is a string"),
        ({}, {"center": [0, None, 1]}, "center must be finite"),
        ({}, {"size": "large"}, "not a readable scene"),
    ],
)
def test_newer_or_damaged_file_raises_error_with_path(
    make_scene, tmp_path, scene_overrides, object_overrides, expected_message
):
    path = tmp_path / "room.json"
    make_scene([[1, 0.5, 4]]).export(path)
    document = json.loads(path.read_text())
    document["objects"][0] |= object_overrides
    path.write_text(json.dumps(document | scene_overrides))
    with pytest.raises(InputError, match=f"room.json: .*{expected_message}"):
        read_scene(path)
