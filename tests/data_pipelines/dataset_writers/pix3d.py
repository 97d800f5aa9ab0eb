"""The chair in Pix3D's own list, and in Mesh R-CNN's split files."""

import numpy as np

from tests.data_pipelines.dataset_writers import scene

CLASSES = ["bed", "bookcase", "chair", "desk", "misc", "sofa", "table", "tool", "wardrobe"]
MODEL = "model/chair/IKEA_A/model.obj"
MASK = scene.render_silhouette(scene.CHAIR.triangles_camera)
# Pix3D's camera has x left and y up, and its models face -z.
PIX3D_FROM_CAMERA, MODEL_FROM_OBJECT = np.diag([-1, -1, 1]), np.diag([-1, 1, -1])
CENTER_MODEL = np.array([0.03, -0.08, 0.05])


def _write_photo(directory, photo_number):
    """Returns the photo's path, the mask's, and the fields that both layouts share."""
    photo, mask = f"img/chair/{photo_number:04d}.jpg", f"mask/chair/{photo_number:04d}.png"
    scene.write_file(directory / photo, scene.IMAGE)
    scene.write_file(directory / mask, MASK)
    vertices, faces = scene.CHAIR.mesh
    model = scene.format_obj(vertices @ MODEL_FROM_OBJECT.T + CENTER_MODEL, faces)
    scene.write_file(directory / MODEL, "mtllib model.mtl\nusemtl wood\n" + model)
    rotation = PIX3D_FROM_CAMERA @ scene.CHAIR.camera_from_object @ MODEL_FROM_OBJECT.T
    common_fields = {
        "model": MODEL,
        "voxel": MODEL.replace("model.obj", "voxel.mat"),
        "rot_mat": rotation,
        "trans_mat": PIX3D_FROM_CAMERA @ scene.CHAIR.center_camera - rotation @ CENTER_MODEL,
    }
    return photo, mask, common_fields


def write_list(directory):
    entries = []
    for photo_number in 1, 2:
        photo, mask, common_fields = _write_photo(directory, photo_number)
        format_fields = {
            "img": photo,
            "mask": mask,
            "category": "chair",
            "img_size": [scene.WIDTH, scene.HEIGHT],
            "focal_length": scene.K[0, 0] * 32 / scene.WIDTH,
            "bbox": scene.CHAIR.box_xyxy.astype(int),
            "model_raw": None,
            "truncated": False,
            "occluded": False,
            "slightly_occluded": False,
        }
        entries.append(common_fields | format_fields)
    return [scene.write_file(directory / "pix3d.json", entries)]


def write_mesh_rcnn(directory):
    paths = []
    left, top, right, bottom = scene.CHAIR.box_xyxy
    for photo_number, split in enumerate(["train", "test"], start=1):
        photo, mask, common_fields = _write_photo(directory, photo_number)
        format_fields = {
            "id": photo_number,
            "image_id": 40 + photo_number,
            "category_id": CLASSES.index("chair") + 1,
            "iscrowd": 0,
            "bbox": [left, top, right - left, bottom - top],
            "segmentation": mask,
            "K": [scene.K[0, 0], *scene.K[:2, 2]],
        }
        image = {"id": 40 + photo_number, "file_name": photo}
        content = {
            "images": [image | {"width": scene.WIDTH, "height": scene.HEIGHT}],
            "categories": [
                {"id": category_id, "name": name}
                for category_id, name in enumerate(CLASSES, start=1)
            ],
            "annotations": [common_fields | format_fields],
        }
        paths.append(scene.write_file(directory / f"pix3d_s1_{split}.json", content))
    return paths
