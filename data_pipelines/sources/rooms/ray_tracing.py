"""Ray tracing with Mitsuba: the visible face and the irradiance at each pixel.

One scene serves both queries, because building it costs as much as tracing a small photo. All faces
have one diffuse material. The red channel has a high reflectance, and includes indirect light. The
green channel has almost none, which leaves only direct light. The blue channel has none, and each
face emits its index plus one. Mitsuba's built-in face index output measured twelve times slower.
"""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines.sources.rooms.cameras import PixelGrid
from data_pipelines.sources.rooms.lights import Lights
from data_pipelines.sources.rooms.surfaces import Hits, RoomMesh

# Higher than in real rooms, so that one bounce approximates all bounces.
BOUNCE_REFLECTANCE = 0.8
DIRECT_REFLECTANCE = 0.001

MitsubaScene = Any


@contextlib.contextmanager
def _discard_native_stderr() -> Iterator[None]:
    saved_descriptor = os.dup(2)
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 2)
    os.close(null_descriptor)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)


@functools.cache
def _import_mitsuba() -> Any:
    # On import, Dr.Jit reports an outdated system LLVM, which the scalar variant does not use.
    with _discard_native_stderr():
        import drjit
        import mitsuba

    mitsuba.set_variant("scalar_rgb")
    drjit.set_thread_count(1)
    return mitsuba


def _load_plugin(description: dict[str, Any]) -> Any:
    # With `parallel=True`, Mitsuba 3.10 can deadlock when the thread pool has no workers.
    return _import_mitsuba().load_dict(description, parallel=False, optimize=False)


def _make_red_green_color(red: float, green: float) -> dict[str, Any]:
    return {"type": "rgb", "value": [float(red), float(green), 0.0]}


def build_scene(mesh: RoomMesh, lights: Lights) -> MitsubaScene:
    """Returns a Mitsuba scene of `mesh` and `lights`, in the camera frame."""
    mitsuba = _import_mitsuba()
    properties = mitsuba.Properties()
    properties["face_normals"] = True
    diffuse_bsdf = {
        "type": "diffuse",
        "reflectance": _make_red_green_color(BOUNCE_REFLECTANCE, DIRECT_REFLECTANCE),
    }
    properties["bsdf"] = _load_plugin({"type": "twosided", "clay": diffuse_bsdf})
    face_attribute = {"type": "mesh_attribute", "name": "face_number"}
    properties["emitter"] = _load_plugin(
        {"type": "area", "radiance": face_attribute, "sampling_weight": 0.0}
    )
    shape = mitsuba.Mesh(properties)
    shape.from_fields(mesh.faces.astype(np.uint32), mesh.vertices_camera.astype(np.float32))
    face_colors = np.outer(np.arange(len(mesh.faces)) + 1, [0, 0, 1])
    shape.add_attribute("face_number", face_colors.astype(np.float32))
    emitters = {
        f"light_{index}": {
            "type": "point",
            "position": lights.positions_camera[index].tolist(),
            "intensity": _make_red_green_color(power, power),
            "sampling_weight": float(np.sqrt(power)),
        }
        for index, power in enumerate(lights.powers)
    }
    return _load_plugin({"type": "scene", "room": shape, **emitters})


def _render_image(
    scene: MitsubaScene, grid: PixelGrid, sampler: dict[str, Any], max_depth: int
) -> Float[np.ndarray, "rows columns 3"]:
    mitsuba = _import_mitsuba()
    film = {
        "type": "hdrfilm",
        "width": grid.columns,
        "height": grid.rows,
        "rfilter": {"type": "box"},
    }
    sensor = {
        "type": "perspective",
        "fov": float(np.degrees(2 * np.arctan(grid.columns / 2 / grid.focal_px))),
        "to_world": mitsuba.ScalarTransform4f().look_at([0, 0, 0], [0, 0, 1], [0, -1, 0]),
        "film": film,
        "sampler": sampler,
    }
    # Samples are seeded by block, so a fixed block size keeps them the same on every machine.
    integrator = _load_plugin({"type": "path", "max_depth": max_depth, "block_size": 32})
    return np.array(mitsuba.render(scene, sensor=_load_plugin(sensor), integrator=integrator))


def trace_hits(scene: MitsubaScene, grid: PixelGrid) -> Hits:
    """Returns the ray through each pixel centre of `grid`, and the first face that it hits."""
    center_sampler = {"type": "stratified", "sample_count": 1, "jitter": False}
    faces = (
        np.rint(_render_image(scene, grid, center_sampler, max_depth=1)[..., 2])
        .astype(np.intp)
        .ravel()
        - 1
    )
    # A ray that grazes a face within rounding error has no hit; use the previous pixel's.
    last_hit_indices = np.maximum.accumulate(np.where(faces >= 0, np.arange(len(faces)), 0))
    return Hits(grid.compute_rays(), faces[last_hit_indices])


def trace_irradiance(
    scene: MitsubaScene, grid: PixelGrid, sample_count: int
) -> tuple[Float[np.ndarray, "rows columns"], Float[np.ndarray, "rows columns"]]:
    """Returns Monte Carlo estimates of the direct and the single-bounce irradiance."""
    image = np.pi * _render_image(
        scene, grid, {"type": "ldsampler", "sample_count": sample_count}, max_depth=3
    )
    direct = image[..., 1] / DIRECT_REFLECTANCE
    return direct, np.maximum(image[..., 0] / BOUNCE_REFLECTANCE - direct, 0)
