"""The chair as ModelNet's OFF files, their zip, and voxel grids."""

import zipfile

import numpy as np

from tests.data_pipelines.dataset_writers import scene

MODEL_FROM_OBJECT = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])  # z is up and -y the front.


def _format_off_files():
    vertices, faces = scene.CHAIR.mesh
    vertices = 39.37 * vertices @ MODEL_FROM_OBJECT.T + [12, -7, 19]
    lines = [
        f"{len(vertices)} {len(faces)} 0",
        *(f"{x:.6f} {y:.6f} {z:.6f}" for x, y, z in vertices),
    ]
    body = "\n".join([*lines, *(f"3 {a} {b} {c}" for a, b, c in faces), ""])
    # Some of ModelNet's files lack the first line break.
    return {"chair/train/chair_0001.off": f"OFF\n{body}", "chair/test/chair_0890.off": f"OFF{body}"}


def write_directory(directory):
    for name, text in _format_off_files().items():
        scene.write_file(directory / name, text)
    scene.write_file(directory / "chair/.DS_Store", b"\0\0\0\1Bud1")
    return [directory]


def write_zip(directory, extra_members=()):
    directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(directory / "ModelNet10.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ModelNet10/README.txt", "Ten classes")
        for name, text in _format_off_files().items():
            archive.writestr(f"ModelNet10/{name}", text)
            archive.writestr(f"__MACOSX/ModelNet10/{name.replace('/chair_', '/._chair_')}", "\0\5")
        for name in extra_members:
            archive.writestr(name, text)
    return [directory / "ModelNet10.zip"]


def write_npz(directory):
    """Writes one grid for each of the ten class ids, which identifies the file as ModelNet10."""
    voxels = scene.upsample_cells(scene.CHAIR.cells, (8, 16, 12))[:, :, ::-1].transpose(0, 2, 1)
    grids = np.int32([scene.pad_to_cube(voxels, 30, (9, 4, 11))] * 10)
    labels = np.arange(10)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "modelnet10.npz"
    np.savez_compressed(path, X_train=grids, y_train=labels, X_test=grids, y_test=labels)
    return [path]
