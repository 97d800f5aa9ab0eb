"""The chair as 3D-R2N2 renders and voxelises ShapeNet's models."""

import dataclasses
import itertools

import numpy as np
from PIL import Image

from tests.data_pipelines.dataset_writers import scene

SYNSET = "03001627"
MODELS = ["1a6f", "2b70", "3c81", "4d92", "5ea3"]
IMAGE_SIDE = 137
K = np.array([[2.1875, 0, 1], [0, 2.1875, 1], [0, 0, 2 / IMAGE_SIDE]]) * IMAGE_SIDE / 2
VIEWS = [(293.6, 26.1, 0.81), (40.5, 29.0, 0.92)]  # Azimuth, elevation and distance ratio.
MODEL_FROM_OBJECT = scene.make_yaw_rotation(90)  # Models face +x.
SIZE = scene.CHAIR.size / np.linalg.norm(scene.CHAIR.size)  # Their diagonal is 1.


def render_view(view):
    """Returns the chair in that view's camera frame, and its silhouette."""
    azimuth, elevation = np.radians(VIEWS[view][:2])
    radius = np.cos(elevation)
    eye = np.array([radius * np.cos(azimuth), np.sin(elevation), radius * np.sin(azimuth)])
    chair = dataclasses.replace(
        scene.CHAIR,
        size=SIZE,
        center_camera=np.array([0, 0, 1.75 * VIEWS[view][2]]),
        camera_from_object=scene.compute_camera_rotation(-eye) @ MODEL_FROM_OBJECT,
    )
    alpha = scene.render_silhouette(chair.triangles_camera, K, (IMAGE_SIDE, IMAGE_SIDE))
    return dataclasses.replace(chair, box_xyxy=np.array(alpha.getbbox())), alpha


def _encode_binvox():
    # The model's x is the object's z, and its z is the object's -x.
    voxels = scene.upsample_cells(scene.CHAIR.cells, (16, 32, 24))[::-1].transpose(2, 1, 0)
    # `binvox -cb` centres the voxels, yet `translate` remains the mesh's minimum corner.
    grid = scene.pad_to_cube(voxels, 32, (4, 0, 8))
    corner = " ".join(f"{coordinate:.7f}" for coordinate in -SIZE[::-1] / 2)
    content = f"#binvox 1\ndim 32 32 32\ntranslate {corner}\nscale {SIZE[1]:.7f}\ndata\n".encode()
    for value, run in itertools.groupby(grid.transpose(0, 2, 1).ravel().tolist()):
        full_run_count, remainder = divmod(len(list(run)), 255)
        content += bytes([value, 255] * full_run_count + [value, remainder] * bool(remainder))
    return content


def write_dataset(directory, meshes=False, splits=None):
    """`splits` maps a split to its models, and each of those to its views."""
    chairs, alphas = zip(*map(render_view, range(len(VIEWS))), strict=True)
    vertices, faces = chairs[0].mesh
    names = [f"{view:02d}.png" for view in range(len(VIEWS))]
    cameras = "".join(
        f"{azimuth} {elevation} 0 {ratio} 25\n" for azimuth, elevation, ratio in VIEWS
    )
    binvox = _encode_binvox()
    for model in MODELS:
        rendering = directory / f"ShapeNetRendering/{SYNSET}/{model}/rendering"
        for name, alpha in zip(names, alphas, strict=True):
            image = Image.new("RGBA", alpha.size)
            image.paste("firebrick", mask=alpha)
            scene.write_file(rendering / name, image)
        scene.write_file(rendering / "renderings.txt", "\n".join(names) + "\n")
        scene.write_file(rendering / "rendering_metadata.txt", cameras)
        scene.write_file(directory / f"ShapeNetVox32/{SYNSET}/{model}/model.binvox", binvox)
        if meshes:
            path = directory / f"ShapeNetCore.v1/{SYNSET}/{model}/model.obj"
            scene.write_file(path, scene.format_obj(vertices @ MODEL_FROM_OBJECT.T, faces))
    if splits:
        content = {split: {SYNSET: models} for split, models in splits.items()}
        scene.write_file(directory / "pix2mesh_splits_val05.json", content)
    return [directory]
