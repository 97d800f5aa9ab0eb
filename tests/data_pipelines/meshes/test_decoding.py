"""Mesh files decode to hand-computed geometry, or are refused with their cause."""

import base64
import io
import json
import os
import random
import struct
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from data_pipelines.meshes.decoding import decode_mesh
from data_pipelines.shapes import read_model
from data_pipelines.sources.rooms.model_files import find_models, read_parts
from relnet_jax.errors import InputError

CASES = Path(__file__).parents[2] / "cases/meshes"
# An L of area 3 that faces +z. A fan from its first corner would cover an area of 4.
L_CORNERS = np.array([[2, 0, 0], [2, 1, 0], [1, 1, 0], [1, 2, 0], [0, 2, 0], [0, 0, 0]], "<f4")
L_ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in L_CORNERS)
L_VERTICES = "".join(f"v {row}\n" for row in L_ROWS.splitlines())
L_OBJ = L_VERTICES + "f 1 2 3 4 5 6\n"
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], "<f4")


def decode_triangles(content, name):
    content = content.encode() if isinstance(content, str) else content
    return np.concatenate([part.vertices[part.faces] for part in decode_mesh(content, name)])


def assert_planar_area(triangles, expected_area):
    """Checks that the triangles sum to `expected_area`, and that all face +z."""
    assert trimesh.triangles.area(triangles).sum() == pytest.approx(expected_area)
    assert trimesh.triangles.cross(triangles)[:, 2].sum() == pytest.approx(2 * expected_area)


def make_ply_header(encoding, row_count, element="face"):
    return (
        f"ply\nformat {encoding} 1.0\nelement vertex 6\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + f"element {element} {row_count}\nproperty list uchar int vertex_indices\nend_header\n"
    )


def make_binary_ply(byte_order, polygons):
    encoding = {"<": "binary_little_endian", ">": "binary_big_endian"}[byte_order]
    rows = [struct.pack(f"{byte_order}B{len(row)}i", len(row), *row) for row in polygons]
    vertices = L_CORNERS.astype(f"{byte_order}f4").tobytes()
    return make_ply_header(encoding, len(rows)).encode() + vertices + b"".join(rows)


def make_data_uri(content):
    return "data:application/octet-stream;base64," + base64.b64encode(content).decode()


def make_gltf(*views, accessor=None, primitive=None, **fields):
    """Returns a glTF with one buffer per view. By default, view 0 is a fan of 4 positions."""
    primitive = {"attributes": {"POSITION": 0}, "mode": 6} | (primitive or {})
    accessor = {"bufferView": 0, "componentType": 5126, "count": 4, "type": "VEC3"} | (
        accessor or {}
    )
    document = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": make_data_uri(bytes(view))} for view in views],
        "bufferViews": [
            {"buffer": index, "byteLength": len(bytes(view))} for index, view in enumerate(views)
        ],
        "accessors": [accessor],
        "meshes": [{"primitives": [primitive]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    }
    return json.dumps(document | fields)


def make_indexed_gltf(indices):
    accessors = [
        {"bufferView": 0, "componentType": 5126, "count": 4, "type": "VEC3"},
        {"bufferView": 1, "componentType": 5121, "count": len(indices), "type": "SCALAR"},
    ]
    return make_gltf(SQUARE, indices, primitive={"indices": 1, "mode": 4}, accessors=accessors)


@pytest.mark.parametrize(
    ("name", "expected_area", "expected_size"),
    [
        ("desk_concave.obj", 9.68, [2, 0.7, 2]),
        ("table_relative_indices.obj", 5.24, [2, 0.8, 1]),
        ("box_tabs.obj", 22, [1, 2, 3]),
        ("box_mixed_faces.ply", 22, [1, 2, 3]),
    ],
)
def test_shape_label_has_the_area_and_size_of_its_file(name, expected_area, expected_size):
    shape, _, size = read_model(CASES / name, name)

    area = trimesh.triangles.area((shape.vertices * size)[shape.faces]).sum()
    assert area == pytest.approx(expected_area, rel=1e-3)
    np.testing.assert_allclose(size, expected_size, rtol=1e-3)


L_FILES = {
    "plain.obj": L_OBJ,
    "utf8_bom.obj": L_OBJ.encode("utf-8-sig"),
    "utf16.obj": L_OBJ.replace("\n", "\r\n").encode("utf-16"),
    "cp1252.obj": f"o fauteuil é\n{L_OBJ}".encode("cp1252"),
    "indented_comments.obj": L_OBJ.replace("\n", " # note\r\t"),
    "continuation.obj": "# C:\\models\\\n" + L_VERTICES + "f 1 2 3 \\\n4 5 6",
    "lines_and_points.obj": L_OBJ + "l 1 2\np 1\nf 1 2\n",
    "absent_attributes.obj": "mtllib a.mtl\n" + L_VERTICES + "f 1/1/1 2//1 3/0 4 5 6",
    "vertex_colors.obj": L_VERTICES.replace("\n", " 1 0 0 1\n") + "f -6 -5 -4 -3 -2 -1\nv 9 9 9",
    "map_coordinates.obj": "".join(f"v {x + 5e8} {y + 5e8} 0\n" for x, y, _ in L_CORNERS.tolist())
    + "f 1 2 3 4 5 6",
    "plain.off": f"OFF\n6 1 0\n{L_ROWS}6 0 1 2 3 4 5 255 0 0\n",
    "no_separator.off": f"\ufeffOFF6 2 0\n# note\n{L_ROWS}4 0 1 2 5\n4 2 3 4 5",
    "ascii.ply": "\ufeff" + make_ply_header("ascii", 1) + L_ROWS + "\r\n6 0 1 2 3 4 5",
    "strips.ply": make_ply_header("ascii", 1, "tristrips") + L_ROWS + "9 0 1 5 2 -1 2 3 5 4",
    "big_endian.ply": make_binary_ply(">", [[0, 1, 2, 5], [2, 3, 4, 5]]),
    "mixed.ply": make_binary_ply("<", [[0, 1, 2], [2, 3, 4, 5], [0, 2, 5]]),
}


@pytest.mark.parametrize("name", L_FILES)
def test_format_variant_decodes_to_the_same_polygon(name):
    assert_planar_area(decode_triangles(L_FILES[name], name), 3)


@pytest.mark.parametrize("first_corner", range(6))
def test_concave_polygon_keeps_its_area_and_normal_in_any_plane(first_corner):
    rotation = trimesh.transformations.euler_matrix(first_corner, 2 * first_corner, 1)[:3, :3]
    corners = np.roll(L_CORNERS, first_corner, axis=0) @ rotation.T
    content = "".join(f"v {x} {y} {z}\n" for x, y, z in corners) + "f 1 2 3 4 5 6"

    assert_planar_area(decode_triangles(content, "a.obj") @ rotation, 3)


SPARSE = {
    "count": 1,
    "indices": {"bufferView": 1, "componentType": 5121},
    "values": {"bufferView": 2},
}
SQUARE_FILES = {
    "indexed": make_indexed_gltf([0, 1, 2, 0, 2, 3]),
    "fan": make_gltf(SQUARE),
    "strip": make_gltf(SQUARE[[0, 1, 3, 2]], primitive={"mode": 5}),
    "sparse": make_gltf(SQUARE[[0, 1, 0, 3]], b"\2", SQUARE[2], accessor={"sparse": SPARSE}),
    "with_lines": make_gltf(
        SQUARE,
        meshes=[{"primitives": [{"attributes": {"POSITION": 0}, "mode": mode} for mode in (1, 6)]}],
    ),
}


@pytest.mark.parametrize("variant", SQUARE_FILES)
def test_gltf_variant_decodes_to_the_same_square(variant):
    assert_planar_area(decode_triangles(SQUARE_FILES[variant], "a.gltf"), 1)


def test_gltf_node_transforms_compose_and_mirroring_preserves_the_front_face():
    translation_by_10_x = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 10, 0, 0, 1]
    quarter_turn_about_z = [0, 0, 0.5**0.5, 0.5**0.5]
    nodes = [
        {"matrix": translation_by_10_x, "camera": 0, "children": [1]},
        {
            "mesh": 0,
            "scale": [-2, 3, 1],
            "rotation": quarter_turn_about_z,
            "translation": [0, 0, 5],
        },
        {"mesh": 0},  # Not in the scene.
    ]
    triangles = decode_triangles(make_gltf(SQUARE, nodes=nodes), "a.gltf")

    assert_planar_area(triangles, 6)
    np.testing.assert_allclose(triangles.min(axis=(0, 1)), [7, -2, 5])


def test_gltf_texture_is_read_with_its_transform():
    image = io.BytesIO()
    Image.new("RGB", (2, 2), "red").save(image, "PNG")
    transform = {"KHR_texture_transform": {"scale": [2, 0.5], "offset": [0, 0.25]}}
    texture = {"baseColorTexture": {"index": 0, "extensions": transform}}
    content = make_gltf(
        SQUARE,
        SQUARE[:, :2].copy(),
        primitive={"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "material": 0},
        accessors=[
            {"bufferView": index, "componentType": 5126, "count": 4, "type": accessor_type}
            for index, accessor_type in enumerate(["VEC3", "VEC2"])
        ],
        materials=[{"pbrMetallicRoughness": texture | {"baseColorFactor": [0.25, 1, 0, 1]}}],
        textures=[{"source": 0}],
        images=[{"uri": make_data_uri(image.getvalue())}],
    )
    [part] = decode_mesh(content.encode(), "a.gltf")

    assert part.color == (0.5, 1, 0)
    assert part.texture.getpixel((0, 0)) == (255, 0, 0)
    np.testing.assert_allclose(part.corner_uvs[0], [[0, 0.75], [2, 0.75], [2, 0.25]])


INVALID_FILES = {
    "index.obj": (L_VERTICES + "f 1 2 7", "outside the range"),
    "relative_index.obj": (L_VERTICES + "f 1 2 -7", "outside the range"),
    "decimal_comma.obj": ("v 2,5 0 0\n" + L_OBJ, "2,5"),
    "nan.obj": ("v nan 0 0\n" + L_OBJ, "not finite"),
    "nurbs.obj": (L_OBJ + "surf 0 1 0 1 1 2 3 4", "free-form"),
    "truncated.off": (f"OFF\n6 2 0\n{L_ROWS}3 0 1 2\n3 1", "truncated"),
    "truncated.ply": (make_ply_header("ascii", 2) + L_ROWS + "3 0 1 2\n", "truncated"),
    "count.ply": (make_ply_header("ascii", 10**15) + L_ROWS + "3 0 1 2\n", "truncated"),
    "points.ply": (make_ply_header("ascii", 0) + L_ROWS, "no triangles"),
    "extension.gltf": (make_gltf(SQUARE, extensionsRequired=["ACME_codec"]), "ACME_codec"),
    "instances.gltf": (make_gltf(SQUARE, extensionsUsed=["EXT_mesh_gpu_instancing"]), "instancing"),
    "cycle.gltf": (make_gltf(SQUARE, nodes=[{"children": [0]}]), "its own ancestor"),
    "count.gltf": (make_gltf(SQUARE, accessor={"count": 3 * 10**12}), "over 1000 MB"),
    "overrun.gltf": (make_gltf(SQUARE, accessor={"count": 5}), "out of range"),
    "index.gltf": (make_indexed_gltf([0, 1, 2, 0, 2, 4]), "outside the range"),
    "partial_face.gltf": (make_indexed_gltf([0, 1, 2, 0, 2]), "not a multiple of 3"),
    "sparse_count.gltf": (
        make_gltf(SQUARE, b"\2", SQUARE[2], accessor={"sparse": SPARSE | {"count": 2}}),
        "exceeds buffer view 1",
    ),
    "depth.gltf": (
        make_gltf(SQUARE, nodes=[{"children": [index + 1]} for index in range(501)]),
        "over 500 levels",
    ),
    "draco.glb": ((CASES / "chair_draco.glb").read_bytes(), "KHR_draco_mesh_compression"),
    "quantized.glb": ((CASES / "chair_quantized.glb").read_bytes(), "KHR_mesh_quantization"),
    "undeclared_quantization.gltf": (
        make_gltf(SQUARE.astype("<u2"), accessor={"componentType": 5123}),
        "KHR_mesh_quantization",
    ),
    "meshopt.gltf": (
        make_gltf(SQUARE, extensionsRequired=["EXT_meshopt_compression"]),
        "EXT_meshopt_compression",
    ),
    "external_buffer.gltf": (
        make_gltf(SQUARE, buffers=[{"uri": str(CASES / "box_tabs.obj"), "byteLength": 48}]),
        "its buffer",
    ),
    "model.fbx": ("Kaydara", "save the mesh as"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_is_refused_with_its_cause(name):
    content, cause = INVALID_FILES[name]
    with pytest.raises(InputError, match=f"^{name}: .*{cause}"):
        decode_triangles(content, name)


def list_json_entries(container):
    """Yields the container and key of every value in a JSON document."""
    for key in list(container) if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from list_json_entries(container[key])


def test_corrupt_gltf_is_refused_or_has_only_the_files_coordinates():
    rng, refusal_count = random.Random(0), 0
    for _ in range(300):
        document = json.loads(SQUARE_FILES[rng.choice(["indexed", "sparse"])])
        container, key = rng.choice(list(list_json_entries(document)))
        container[key] = rng.choice([None, {}, -1, 0, 1, 3, 5125, 10**5, 2**32 - 1, "VEC4"])
        try:
            triangles = decode_triangles(json.dumps(document), "a.gltf")
        except InputError:
            refusal_count += 1
        else:
            assert np.isin(triangles, [0, 1]).all()
    assert 0 < refusal_count < 300


@pytest.mark.parametrize(("reference", "expected_red"), [("sub\\a.mtl", 1), ("../a.mtl", 0.4)])
def test_materials_are_read_only_inside_the_models_directory(tmp_path, reference, expected_red):
    (tmp_path / "kit/sub").mkdir(parents=True)
    for directory in tmp_path, tmp_path / "kit/sub":
        (directory / "a.mtl").write_text("newmtl red\nKd 1 0 0\n", "utf-8-sig")
    box = (CASES / "box_tabs.obj").read_text()
    (tmp_path / "kit/chair.obj").write_text(f"mtllib {reference}\nusemtl red\n{box}")

    [part] = read_parts(*find_models(tmp_path / "kit", "+z"))

    assert part.material.high[0] == pytest.approx(0.95 * expected_red)


@pytest.mark.skipif("RELNET_TEST_DATA" not in os.environ, reason="RELNET_TEST_DATA is unset")
def test_triangle_meshes_of_the_kenney_kit_match_trimesh():
    paths = list((Path(os.environ["RELNET_TEST_DATA"]) / "kenney_furniture").glob("*.obj"))
    assert paths
    for path in paths:
        expected = trimesh.load_mesh(path, process=False, skip_materials=True).triangles
        assert sorted(decode_triangles(path.read_bytes(), path.name).tolist()) == sorted(
            expected.tolist()
        )
