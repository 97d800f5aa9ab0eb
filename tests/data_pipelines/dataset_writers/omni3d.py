"""The scene as Omni3D JSON files."""

import numpy as np

from tests.data_pipelines.dataset_writers import scene

# Omni3D's object frame has x along the length and y down.
OBJECT_FROM_OMNI3D = np.array([[0, 0, 1], [0, -1, 0], [1, 0, 0]])
CORNER_SIGNS = ["---", "+--", "++-", "-+-", "--+", "+-+", "+++", "-++"]


def _make_annotation(index, scene_object, image_id):
    rotation = scene_object.camera_from_object @ OBJECT_FROM_OMNI3D
    signs = np.array([[float(sign + "1") for sign in corner] for corner in CORNER_SIGNS])
    corners = (signs * scene_object.size[::-1] / 2) @ rotation.T + scene_object.center_camera
    pixels = scene.project_points(corners)
    projected = np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])
    return {
        "id": 10 * image_id + index,
        "image_id": image_id,
        "category_id": index,
        "category_name": scene_object.label,
        "valid3D": True,
        "bbox2D_tight": scene_object.box_xyxy,
        "bbox2D_proj": projected,
        "bbox2D_trunc": projected,
        "bbox3D_cam": corners,
        "center_cam": scene_object.center_camera,
        "dimensions": scene_object.size,
        "R_cam": rotation,
        "behind_camera": False,
        "visibility": 1.0,
        "truncation": 0.0,
        "segmentation_pts": 900,
        "lidar_pts": -1,
        "depth_error": -1,
    }


def write_dataset(directory):
    paths = []
    for image_id, split in enumerate(["train", "test"]):
        scene.write_file(directory / f"A/{split}.jpg", scene.IMAGE_BY_SPLIT[split])
        image = {"id": image_id, "file_path": f"A/{split}.jpg", "K": scene.K}
        content = {
            "info": {"id": 0, "name": "A", "split": split},
            "images": [image | {"width": scene.WIDTH, "height": scene.HEIGHT}],
            "categories": [
                {"id": index, "name": scene_object.label}
                for index, scene_object in enumerate(scene.OBJECTS)
            ],
            "annotations": [
                _make_annotation(index, scene_object, image_id)
                for index, scene_object in enumerate(scene.OBJECTS)
            ],
        }
        paths.append(scene.write_file(directory / f"Omni3D/A_{split}.json", content))
    return paths
