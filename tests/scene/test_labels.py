import numpy as np
import pytest
from PIL import Image

from relnet_jax.scene.rendering.labels import draw_labels


def render_label(label):
    """Draws `label` as the object with index 1."""
    image = Image.new("RGB", (200, 80))
    draw_labels(image, ["bed", label], np.array([[100.0, 15], [100, 60]]))
    return image.tobytes()


@pytest.mark.parametrize(("first", "second"), [("стол", "стул"), ("θδ", "δθ"), ("café", "cafè")])
def test_non_ascii_letters_have_their_own_glyphs(first, second):
    assert len({render_label(first), render_label(second), render_label("#1")}) == 3


@pytest.mark.parametrize("label", ["椅子", "chair 椅"])
def test_label_with_a_missing_glyph_is_drawn_as_its_index(label):
    assert render_label(label) == render_label("#1")
