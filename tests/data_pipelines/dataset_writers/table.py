"""The scene as a user's own table, one row per object."""

import csv

import trimesh
from scipy.spatial.transform import Rotation

from tests.data_pipelines.dataset_writers import scene

SYMMETRIES = {"bed": "none", "chair": "none", "table": "half_turn"}


def _name_columns(names, values):
    return dict(zip(names.split(), values, strict=True))


def _write_mesh(directory, scene_object):
    vertices, faces = scene_object.mesh
    vertices = 100 * vertices + [5, 40, -20]
    if scene_object is scene.CHAIR:
        content = trimesh.Trimesh(vertices, faces).export(file_type="glb")
        return scene.write_file(directory / "meshes/chair.glb", content)
    return scene.write_file(
        directory / f"meshes/{scene_object.label}.obj", scene.format_obj(vertices, faces)
    )


def _make_rotation_columns(scene_object, rotation_format):
    if rotation_format == "quaternion":
        quaternion = Rotation.from_matrix(scene_object.camera_from_object).as_quat()
        return _name_columns("qx qy qz qw", quaternion)
    angles = scene_object.yaw_deg, scene.PITCH_DEG, scene.ROLL_DEG
    return _name_columns("yaw_deg camera_pitch_deg camera_roll_deg", angles)


def write_dataset(directory, rotation_format="quaternion"):
    rows = []
    for split in "train", "test":
        scene.write_file(directory / f"photos/{split}.jpg", scene.IMAGE_BY_SPLIT[split])
        rows += [
            {
                "photo": f"photos/{split}.jpg",
                "class": scene_object.label,
                **_name_columns("x y z", scene_object.center_camera),
                **_name_columns("size_x size_y size_z", scene_object.size),
                **_make_rotation_columns(scene_object, rotation_format),
                **_name_columns("fx fy cx cy", scene.K[[0, 1, 0, 1], [0, 1, 2, 2]]),
                **_name_columns("x0 y0 x1 y1", scene_object.box_xyxy),
                "mesh": _write_mesh(directory, scene_object).relative_to(directory).as_posix(),
                "symmetry": SYMMETRIES[scene_object.label],
                "split": split,
                "group": f"{split} room",
            }
            for scene_object in scene.OBJECTS
        ]
    with (directory / "objects.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return [directory / "objects.csv"]
