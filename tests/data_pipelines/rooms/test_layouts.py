import itertools

import numpy as np
import pytest

from data_pipelines.sources.rooms import arrangements, materials
from data_pipelines.sources.rooms.asset_sampling import sample_furniture
from data_pipelines.sources.rooms.cameras import sample_camera
from data_pipelines.sources.rooms.floor_plan import FloorPlan, ObjectInstance, are_colliding
from data_pipelines.sources.rooms.generation import generate_floor_plan
from data_pipelines.sources.rooms.objects import assemble_model
from data_pipelines.sources.rooms.primitives import make_box
from tests.data_pipelines.rooms.oracles import (
    cast_rays,
    compute_surface_distances,
    compute_winding_numbers,
    sample_surface_points,
)


@pytest.fixture(scope="module")
def plans():
    return [
        generate_floor_plan(np.random.default_rng(seed), sample_furniture) for seed in range(12)
    ]


def generate_plans(arrangement, count=15):
    for seed in range(count):
        plan = FloorPlan(np.array([5.0, 2.6, 5.5]))
        arrangement(np.random.default_rng(seed), plan, sample_furniture)
        yield plan


def filter_by_label(plan, label):
    return [instance for instance in plan.instances if instance.model.label == label]


def compute_room_triangles(instance):
    return instance.transform_to_room(instance.model.vertices)[instance.model.faces]


def compute_facing_cosine(viewer, target):
    """Returns the cosine of the horizontal angle between `viewer`'s front and `target`."""
    x, _, z = viewer.transform_to_object(target.origin_room)
    return z / np.hypot(x, z)


def test_identical_chairs_face_their_table_and_some_are_under_it():
    cosines, under_table_count = [], 0
    for plan in generate_plans(arrangements.add_dining_set):
        [table], chairs = filter_by_label(plan, "table"), filter_by_label(plan, "chair")
        assert len({chair.model for chair in chairs}) <= 1
        cosines += [compute_facing_cosine(chair, table) for chair in chairs]
        for chair in chairs:
            front = table.transform_to_object(
                chair.transform_to_room(chair.model.size * [0, 0, 0.5])
            )
            under_table_count += np.all(np.abs(front) < table.model.size / 2)
    assert len(cosines) > 45
    assert np.median(cosines) > 0.85
    assert under_table_count > len(cosines) / 3


def test_a_television_stands_on_a_cabinet_and_faces_the_sofa():
    pairs = [
        (filter_by_label(plan, "sofa")[0], television)
        for plan in generate_plans(arrangements.add_lounge)
        for television in filter_by_label(plan, "television")
    ]
    assert len(pairs) >= 8
    for sofa, television in pairs:
        assert (
            min(compute_facing_cosine(sofa, television), compute_facing_cosine(television, sofa))
            > 0.9
        )
        assert 0.4 <= television.origin_room[1] <= 0.8


def test_chair_faces_the_front_of_its_desk():
    for plan in generate_plans(arrangements.add_workplace):
        desk, chair = filter_by_label(plan, "desk")[0], filter_by_label(plan, "chair")[0]
        assert compute_facing_cosine(desk, chair) > 0.3
        assert compute_facing_cosine(chair, desk) > 0.3
        assert np.linalg.norm(chair.origin_room - desk.origin_room) < 1.3


def test_collision_uses_oriented_boxes():
    material = materials.sample_wood(np.random.default_rng(0))
    plank = assemble_model([make_box((0, 2), (0, 1), (0, 0.2), material)])
    first = ObjectInstance(plank, np.zeros(3), np.pi / 4)

    assert not are_colliding(first, first.place_relative(plank, (0, 0, 0.21)))
    assert are_colliding(first, first.place_relative(plank, (0, 0, 0.19)))
    assert are_colliding(first, first.place_relative(plank, (0, 0, 0), np.pi / 2))
    assert not are_colliding(first, first.place_relative(plank, (0, 1, 0)))


def test_objects_do_not_interpenetrate(plans):
    checked_pair_count = 0
    for plan in plans:
        points = {
            instance: instance.transform_to_room(
                sample_surface_points(instance.model.vertices, instance.model.faces, 150)
            )
            for instance in plan.instances
        }
        for first, second in itertools.permutations(plan.instances, 2):
            offsets = second.transform_to_object(points[first]) - second.model.size * [0, 0.5, 0]
            candidate_points = points[first][
                np.all(np.abs(offsets) < second.model.size / 2, axis=1)
            ]
            if len(candidate_points):
                checked_pair_count += 1
                triangles = compute_room_triangles(second)
                for point in candidate_points[
                    compute_winding_numbers(triangles, candidate_points) > 0.5
                ]:
                    assert compute_surface_distances(triangles, point[None]) < 0.002
    assert checked_pair_count > 20


def test_objects_are_inside_the_room_and_supported(plans):
    supported_count = 0
    for plan in plans:
        for instance in plan.instances:
            vertices_room = instance.transform_to_room(instance.model.vertices)
            wall_gap = np.min(plan.size[::2] / 2 - np.abs(vertices_room[:, ::2]))
            assert wall_gap > -1e-6
            assert -1e-6 < vertices_room[:, 1].min() < vertices_room[:, 1].max() <= plan.size[1]
            if vertices_room[:, 1].min() < 1e-6 or (wall_gap < 0.07 and not instance.model.label):
                continue
            other_triangles = np.concatenate(
                [compute_room_triangles(other) for other in plan.instances if other is not instance]
            )
            ray_origin = instance.origin_room + np.array([0, 0.001, 0])
            assert cast_rays(other_triangles - ray_origin, np.array([[0.0, -1.0, 0.0]]))[0] < 0.003
            supported_count += 1
    assert supported_count > 20


def test_cameras_follow_the_priors_and_avoid_objects(plans):
    rng = np.random.default_rng(0)
    heights, pitches = [], []
    for plan, _ in itertools.product(plans, range(8)):
        if camera := sample_camera(rng, plan, (480, 640)):
            assert np.all(np.abs(camera.position_room[::2]) < plan.size[::2] / 2)
            assert 50 <= np.degrees(2 * np.arctan(320 / camera.grid.focal_px)) <= 75
            for instance in plan.instances:
                offset = instance.transform_to_object(
                    camera.position_room
                ) - instance.model.size * [0, 0.5, 0]
                assert np.any(np.abs(offset) > instance.model.size / 2 + 0.1)
            heights.append(camera.position_room[1])
            pitches.append(np.degrees(np.arcsin(-camera.camera_from_room[2, 1])))
    assert len(heights) > 60
    assert np.median(heights) == pytest.approx(1.31, abs=0.07)
    assert np.median(pitches) == pytest.approx(22.5, abs=4)
