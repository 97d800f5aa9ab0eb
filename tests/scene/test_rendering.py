import numpy as np
import pytest
import trimesh

from relnet_jax.scene import draw_overlay, draw_scene
from relnet_jax.scene.rendering import mesh_renderer
from relnet_jax.scene.rendering.rasterizer import DepthBuffer


def is_blue(pixel):
    """Object 0 is blue and object 1 is orange."""
    return pixel[2] > 1.5 * pixel[0]


def is_orange(pixel):
    return pixel[0] > 1.5 * pixel[2]


def test_triangle_covers_pixels_whose_centers_it_contains():
    buffer = DepthBuffer(4, 4)
    corners = np.array([[[0, 0, 1], [4.2, 0, 1], [0, 4.2, 1]]])
    buffer.draw_triangles(corners, np.ones((1, 3)), np.ones((1, 3)), object_index=0)
    covered = buffer.to_rgba(np.array([[0, 0, 0, 1]]))[..., 3]
    np.testing.assert_array_equal(covered, [[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]])


def test_depth_key_is_inverse_depth_for_triangle_crossing_camera_plane():
    buffer = DepthBuffer(4, 4)
    floor = np.array([[[-99.0, 1, -9], [99, 1, -9], [0, 1, 99]]])
    buffer.draw_triangles(floor, np.ones((1, 3)), np.ones((1, 3)), object_index=7)
    depth_keys, object_indices = buffer.read_pixels(np.array([[1.5, 0.5], [1.5, 3.5]]))
    np.testing.assert_allclose(depth_keys, [0.5, 3.5], rtol=1e-6)
    np.testing.assert_array_equal(object_indices, 7)


def test_points_keep_the_nearest_depth_key_and_are_clamped():
    buffer = DepthBuffer(3, 2)
    points_xy = np.array([[1.2, 0.5], [1.9, 0.1], [7, 7]])
    buffer.draw_points(points_xy, np.array([0.5, 0.25, 2]), object_index=0)
    np.testing.assert_array_equal(buffer.get_depth_keys(), [[0, 0.5, 0], [0, 0, 2]])


def test_cube_is_drawn_at_its_projection(make_scene):
    # Its front face, 3 m away, spans 100 pixels to each side of the principal point.
    pixels = np.asarray(draw_overlay(make_scene([[0, 0, 3.5]])))
    np.testing.assert_allclose(np.flatnonzero(pixels[360, :, 2])[[0, -1]], [380, 579], atol=2)
    np.testing.assert_allclose(np.flatnonzero(pixels[:, 540, 2])[[0, -1]], [260, 459], atol=2)
    assert is_blue(pixels[65, 20]), "the 2D box is drawn"
    assert not pixels[65, 50].any()


def test_occlusion_is_per_pixel(make_scene):
    # A long rod whose centre is behind the plate, and whose near end is in front of it.
    sizes = np.array([[2, 2, 0.1], [0.3, 0.3, 4]])
    pixels = np.asarray(draw_overlay(make_scene([[0, 0, 3], [0, 0, 4]], sizes=sizes)))
    assert is_orange(pixels[360, 480])
    assert is_blue(pixels[360, 600])


def test_meshes_occlude_edges_but_cuboids_do_not(make_scene):
    # The far cube's left edge is at column 480 - 600 * 0.5 / 6.
    centers = [[0, 0, 3.5], [0, 0, 6.5]]
    assert is_blue(np.asarray(draw_overlay(make_scene(centers)))[360, 430])
    assert is_orange(np.asarray(draw_overlay(make_scene(centers, meshes=[None] * 2)))[360, 430])


def test_only_meshes_have_a_front_arrow(make_scene):
    # Its tip is at (0, 1, 2.86), on row 360 + 600 / 2.86.
    centers = [[0, 0.5, 3.5]]
    assert np.asarray(draw_overlay(make_scene(centers)))[569, 478].min() > 200
    assert not np.asarray(draw_overlay(make_scene(centers, meshes=[None])))[569, 478].any()


def test_geometry_behind_camera_is_clipped(make_scene):
    sizes = np.array([[1.0, 1, 8], [1, 1, 1]])
    pixels = np.asarray(draw_overlay(make_scene([[0, 1.5, 0], [0, 0, -3]], sizes=sizes)))
    # The top face of object 0, at y = 1 m, ends at z = 4 m, which is row 510.
    assert is_blue(pixels[700, 480])
    assert is_blue(pixels[515, 480])
    assert not pixels[100:505].any()


@pytest.mark.parametrize(
    ("shape", "expected_size"),
    [((160, 120), (720, 960)), ((3000, 4000), (960, 720)), ((1, 4000), (960, 1))],
)
def test_overlay_has_fixed_longer_side(make_scene, shape, expected_size):
    height, width = shape
    K = np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
    scene = make_scene([[0, 0, 3]], photo=np.zeros((*shape, 3), np.uint8), K=K)
    overlay = draw_overlay(scene)
    assert overlay.size == expected_size
    assert is_blue(overlay.getpixel((overlay.width // 2, overlay.height // 2)))


def test_top_view_maps_depth_up_and_x_right(make_scene):
    top_view = np.asarray(draw_scene(make_scene([[2, 1, 5.5], [-2, 1, 2]])))[:, 960:]
    # 6 m of depth fill 632 pixels, and the camera is at column 360 of row 676.
    assert is_blue(top_view[676 - round(5.8 * 632 / 6), 360 + round(2 * 632 / 6)])
    assert is_orange(top_view[676 - round(2.3 * 632 / 6), 360 - round(2 * 632 / 6)])
    assert top_view[683, 360].max() < 60


def test_degenerate_objects_do_not_affect_other_objects(make_scene):
    sizes = np.array([[1.0, 1, 1], [0, 0, 0], [1, 1, 0], [1, 1, 1]])
    scene = make_scene([[0, 0, 3], [0, 0, 0], [2, 0, 0], [0, 0, 1e6]], sizes=sizes)
    assert is_blue(draw_scene(scene).getpixel((520, 330)))


@pytest.mark.parametrize(
    "face_slice", [np.s_[:], np.s_[:, ::-1], np.s_[3:]], ids=["outward", "inward", "open"]
)
def test_back_face_culling_does_not_change_image(make_scene, face_slice, monkeypatch):
    torus = trimesh.creation.torus(0.35, 0.15, 7, 5)
    mesh = trimesh.Trimesh(torus.vertices, torus.faces[face_slice], process=False)
    scene = make_scene([[1, 0.8, 3], [-1, -0.3, 2]], meshes=[mesh] * 2)

    culled_pixels = np.int16(draw_scene(scene))

    monkeypatch.setattr(
        mesh_renderer, "_find_culled_faces", lambda _, faces, __: np.zeros(len(faces), bool)
    )
    assert (np.abs(culled_pixels - draw_scene(scene)) > 8).mean() < 1e-5
