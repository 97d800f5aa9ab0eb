"""Generates a room, renders one photo of it and annotates the photo."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, UInt8
from numpy.random import Generator
from scipy import ndimage

from data_pipelines.annotations import LabelledObject, LabelledPhoto
from data_pipelines.sources.rooms import ray_tracing
from data_pipelines.sources.rooms.arrangements import FurnitureSampler
from data_pipelines.sources.rooms.cameras import Camera, CameraPreset, sample_camera
from data_pipelines.sources.rooms.floor_plan import ObjectInstance
from data_pipelines.sources.rooms.generation import enclose_floor_plan, generate_floor_plan
from data_pipelines.sources.rooms.lights import sample_lights
from data_pipelines.sources.rooms.postprocessing import simulate_camera_output
from data_pipelines.sources.rooms.shading import compute_radiance
from data_pipelines.sources.rooms.shapes import make_shape_label
from data_pipelines.sources.rooms.surfaces import build_room_mesh, compute_depths

# Objects that cover a smaller fraction of the image are ignored: 500 pixels at 480x640.
MIN_SCORED_COVERAGE = 500 / (480 * 640)
# A view is rejected unless some labelled object covers this fraction of the image.
MIN_LARGEST_COVERAGE = 0.02
# It is also rejected if a visible labelled object's centre is at a smaller depth.
MIN_CENTER_DEPTH_M = 0.5


def _compute_coverages(
    instances: Sequence[ObjectInstance], instance_indices: Int[np.ndarray, "rows columns"]
) -> dict[int, float]:
    """Returns the image fraction that each visible labelled instance covers, by index."""
    coverages = np.bincount(instance_indices.ravel()) / instance_indices.size
    return {
        index: coverage
        for index, coverage in enumerate(coverages)
        if coverage and instances[index].model.label
    }


def _is_valid_view(
    instances: Sequence[ObjectInstance], camera: Camera, coverages: dict[int, float]
) -> bool:
    return max(coverages.values(), default=0) >= MIN_LARGEST_COVERAGE and all(
        camera.transform_to_camera(instances[index].center_room)[2] >= MIN_CENTER_DEPTH_M
        for index in coverages
    )


def _annotate_objects(
    instances: Sequence[ObjectInstance],
    camera: Camera,
    instance_indices: Int[np.ndarray, "rows columns"],
) -> tuple[list[LabelledObject], UInt8[np.ndarray, "rows columns"]]:
    """Returns the annotations of the visible labelled instances, and their instance map."""
    coverages = _compute_coverages(instances, instance_indices)
    visible_indices = list(coverages)
    instance_ids = np.zeros(len(instances), np.uint8)
    instance_ids[visible_indices] = np.arange(len(visible_indices)) + 1
    instance_map = instance_ids[instance_indices]
    shapes = {
        model: make_shape_label(model)
        for model in {instances[index].model for index in visible_indices}
    }
    objects = []
    for index, (rows, columns) in zip(
        visible_indices, ndimage.find_objects(instance_map), strict=True
    ):
        instance = instances[index]
        objects.append(
            LabelledObject(
                label=str(instance.model.label),
                box_xyxy=np.array([columns.start, rows.start, columns.stop, rows.stop], float),
                center_camera=camera.transform_to_camera(instance.center_room),
                size=instance.model.size,
                camera_from_object=camera.camera_from_room @ instance.room_from_object,
                symmetry=instance.model.symmetry,
                shape=shapes[instance.model],
                ignored="barely visible" * bool(coverages[index] < MIN_SCORED_COVERAGE),
            )
        )
    return objects, instance_map


def generate_photo(
    rng: Generator,
    sample_furniture: FurnitureSampler,
    image_size: tuple[int, int],
    preset: CameraPreset,
    name: str,
) -> LabelledPhoto:
    """Samples rooms and cameras until a view is valid, and renders it.

    Args:
        rng: The random generator, which determines the result.
        sample_furniture: Samples the labelled models.
        image_size: Height and width, in pixels.
        preset: Samples the camera parameters.
        name: The photo's name and group.

    Returns:
        A JPEG with its objects, instance map, depths in metres and camera-frame normals.
    """
    while True:
        plan = generate_floor_plan(rng, sample_furniture)
        camera = sample_camera(rng, plan, image_size, preset)
        if camera is None:
            continue
        instances, lights = enclose_floor_plan(rng, plan), sample_lights(rng, plan, camera)
        mesh = build_room_mesh(instances, camera)
        scene = ray_tracing.build_scene(mesh, lights)
        hits = ray_tracing.trace_hits(scene, camera.grid)
        instance_indices = mesh.instance_indices[hits.faces].reshape(image_size)
        if _is_valid_view(instances, camera, _compute_coverages(instances, instance_indices)):
            break
    objects, instance_map = _annotate_objects(instances, camera, instance_indices)
    return LabelledPhoto(
        name=name,
        group=name,
        image=simulate_camera_output(
            rng, compute_radiance(scene, mesh, lights, camera.grid, hits), camera.grid
        ),
        intrinsics=camera.grid.intrinsics,
        objects=objects,
        instance_map=instance_map,
        depth=compute_depths(mesh, hits).reshape(image_size),
        normals_camera=mesh.normals_camera.take(hits.faces, axis=0).reshape(*image_size, 3),
    )
