"""A damaged or missing file of any layout gives a one-line error, or is skipped and reported."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from data_pipelines import dataset, records
from tests.data_pipelines.dataset_writers import (
    modelnet,
    nyu_depth,
    omni3d,
    pix3d,
    python2,
    relative3d,
    scene,
    shapenet,
    sunrgbd,
    table,
)

SPLIT_VIEWS = {"train": {"1a6f": [0]}, "test": {"2b70": [1]}}
LAYOUTS = {
    "omni3d": ("omni3d", omni3d.write_dataset),
    "sunrgbd": ("sunrgbd", sunrgbd.write_official),
    "votenet": ("sunrgbd", sunrgbd.write_votenet),
    "suncg": ("suncg", relative3d.write_suncg),
    "nyuv2": ("nyuv2", relative3d.write_nyuv2),
    "pix3d": ("pix3d", pix3d.write_list),
    "mesh_rcnn": ("pix3d", pix3d.write_mesh_rcnn),
    "shapenet": (
        "shapenet",
        lambda directory: shapenet.write_dataset(directory, splits=SPLIT_VIEWS),
    ),
    "off": ("modelnet", modelnet.write_directory),
    "zip": ("modelnet", modelnet.write_zip),
    "npz": ("modelnet", modelnet.write_npz),
    "nyu_mat": ("nyu_depth", nyu_depth.write_mat),
    "nyu_tfds": ("nyu_depth", nyu_depth.write_tfds),
    "table": ("table", table.write_dataset),
}


@pytest.fixture(scope="module")
def get_layout(tmp_path_factory):
    """Writes a layout once; returns its directory and the command's path arguments."""
    layouts = {}

    def write_once(layout):
        if layout not in layouts:
            directory = tmp_path_factory.mktemp(layout)
            layouts[layout] = directory, LAYOUTS[layout][1](directory)
        return layouts[layout]

    return write_once


@pytest.fixture
def copy_layout(get_layout, tmp_path):
    """Copies a layout to `source`, and returns the argv that prepares it into `data`."""

    def copy_files(layout):
        directory, paths = get_layout(layout)
        shutil.copytree(directory, tmp_path / "source")
        paths = [tmp_path / "source" / path.relative_to(directory) for path in paths]
        return ["prepare", LAYOUTS[layout][0], *paths, "--out", tmp_path / "data"]

    return copy_files


@pytest.fixture
def run_failing_with_notices(relnet):
    """Like `run_failing`, but allows progress notices before the error line."""

    def run(*argv):
        status, output, stderr = relnet(*argv)
        errors = [line for line in stderr.splitlines() if line.startswith("relnet: ")]
        assert status != 0 and output == "" and "Traceback" not in stderr, output + stderr
        assert errors == stderr.splitlines()[-1:], stderr
        return errors[0]

    return run


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def remove_file(path):
    path.unlink()


def empty_file(path):
    path.write_bytes(b"")


def replace_with_html(path):
    path.write_text("<html>Not found</html>\n")


def use_decimal_commas(path):
    path.write_text(path.read_text().replace(".", ","))


def replace_variables(path):
    scene.write_file(path, {"other": np.eye(2)})


def replace_pickle(path):
    path.write_bytes(python2.dumps([1, 2]))


@pytest.mark.parametrize(
    ("layout", "pattern", "corrupt"),
    [
        ("omni3d", "Omni3D/A_test.json", truncate_file),
        ("omni3d", "A/train.jpg", truncate_file),
        ("sunrgbd", "SUNRGBDMeta3DBB_v2.mat", truncate_file),
        ("sunrgbd", "SUNRGBDMeta3DBB_v2.mat", replace_variables),
        ("sunrgbd", "SUNRGBDMeta2DBB_v2.mat", remove_file),
        ("sunrgbd", "**/allsplit.mat", remove_file),
        ("sunrgbd", "**/allsplit.mat", empty_file),
        ("sunrgbd", "SUNRGBD/kv2/**/0001.png", truncate_file),
        ("votenet", "calib/000002.txt", truncate_file),
        ("votenet", "label/000002.txt", use_decimal_commas),
        ("votenet", "train_data_idx.txt", replace_with_html),
        ("suncg", "splits/suncg_split.pkl", remove_file),
        ("suncg", "splits/suncg_split.pkl", truncate_file),
        ("suncg", "splits/suncg_split.pkl", replace_pickle),
        ("suncg", "cachedir/symmetry_suncg.pkl", replace_pickle),
        ("suncg", "ModelCategoryMappingEdited.csv", replace_with_html),
        ("suncg", "house/0a1b/house.json", truncate_file),
        ("suncg", "camera/0a1b/room_camera.txt", truncate_file),
        ("suncg", "bboxes_node/0a1b/*.mat", truncate_file),
        ("suncg", "object/106/106.mat", replace_variables),
        ("suncg", "edgebox_proposals/0a1b/*.mat", truncate_file),
        ("nyuv2", "splits/nyu_split.pkl", remove_file),
        ("nyuv2", "symmetry_nyu.pkl", empty_file),
        ("nyuv2", "img_data/img_5003.pkl", truncate_file),
        ("nyuv2", "img_data/img_5003.pkl", replace_pickle),
        ("nyuv2", "object_obj/bed_14.mat", truncate_file),
        ("nyuv2", "images/img_5003.png", remove_file),
        ("pix3d", "pix3d.json", truncate_file),
        ("pix3d", pix3d.MODEL, replace_with_html),
        ("pix3d", "mask/chair/0001.png", truncate_file),
        ("mesh_rcnn", pix3d.MODEL, remove_file),
        ("shapenet", "**/1a6f/model.binvox", truncate_file),
        ("shapenet", "**/1a6f/model.binvox", replace_with_html),
        ("shapenet", "**/1a6f/rendering/rendering_metadata.txt", empty_file),
        ("shapenet", "**/1a6f/rendering/00.png", truncate_file),
        ("shapenet", "pix2mesh_splits_val05.json", truncate_file),
        ("off", "chair/train/chair_0001.off", truncate_file),
        ("off", "chair/train/chair_0001.off", empty_file),
        ("zip", "ModelNet10.zip", truncate_file),
        ("npz", "modelnet10.npz", truncate_file),
        ("nyu_mat", "nyu_depth_v2_labeled.mat", truncate_file),
        ("nyu_mat", "splits.mat", remove_file),
        ("nyu_mat", "splits.mat", replace_variables),
        ("nyu_tfds", "**/*-train.tfrecord-*", truncate_file),
        ("nyu_tfds", "**/dataset_info.json", truncate_file),
        ("table", "meshes/chair.glb", truncate_file),
        ("table", "photos/train.jpg", remove_file),
    ],
)
def test_corrupt_file_is_named_and_no_output_remains(
    copy_layout, run_failing_with_notices, tmp_path, layout, pattern, corrupt
):
    argv = copy_layout(layout)
    (path,) = (tmp_path / "source").glob(pattern)
    corrupt(path)

    assert path.name in run_failing_with_notices(*argv)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("source", sorted({source for source, _ in LAYOUTS.values()}))
@pytest.mark.parametrize("name", ["holiday", "absent"])
def test_wrong_directory_is_named(run_failing, tmp_path, source, name):
    scene.write_file(tmp_path / "holiday/notes.txt", "Sunny")
    line = run_failing("prepare", source, tmp_path / name, "--out", tmp_path / "data")
    assert str(tmp_path / name) in line


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("suncg", "splits/suncg_split.pkl"),
        ("suncg", "cachedir/symmetry_suncg.pkl"),
        ("nyuv2", "img_data/img_5003.pkl"),
    ],
)
def test_pickle_with_a_function_call_is_rejected_without_executing(
    copy_layout, run_failing, tmp_path, layout, name
):
    argv = copy_layout(layout)
    # With an unrestricted unpickler, this calls `io.open(marker, "w")`.
    marker = tmp_path / "marker"
    path = scene.write_file(tmp_path / "source" / name, f"cio\nopen\n(V{marker}\nVw\ntR.".encode())

    assert path.name in run_failing(*argv)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("layout", "name", "option"),
    [
        ("suncg", "splits/suncg_split.pkl", "--splits"),
        ("nyuv2", "symmetry_nyu.pkl", "--symmetries"),
        ("shapenet", "pix2mesh_splits_val05.json", "--splits"),
        ("nyu_mat", "splits.mat", "--splits"),
    ],
)
def test_auxiliary_file_path_can_be_overridden(
    copy_layout, relnet, run_failing, tmp_path, layout, name, option
):
    argv = copy_layout(layout)
    moved_path = tmp_path / f"elsewhere{(tmp_path / name).suffix}"
    assert moved_path.name in run_failing(*argv, option, moved_path)

    (tmp_path / "source" / name).rename(moved_path)
    status, output, _ = relnet(*argv, option, moved_path)

    assert status == 0 and "train: 1 photos" in output


@pytest.mark.parametrize(
    ("layout", "pattern", "corrupt", "options", "split", "photo_count"),
    [
        ("votenet", "label/000003.txt", remove_file, [], "train", 2),
        ("votenet", "calib/000003.txt", remove_file, [], "train", 2),
        ("pix3d", "mask/chair/0002.png", Image.new("L", (480, 640), 255).save, [], "test", 1),
        ("sunrgbd", "SUNRGBD/kv2/**/0001.jpg", truncate_file, ["--skip-bad"], "train", 2),
        ("nyuv2", "images/img_6416.png", truncate_file, ["--skip-bad"], "test", 1),
    ],
)
def test_a_skipped_photo_is_reported(
    copy_layout, relnet, tmp_path, layout, pattern, corrupt, options, split, photo_count
):
    argv = copy_layout(layout)
    (path,) = (tmp_path / "source").glob(pattern)
    corrupt(path)

    status, output, stderr = relnet(*argv, *options)

    assert status == 0, stderr
    assert "skipped" in output.lower() and path.stem in output
    assert len(dataset.open_split(tmp_path / "data", split)) == photo_count


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("omni3d", "A/train.jpg"),
        ("sunrgbd", "SUNRGBD/kv2/**/0001.png"),
        ("votenet", "calib/000002.txt"),
        ("suncg", "camera/0a1b/room_camera.txt"),
        ("suncg", "bboxes_node/0a1b/*.mat"),
        ("nyuv2", "images/img_5003.png"),
        ("pix3d", "mask/chair/0001.png"),
        ("shapenet", "**/1a6f/rendering/00.png"),
        ("shapenet", "**/1a6f/model.binvox"),
    ],
)
def test_repairing_a_skipped_file_changes_the_fingerprint(
    copy_layout, relnet, run_failing_with_notices, tmp_path, layout, pattern
):
    argv = copy_layout(layout)
    (path,) = (tmp_path / "source").glob(pattern)
    original_content = path.read_bytes()
    replace_with_html(path)
    assert "skipped" in relnet(*argv, "--skip-bad")[1]
    assert "already prepared" in relnet(*argv, "--skip-bad")[2]

    path.write_bytes(original_content)

    assert "other inputs; choose a new directory" in run_failing_with_notices(*argv)


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_suncg_renderings_with_too_few_channels_become_grey(copy_layout, relnet, tmp_path, mode):
    argv = copy_layout("suncg")
    (path,) = (tmp_path / "source/renderings_ldr/9e8f").iterdir()
    scene.write_file(path, scene.IMAGE.convert(mode))

    assert relnet(*argv)[0] == 0

    photo = records.read_photo(dataset.open_split(tmp_path / "data", "test"), 0)
    pixels = np.asarray(Image.open(io.BytesIO(photo.image)).convert("RGB"), float)
    assert np.abs(pixels - np.asarray(scene.IMAGE.convert("L"))[..., None]).mean() < 2


def test_an_empty_voxel_grid_is_skipped_and_reported(copy_layout, relnet, tmp_path):
    argv = copy_layout("npz")
    # A copy of ModelNet10 that is in circulation has eight empty grids.
    path = tmp_path / "source/modelnet10.npz"
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays["X_train"][6] = 0
    np.savez(path, **arrays)

    status, output, stderr = relnet(*argv)

    assert status == 0 and "skipped" in output.lower(), stderr
    assert len(dataset.open_split(tmp_path / "data", "train")) == 9


def test_a_zip_member_cannot_write_outside_the_output(relnet, tmp_path, monkeypatch):
    nested_directory = tmp_path / "a/b/c/d"
    (archive,) = modelnet.write_zip(nested_directory, ["../../x", "../../chair/train/x.off"])
    monkeypatch.chdir(nested_directory)

    _, _, stderr = relnet("prepare", "modelnet", archive, "--out", nested_directory / "data")

    files = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert files - set((nested_directory / "data").rglob("*")) == {archive}
    assert "Traceback" not in stderr
