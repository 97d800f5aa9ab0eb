"""SUN RGB-D as its authors publish it, and as VoteNet's script exports it."""

import numpy as np
from PIL import Image

from tests.data_pipelines.dataset_writers import scene

PREFIX = "/n/fs/sun3d/data/"
# Boxes have x right, y forward and z up. Rtilt starts from the same axes, fixed to the camera.
UPRIGHT_FROM_ROOM = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
CAMERA_FROM_TILTED = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
UPRIGHT_FROM_CAMERA = UPRIGHT_FROM_ROOM @ scene.CAMERA_FROM_ROOM.T
RTILT = UPRIGHT_FROM_CAMERA @ CAMERA_FROM_TILTED

# MATLAB readers unwrap a list of one and turn an empty one into a matrix, so both are here.
FRAMES = (
    ("SUNRGBD/kv1/NYUdata/NYU0001", "test", scene.OBJECTS),
    ("SUNRGBD/kv2/kinect2data/000002_rgbf000103-resize", "train", scene.OBJECTS),
    ("SUNRGBD/realsense/lg/000003", "train", (scene.CHAIR,)),
    ("SUNRGBD/xtion/sun3ddata/hotel/room_1/000004", "train", ()),
)


def _make_box_3d(scene_object):
    lateral, up, front = (UPRIGHT_FROM_CAMERA @ scene_object.camera_from_object).T
    # The corners were annotated in either winding order, so only `orientation` gives the front.
    sign = -1 if scene_object is scene.TABLE else 1
    return {
        "basis": np.stack([lateral, sign * front, up]),
        "coeffs": scene_object.size[[0, 2, 1]] / 2 * [1, 1, sign],
        "centroid": UPRIGHT_FROM_CAMERA @ scene_object.center_camera,
        "classname": scene_object.label,
        "labelname": np.zeros((0, 0)),
        "orientation": front,
    }


def _make_box_2d(scene_object):
    left, top, right, bottom = scene.to_matlab_box(scene_object.box_xyxy)
    return {
        "gtBb2D": np.array([left, top, right - left, bottom - top]),
        "classname": scene_object.label,
    }


def _make_struct_array(rows):
    if not rows:
        return np.zeros((0, 0))
    array = np.empty((1, len(rows)), [(field, object) for field in rows[0]])
    for index, row in enumerate(rows):
        array[0, index] = tuple(row.values())
    return array


def write_official(directory):
    depth_mm = np.round(scene.DEPTH * 1000).astype(np.uint16)
    depth = Image.fromarray(depth_mm << 3 | depth_mm >> 13)
    frames_3d, frames_2d, split_members = [], [], {"train": [], "test": []}
    for name, split, objects in FRAMES:
        scene.write_file(directory / name / "image/0001.jpg", scene.IMAGE)
        scene.write_file(directory / name / "depth/0001.png", depth)
        scene.write_file(
            directory / name / "intrinsics.txt", " ".join(map(str, scene.K_MATLAB.ravel()))
        )
        common = {
            "sequenceName": name,
            "depthpath": f"{PREFIX}{name}/depth/0001.png",
            "rgbpath": f"{PREFIX}{name}/image/0001.jpg",
            "depthname": "0001.png",
            "rgbname": "0001.jpg",
            "sensorType": name.split("/")[1],
        }
        camera = {"Rtilt": RTILT, "K": scene.K_MATLAB, "anno_extrinsics": RTILT, "valid": 1}
        boxes = _make_struct_array(
            [_make_box_3d(scene_object) | {"sequenceName": name} for scene_object in objects]
        )
        frames_3d.append(common | camera | {"groundtruth3DBB": boxes})
        frames_2d.append(
            common
            | {
                "groundtruth2DBB": _make_struct_array(
                    [_make_box_2d(scene_object) for scene_object in objects]
                )
            }
        )
        split_members[split].append(PREFIX + name)
    scene.write_file(
        directory / "SUNRGBDMeta3DBB_v2.mat", {"SUNRGBDMeta": _make_struct_array(frames_3d)}
    )
    scene.write_file(
        directory / "SUNRGBDMeta2DBB_v2.mat", {"SUNRGBDMeta2DBB": _make_struct_array(frames_2d)}
    )
    scene.write_file(
        directory / "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat",
        {f"all{split}": np.array(names, object) for split, names in split_members.items()},
    )
    return [directory]


def _format_line(*arrays):
    return " ".join(f"{value:.8g}" for value in np.concatenate(arrays)) + "\n"


def _format_label_line(scene_object):
    box = _make_box_3d(scene_object)
    values = (
        _make_box_2d(scene_object)["gtBb2D"],
        box["centroid"],
        abs(box["coeffs"]),
        box["orientation"][:2],
    )
    return f"{scene_object.label} {_format_line(*values)}"


def write_votenet(directory):
    calibration = _format_line(RTILT.ravel("F")) + _format_line(scene.K_MATLAB.ravel("F"))
    split_members = {"train": "", "test": ""}
    for frame_number, (_, split, objects) in enumerate(FRAMES, start=1):
        scene.write_file(directory / f"image/{frame_number:06d}.jpg", scene.IMAGE)
        scene.write_file(directory / f"calib/{frame_number:06d}.txt", calibration)
        scene.write_file(
            directory / f"label/{frame_number:06d}.txt", "".join(map(_format_label_line, objects))
        )
        split_members[split] += f"{frame_number}\n"
    scene.write_file(directory / "train_data_idx.txt", split_members["train"])
    scene.write_file(directory / "val_data_idx.txt", split_members["test"])
    return [directory]
