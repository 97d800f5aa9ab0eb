import base64
import io
import json
import re

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from relnet_jax.errors import InputError
from relnet_jax.inputs import open_boxes, read_photo
from relnet_jax.scene import EXPORT_SUFFIXES
from relnet_jax.structures import Poses

EDGE_CASE_LABELS = ["world", "camera", "", "007", 'a "b"\n<c>', "椅子 🪑", "../x", "long " * 99]


def read_gltf_tree(path):
    content = path.read_bytes()
    return json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])


def test_json_contains_documented_fields(make_scene, tmp_path):
    scene = make_scene([[1, 0.5, 4]], center_stds=np.array([[0.25, 0.25, 0.5]]))
    scene.export(tmp_path / "new" / "room.JSON")
    assert json.loads((tmp_path / "new" / "room.JSON").read_text()) == {
        "format_version": 1,
        "width": 960,
        "height": 720,
        "K": [[600, 0, 480], [0, 600, 360], [0, 0, 1]],
        "intrinsics_source": "given",
        "objects": [
            {
                "label": "chair",
                "score": 1,
                "box": [20, 40, 80, 90],
                "center": [1, 0.5, 4],
                "size": [1, 1, 1],
                "rotation": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
                "center_std": [0.25, 0.25, 0.5],
            }
        ],
    }


@pytest.mark.parametrize("count", [0, 1, 50])
def test_export_supports_any_object_count_and_label(make_scene, tmp_path, count):
    labels = (EDGE_CASE_LABELS * 7)[:count]
    centers = np.random.default_rng(0).uniform([-4, 1, 3], [4, 1, 12], (count, 3))
    meshes = [None if index % 2 else trimesh.creation.box() for index in range(count)]
    scene = make_scene(centers, labels=labels, meshes=meshes)
    for suffix in "json", "glb", "png":
        scene.export(tmp_path / f"room.{suffix}")

    objects = json.loads((tmp_path / "room.json").read_text())["objects"]
    assert [entry["label"] for entry in objects] == labels
    assert len(open_boxes(tmp_path / "room.json", [])(tmp_path, 960, 720).labels) == count
    tree = read_gltf_tree(tmp_path / "room.glb")
    assert [mesh["extras"]["label"] for mesh in tree.get("meshes", [])] == labels
    assert len(trimesh.load_scene(tmp_path / "room.glb").geometry) == count
    with Image.open(tmp_path / "room.png") as image:
        assert image.size == (960 + 720, 720)


@pytest.mark.parametrize("pitch_degrees", [0, 25, 90])
def test_glb_floor_is_at_zero_for_any_camera_pitch(make_scene, tmp_path, pitch_degrees):
    tilt = Rotation.from_euler("x", pitch_degrees, degrees=True).as_matrix()
    upright, toppled = np.diag([1, -1, -1]), np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
    # The floor is 1.5 m below the camera. The last cube's base is 1 m above it.
    centers = np.array([[0, 1, 3], [2, 1, 4], [-2, 0, 4]]) @ tilt.T
    scene = make_scene(centers, rotations=tilt @ np.array([toppled, upright, upright]))
    scene.export(tmp_path / "room.glb")
    meshes_room = trimesh.load_scene(tmp_path / "room.glb").dump()
    bounds = {mesh.metadata["name"]: mesh.bounds for mesh in meshes_room}
    np.testing.assert_allclose(bounds["chair_2"], [[1.5, 0, -4.5], [2.5, 1, -3.5]], atol=1e-5)
    np.testing.assert_allclose(bounds["chair_3"][:, 1], [1, 2], atol=1e-5)


def test_glb_camera_projects_vertex_to_photo_pixel(make_scene, tmp_path):
    K = np.array([[600.0, 0, 480], [0, 500, 360], [0, 0, 1]])
    rotation = Rotation.from_euler("xyz", [160, 30, 10], degrees=True).as_matrix()
    # After scaling, vertex 0 is 0.5 m along the object's x axis, at (1, 0.5, 4) in the camera.
    mesh = trimesh.Trimesh([[0.25, 0, 0], [0, 0.5, 0], [0, 0, 0.5]], [[0, 1, 2]])
    center = [1, 0.5, 4] - 0.5 * rotation[:, 0]
    sizes = np.array([[2.0, 1, 3]])
    scene = make_scene([center], K=K, rotations=rotation[None], sizes=sizes, meshes=[mesh])
    scene.export(tmp_path / "room.glb")

    tree = read_gltf_tree(tmp_path / "room.glb")
    (node,) = (tree["nodes"][i] for i in tree["scenes"][0]["nodes"] if "camera" in tree["nodes"][i])
    camera = tree["cameras"][node["camera"]]
    vertex = trimesh.load_scene(tmp_path / "room.glb").to_mesh().vertices[0]
    x, y, z, _ = np.linalg.solve(np.reshape(node["matrix"], (4, 4)).T, [*vertex, 1])
    half_height = -z * np.tan(camera["perspective"]["yfov"] / 2)
    half_width = half_height * camera["perspective"]["aspectRatio"]
    pixel = 480 * (1 + x / half_width), 360 * (1 - y / half_height)
    np.testing.assert_allclose(pixel, (630, 422.5), atol=1e-2)
    assert camera["extras"]["K"] == K.tolist()


def test_unknown_suffix_writes_nothing(make_scene, tmp_path):
    with pytest.raises(InputError, match=r"room\.obj: .*\.json, \.glb, \.png, \.html"):
        make_scene([]).export(tmp_path / "room.obj")
    assert not list(tmp_path.iterdir())


def test_constructor_rejects_invalid_fields(make_scene):
    with pytest.raises(ValueError, match="meshes has length 0, but labels has length 1"):
        make_scene([[0, 0, 3]], meshes=[])
    with pytest.raises(InputError, match="centers are not all finite"):
        make_scene([[0, np.nan, 3]])


def test_constructor_validates_unary_poses(make_scene):
    unary = Poses(np.zeros((1, 3)), np.ones((1, 3)), np.eye(3)[None])
    with pytest.raises(ValueError, match=r"unary\.centers_camera has length 1, .* length 0"):
        make_scene([], unary=unary)
    with pytest.raises(InputError, match=r"unary\.sizes are not all finite"):
        make_scene([[0, 0, 3]], unary=unary._replace(sizes=np.full((1, 3), np.inf)))


@pytest.mark.parametrize(
    ("name", "mode", "color", "size", "expected_embedded_size"),
    [
        ("portrait.webp", "RGB", (100, 100, 100), (300, 400), (300, 400)),
        ("panorama.jpg", "L", 100, (8192, 200), (4096, 100)),
        ("large.jpg", "CMYK", (0, 0, 0, 155), (4000, 2000), (2000, 1000)),
        ("alpha.png", "RGBA", (0, 0, 0, 155), (400, 300), (400, 300)),
        ("16_bit.png", "I;16", 100 * 257, (400, 300), (400, 300)),
    ],
)
def test_every_photo_mode_and_size_exports_to_every_format(
    make_scene, tmp_path, name, mode, color, size, expected_embedded_size
):
    Image.new(mode, size, color).save(tmp_path / name)
    K = np.array([[max(size), 0, size[0] / 2], [0, max(size), size[1] / 2], [0, 0, 1]])
    scene = make_scene([[0, 0, 9]], photo=read_photo(tmp_path / name).pixels, K=K)
    for suffix in EXPORT_SUFFIXES:
        scene.export(tmp_path / f"room{suffix}")

    assert json.loads((tmp_path / "room.json").read_text())["width"] == size[0]
    assert read_gltf_tree(tmp_path / "room.glb")["cameras"][0]["extras"]["height"] == size[1]
    with Image.open(tmp_path / "room.png") as image:
        np.testing.assert_allclose(image.getpixel((700, image.height // 2)), 100, atol=2)
    (jpeg,) = re.findall(rb'"data:image/jpeg;base64,(.*?)"', (tmp_path / "room.html").read_bytes())
    embedded = Image.open(io.BytesIO(base64.b64decode(jpeg)))
    assert embedded.size == expected_embedded_size
    np.testing.assert_allclose(embedded.getpixel((5, 5)), 100, atol=2)
