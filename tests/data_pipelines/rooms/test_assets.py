import io
import os
import shutil
import zipfile
from pathlib import Path, PurePath

import numpy as np
import pytest
import trimesh
from PIL import Image

from data_pipelines.sources.rooms import rooms_source
from data_pipelines.sources.rooms.assets import fit_asset, scan_assets
from data_pipelines.sources.rooms.class_names import classify_path
from data_pipelines.sources.rooms.priors import Role
from data_pipelines.sources.rooms.shapes import MAX_LABEL_FACES, make_shape_label
from data_pipelines.sources.rooms.source import assign_split
from relnet_jax.errors import InputError
from relnet_jax.structures import Symmetry
from tests.data_pipelines.rooms.oracles import assert_labels_match_maps

CATALOGUE = """name=Library
name#1=Dining chair
model#1=/models/one/one.obj
modelRotation#1=0 0 -1 0 1 0 1 0 0
width#1=47
depth#1=53
height#1=88
name#2=Desk lamp
model#2=/models/absent.obj
"""


def make_box_mesh(*bounds):
    return trimesh.util.concatenate(
        [trimesh.creation.box(bounds=np.array(box_bounds)) for box_bounds in bounds]
    )


def make_chair_mesh(seat_y=45.0, quarter_turns=0):
    """Returns a chair in centimetres, facing +z before `quarter_turns` are applied."""
    mesh = make_box_mesh([[0, 0, 6], [48, seat_y, 52]], [[0, 0, 0], [48, 86, 5]])
    rotation = trimesh.transformations.rotation_matrix(quarter_turns * np.pi / 2, [0, 1, 0])
    return mesh.apply_transform(rotation)


def write_mesh(mesh, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)
    return path


def scan_and_fit(path, role, front=None):
    [asset] = scan_assets([path], front)
    return fit_asset(np.random.default_rng(0), asset, role)


def assert_upright_forward_chair(model):
    assert model.label == "chair"
    assert 0.7 < model.size[1] < 1.1
    assert np.all(model.vertices[model.vertices[:, 1] > 0.9 * model.size[1], 2] < -0.1)


def write_library(path, catalogue=CATALOGUE):
    mesh = make_chair_mesh(quarter_turns=1)
    lines = ["mtllib one.mtl", "usemtl cloth", *(f"v {x} {y} {z}" for x, y, z in mesh.vertices)]
    lines += ["vt 0.5 0.9", *(f"f {a}/1 {b}/1 {c}/1" for a, b, c in mesh.faces + 1)]
    red_over_blue = np.repeat([[[255, 0, 0]] * 8, [[0, 0, 255]] * 8], 4, axis=0).astype(np.uint8)
    texture = io.BytesIO()
    Image.fromarray(red_over_blue).save(texture, "PNG")
    with zipfile.ZipFile(path, "w") as library:
        library.writestr("PluginFurnitureCatalog.properties", catalogue)
        library.writestr("models/one/one.obj", "\n".join(lines))
        library.writestr("models/one/one.mtl", "newmtl cloth\nKd 1 1 1\nmap_Kd cloth.png\n")
        library.writestr("models/one/cloth.png", texture.getvalue())
    return path


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("kit/chairDesk.obj", "chair"),
        ("kit/loungeSofaCorner.obj", "sofa"),
        ("kit/Big_TV.glb", "television"),
        ("kit/couches/0042/model.obj", "sofa"),
        ("kit/TVs/a.obj", "television"),
        ("kit/desks/writing_table.obj", "desk"),
        ("tables_and_chairs/table.obj", "table"),
        ("kit/office_chair/scene.gltf", "chair"),
        ("kit/desk_lamp.obj", None),
        ("kit/tv-stand.obj", None),
        ("kit/tablet.obj", None),
    ],
)
def test_class_is_inferred_from_path(path, label):
    assert classify_path(PurePath(path)) == label


@pytest.mark.parametrize(
    ("suffix", "front", "quarter_turns"),
    [("obj", "+z", 0), ("glb", "+x", 1), ("gltf", "-z", 2), ("obj", "-x", 3)],
)
def test_asset_is_rotated_to_face_forward_and_scaled_to_metres(
    tmp_path, suffix, front, quarter_turns
):
    write_mesh(make_chair_mesh(quarter_turns=quarter_turns), tmp_path / "chairs" / f"a.{suffix}")

    assert_upright_forward_chair(scan_and_fit(tmp_path, Role.CHAIR, front))
    assert scan_assets([tmp_path]) == scan_assets([tmp_path], front)


def test_directory_with_inconsistent_front_axes_is_rejected(tmp_path):
    paths = [
        write_mesh(make_chair_mesh(40 + index, index), tmp_path / f"{index}/chair.obj").parent
        for index in (0, 2)
    ]

    with pytest.raises(InputError, match=r"inconsistent front axes \(\+z, -z\)"):
        scan_assets([tmp_path])
    assert [asset.inferred_front for asset in scan_assets(paths)] == ["+z", "+z"]


def test_a_library_model_keeps_its_size_rotation_and_texture(tmp_path):
    library = write_library(tmp_path / "kit.sh3f")
    model = scan_and_fit(library, Role.CHAIR, front="-z")
    source = rooms_source(3, image_size=(60, 80), assets=[library])
    name = make_shape_label(model).name
    split = assign_split(*scan_assets([library]))
    photos = (source.load((split, index)) for index in range(20))
    photo, instance_id = next(
        (photo, instance_id)
        for photo in photos
        for instance_id, annotation in enumerate(photo.objects, start=1)
        if annotation.shape.name == name and not annotation.ignored
    )
    pixels = np.asarray(Image.open(io.BytesIO(photo.image)))[photo.instance_map == instance_id]
    red, green, blue = np.median(pixels, axis=0)

    assert_upright_forward_chair(model)
    np.testing.assert_allclose(model.size, [0.47, 0.88, 0.53], rtol=0.11)
    assert red > 2 * max(green, blue)
    assert_labels_match_maps(photo)


@pytest.mark.parametrize(
    ("mesh", "symmetry"),
    [
        (make_box_mesh([[0, 6, 0], [8, 7, 14]], [[3, 0, 6], [5, 6, 8]]), Symmetry.HALF_TURN),
        (make_box_mesh([[0, 6, 0], [9, 7, 9]], [[4, 0, 4], [5, 6, 5]]), Symmetry.QUARTER_TURN),
        (make_box_mesh([[0, 6, 0], [14, 7, 8]], [[0, 0, 0], [2, 6, 8]]), Symmetry.NONE),
        (trimesh.creation.cylinder(5, segment=[[0, 0, 0], [0, 7, 0]]), Symmetry.ROUND),
    ],
)
def test_table_symmetry_is_measured_from_the_mesh(tmp_path, mesh, symmetry):
    model = scan_and_fit(write_mesh(mesh, tmp_path / "table.obj"), Role.DINING_TABLE)

    assert model.symmetry == symmetry
    assert model.size[0] >= model.size[2] - 1e-9
    assert model.support_bounds[1, 1] == pytest.approx(model.size[1])


def test_a_model_of_the_wrong_proportions_is_not_used(tmp_path):
    path = write_mesh(make_box_mesh([[0, 0, 0], [30, 3, 10]]), tmp_path / "table.obj")

    assert scan_and_fit(path, Role.SIDE_TABLE) is None


def test_dense_inverted_mesh_gets_a_simplified_outward_wound_label(tmp_path):
    sphere = trimesh.creation.icosphere(5)
    sphere.invert()
    shape = make_shape_label(
        scan_and_fit(write_mesh(sphere, tmp_path / "armchair.glb"), Role.ARMCHAIR)
    )

    assert 1000 < len(shape.faces) <= MAX_LABEL_FACES
    assert trimesh.Trimesh(shape.vertices, shape.faces).volume == pytest.approx(np.pi / 6, rel=0.03)
    assert np.pi / 6 < shape.voxels.mean() < 0.62


def test_each_model_appears_in_one_split(tmp_path):
    for index in range(12):
        write_mesh(make_chair_mesh(seat_y=38 + index), tmp_path / f"chair_{index}.obj")
        write_mesh(
            make_chair_mesh(seat_y=38 + index).apply_scale(4), tmp_path / f"same_chair_{index}.obj"
        )
    source = rooms_source(3, image_size=(30, 40), assets=[tmp_path])

    def collect_seat_heights(split):
        shapes = [
            annotation.shape
            for index in range(8)
            for annotation in source.load((split, index)).objects
        ]
        asset_shapes = [shape for shape in shapes if len(shape.faces) == 24]
        return {round(float(np.unique(shape.vertices[:, 1])[1]), 3) for shape in asset_shapes}

    train_heights, test_heights = collect_seat_heights("train"), collect_seat_heights("test")
    assert train_heights
    assert test_heights
    assert not train_heights & test_heights


def test_settings_depend_on_asset_content_and_not_on_path(tmp_path):
    path = write_mesh(make_chair_mesh(), tmp_path / "original" / "chair.obj")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    initial_settings = rooms_source(3, assets=[path.parent]).settings

    assert rooms_source(3, assets=[tmp_path / "copy"]).settings == initial_settings
    assert rooms_source(3, assets=[path.parent], asset_front="-z").settings != initial_settings
    write_mesh(make_chair_mesh(seat_y=40), path)
    assert rooms_source(3, assets=[path.parent]).settings != initial_settings


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent", None, "no such file"),
        ("chair.glb", b"glTF but not really", "not a readable mesh"),
        ("chair.gltf", b"{", "not a readable mesh"),
        ("chair.obj", b"no mesh here", "no triangles"),
        ("chair.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "flat"),
        ("chair.obj", b"v 0 0 0\nv 1 0 1\nv 0 1 0\nf 1 2 9\n", "not a readable mesh"),
        ("kit.sh3f", b"PK, cut short", "not a readable Sweet Home 3D library"),
        ("lamp.obj", b"v 0 0 0\nv 1 0 1\nv 0 1 0\nf 1 2 3\n", "named as one of"),
    ],
)
def test_invalid_file_raises_one_line_error_with_its_name(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)

    with pytest.raises(InputError, match=f"{name}: .*{cause}") as raised:
        rooms_source(3, assets=[tmp_path / name])
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "cause"),
    [("one/one.obj", "gone.obj", "gone.obj"), ("=47", "=wide", "wide"), ("=47", "=0", "size")],
)
def test_invalid_catalogue_raises_error_with_library_name(
    tmp_path, valid_text, invalid_text, cause
):
    write_library(tmp_path / "kit.sh3f", CATALOGUE.replace(valid_text, invalid_text))

    with pytest.raises(InputError, match=f"kit.sh3f: .*{cause}"):
        rooms_source(3, assets=[tmp_path])


@pytest.mark.skipif("RELNET_TEST_DATA" not in os.environ, reason="RELNET_TEST_DATA is unset")
def test_kenney_kit_covers_every_class():
    kit = Path(os.environ["RELNET_TEST_DATA"]) / "kenney_furniture"
    assets = scan_assets([kit])

    assert {asset.label for asset in assets} == {role.label for role in Role}
    assert assets == scan_assets([kit], "-z")
    assert_upright_forward_chair(scan_and_fit(kit / "chair.obj", Role.CHAIR, "-z"))
