"""SUNCG and NYUv2 in the layout of 3D-RelNet's code."""

import numpy as np

from tests.data_pipelines.dataset_writers import python2, scene

SIDE = 64
# Each model's extents and first filled index, in voxels. None is centred in its grid.
GRIDS = {
    "bed": ((40, 24, 64), (3, 10, 0)),
    "chair": ((28, 64, 44), (30, 0, 7)),
    "table": ((64, 36, 48), (0, 21, 2)),
}
GRID_SCALE, GRID_TRANSLATION = 1.6, np.array([-0.7, -0.1, -0.9])
SYMMETRIES = {"bed": "xy", "table": "xz"}  # Only `xz` is a rotation about the up axis.

# The chair's own box, one shifted to an IoU just above 0.7, one just below, and one on the wall.
_CHAIR_WIDTH = np.array([1, 0, 1, 0]) * (scene.CHAIR.box_xyxy[2] - scene.CHAIR.box_xyxy[0])
PROPOSALS_XYXY = np.array(
    [
        *(scene.CHAIR.box_xyxy + np.round(_CHAIR_WIDTH * shift) for shift in (0, 0.16, 0.2)),
        [5, 8, 60, 50],
    ]
)
PROPOSAL_SCORES = np.array([0.875, 0.75, 0.5, 0.25])

HOUSE_FROM_ROOM, EYE = scene.make_yaw_rotation(70), np.array([41.0, 1.5, 38.0])
HOUSES = {"train": "0a1b", "val": "5c6d", "test": "9e8f"}
VIEW = "000001"
MODEL_IDS = {"bed": "s__1234", "chair": "106", "table": "77"}

NYU_NAMES = {"train": "img_5003", "val": "img_5020", "test": "img_6416"}
NYU_EMPTY = "img_6417"
Y_DOWN_Z_FORWARD, Y_UP_Z_BACK = (1, 1, 1), (1, -1, -1)


def _write_model(path, scene_object, mirrored=False):
    """Returns the centre and the extents of the filled voxels, in the grid's cube of ±0.5."""
    counts, start = map(np.array, GRIDS[scene_object.label])
    voxels = scene.upsample_cells(
        scene_object.cells[::-1] if mirrored else scene_object.cells, counts
    )
    content = {"scale": GRID_SCALE, "translation": GRID_TRANSLATION}
    scene.write_file(path, content | {"voxels": scene.pad_to_cube(voxels, SIDE, start)})
    return (start + counts / 2) / SIDE - 0.5, counts / SIDE


def _write_suncg_node(directory, scene_object, mirrored):
    model = MODEL_IDS[scene_object.label]
    center, extents = _write_model(
        directory / f"object/{model}/{model}.mat", scene_object, mirrored
    )
    house_from_camera = HOUSE_FROM_ROOM @ scene.CAMERA_FROM_ROOM.T
    # A mirrored node's transform contains the reflection; the flag is informational.
    axis_scales = scene_object.size / (GRID_SCALE * extents) * [-1 if mirrored else 1, 1, 1]
    transform = np.eye(4)
    transform[:3, :3] = house_from_camera @ scene_object.camera_from_object * axis_scales
    center_model = GRID_SCALE * (center + 0.5) + GRID_TRANSLATION
    transform[:3, 3] = house_from_camera @ scene_object.center_camera + EYE
    transform[:3, 3] -= transform[:3, :3] @ center_model
    corners = scene_object.corners_camera @ house_from_camera.T + EYE
    return {
        "type": "Object",
        "valid": 1,
        "modelId": model,
        "transform": transform.ravel("F"),
        "bbox": {"min": corners.min(axis=0), "max": corners.max(axis=0)},
    } | ({"isMirrored": 1} if mirrored else {})


def write_suncg(directory, mirrored=False, protocol=0):
    bed, chair, table = (
        _write_suncg_node(directory, scene_object, mirrored) for scene_object in scene.OBJECTS
    )
    room = {"type": "Room", "modelId": "fr_0rm_0", "nodeIndices": [1, 2]}
    levels = [[room, bed | {"modelId": "900"}, bed, chair], [room, table, chair]]
    # Besides the three objects: the room, a lamp, and a chair that is too small.
    ids = [10001, 10002, 10003, 10004, 20002, 20003]
    boxes = [
        [0, 0, 640, 480],
        [9, 9, 99, 99],
        *(scene_object.box_xyxy for scene_object in scene.OBJECTS),
        [0, 0, 25, 20],
    ]
    visible_nodes = {
        "ids": np.uint16(ids)[:, None],
        "bboxes": scene.to_matlab_box(np.array(boxes, float)),
        "nPixels": np.array([2e5, 8e3, 9e3, 9e3, 9e3, 500])[:, None],
    }
    proposals = np.column_stack([scene.to_matlab_box(PROPOSALS_XYXY), PROPOSAL_SCORES])
    _, down, forward = scene.CAMERA_FROM_ROOM @ HOUSE_FROM_ROOM.T
    camera = " ".join(f"{value:.8f}" for value in [*EYE, *forward, *-down])
    cameras = f"0 1 0  0 0 1  0 1 0  0.55 0.43  9\n{camera}  0.55 0.43  12\n"

    for split, house in HOUSES.items():
        suffix = "png" if split == "test" else "jpg"
        scene.write_file(directory / f"renderings_ldr/{house}/{VIEW}_mlt.{suffix}", scene.IMAGE)
        scene.write_file(directory / f"camera/{house}/room_camera.txt", cameras)
        content = {"id": house, "up": [0, 1, 0], "levels": [{"nodes": nodes} for nodes in levels]}
        scene.write_file(directory / f"house/{house}/house.json", content)
        scene.write_file(directory / f"bboxes_node/{house}/{VIEW}_bboxes.mat", visible_nodes)
        path = directory / f"edgebox_proposals/{house}/{VIEW}_proposals.mat"
        scene.write_file(path, {"proposals": proposals.astype(np.float32)})

    rows = [f"{index},{model},{label}" for index, (label, model) in enumerate(MODEL_IDS.items())]
    table_text = "\n".join(["index,model_id,nyuv2_40class", *rows, "3,900,lamp", ""])
    scene.write_file(directory / "ModelCategoryMappingEdited.csv", table_text)
    splits = {split: [house] for split, house in HOUSES.items()}
    scene.write_file(directory / "splits/suncg_split.pkl", python2.dumps(splits, protocol))
    symmetries = {MODEL_IDS[label]: code for label, code in SYMMETRIES.items()}
    scene.write_file(directory / "cachedir/symmetry_suncg.pkl", python2.dumps(symmetries, protocol))
    return [directory]


def _write_nyu_object(directory, index, scene_object, signs):
    center, extents = _write_model(
        directory / f"object_obj/{scene_object.label}_14.mat", scene_object
    )
    scale = scene_object.size / extents
    pose = np.diag(signs) @ scene_object.camera_from_object
    grid_center = GRID_TRANSLATION + 0.5 * GRID_SCALE
    return {
        "basemodel": python2.Unicode(f"{scene_object.label}_14.mat"),
        "cls": python2.Unicode(scene_object.label),
        "bbox": scene.to_matlab_box(scene_object.box_xyxy).astype(np.uint16),
        "scale": scale,
        "trans": signs * scene_object.center_camera - pose @ (scale * center + grid_center),
        "pose_full": np.asfortranarray(pose),
        "pose_top_view": np.array(np.radians(scene_object.yaw_deg)),
        "derekInd": np.int64(200 + index),
    }


def write_nyuv2(directory, signs=Y_DOWN_Z_FORWARD, protocol=0):
    objects = [
        _write_nyu_object(directory, index, scene_object, signs)
        for index, scene_object in enumerate(scene.OBJECTS)
    ]
    objects.append(objects[0] | {"cls": python2.Unicode("lamp"), "basemodel": "lamp_1.mat"})
    proposals = {"boxes": scene.to_matlab_box(PROPOSALS_XYXY), "score": PROPOSAL_SCORES}
    for name in NYU_NAMES.values():
        content = {
            "imName": python2.Unicode(name),
            "objects": objects,
            "roomR": np.eye(3),
            "roomOrigin": np.zeros(3),
            "cameraR": np.eye(3),
            "cameraOrigin": np.zeros(3),
            "cameraK": np.asfortranarray(scene.K_MATLAB),
        }
        scene.write_file(directory / f"img_data/{name}.pkl", python2.dumps(content, protocol))
    for name in [*NYU_NAMES.values(), NYU_EMPTY]:
        scene.write_file(directory / f"images/{name}.png", scene.IMAGE)
        scene.write_file(directory / f"fast_rcnn_proposals/{name}_propsals.mat", proposals)

    splits = {split: [f"{name}.png"] for split, name in NYU_NAMES.items()}
    splits["test"].append(f"{NYU_EMPTY}.png")
    scene.write_file(directory / "splits/nyu_split.pkl", python2.dumps(splits, protocol))
    symmetries = {"bed_14": "yz", "table_14": "xyz"}
    scene.write_file(directory / "symmetry_nyu.pkl", python2.dumps(symmetries, protocol))
    return [directory]
