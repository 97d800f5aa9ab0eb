"""Object labels, positioned to minimise their overlap."""

import functools
import importlib.metadata
import unicodedata
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont

from relnet_jax.scene.rendering.palette import FOREGROUND, WHITE, get_object_color

_MAX_LABEL_LENGTH = 24
_FONT_FILE = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
_NONCHARACTER = "\U0010ffff"  # Every font draws it as its missing-glyph box.
# Candidate offsets from the anchor, in label widths and heights, in order of preference.
_LABEL_OFFSETS = np.array(
    sorted(
        ((x, y) for x in (0, -0.55, 0.55, -1.1, 1.1) for y in (0, -1.1, 1.1, -2.2, 2.2)),
        key=lambda offset: np.hypot(2 * offset[0], offset[1]),
    )
)


def draw_labels(
    image: Image.Image, labels: Sequence[str], anchors: Float[np.ndarray, "objects 2"]
) -> None:
    """Draws each label on its object's colour, at the offset that overlaps earlier labels least.

    Args:
        image: The RGB image, which is modified in place.
        labels: One text per object. A text that the font cannot draw becomes `#` and its index.
        anchors: Preferred label centres, in pixels.
    """
    font_px = 15 if len(labels) <= 15 else 12
    font, draw = _load_font(font_px), ImageDraw.Draw(image)
    occupied = np.empty((0, 2, 2))  # The top-left and bottom-right corners of earlier labels.
    for index, (label, anchor) in enumerate(zip(labels, anchors, strict=True)):
        text = _format_label(label)
        text = text if all(map(_can_draw, text)) else f"#{index}"
        size = np.array([round(font.getlength(text)) + 12, font_px + 7])
        candidates = (anchor + (_LABEL_OFFSETS - 0.5) * size).clip(2, image.size - size - 2).round()
        overlap_min = np.maximum(candidates[:, None], occupied[:, 0])
        overlap_max = np.minimum(candidates[:, None] + size, occupied[:, 1])
        overlap_areas = (overlap_max - overlap_min).clip(0).prod(axis=2).sum(axis=1)
        top_left = candidates[np.argmin(overlap_areas)]
        occupied = np.append(occupied, [[top_left, top_left + size]], axis=0)
        (left, top), (width, height) = top_left.astype(int).tolist(), size.tolist()
        # A white border separates the label from its object, which has the same colour.
        image.paste(WHITE, (left - 1, top - 1), _make_rounded_mask(width + 2, height + 2))
        image.paste(get_object_color(index), (left, top), _make_rounded_mask(width, height))
        draw.text(tuple(top_left + size / 2), text, FOREGROUND, font, anchor="mm")


@functools.cache
def _load_font(size_px: int) -> ImageFont.FreeTypeFont:
    """Loads DejaVu Sans from matplotlib's files, without the cost of importing matplotlib."""
    path = importlib.metadata.distribution("matplotlib").locate_file(_FONT_FILE)
    return ImageFont.truetype(str(path), size_px)


@functools.cache
def _can_draw(character: str) -> bool:
    font = _load_font(15)
    is_right_to_left = unicodedata.bidirectional(character) in ("R", "AL")
    if is_right_to_left and font.layout_engine != ImageFont.Layout.RAQM:
        return False  # The basic layout engine would draw the word backwards.
    return bytes(font.getmask(character)) != bytes(font.getmask(_NONCHARACTER))


def _format_label(label: str) -> str:
    """Truncates `label` to one short line."""
    text = unicodedata.normalize("NFKC", " ".join(label.split()))
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 3] + "..."


def _make_rounded_mask(width: int, height: int) -> Image.Image:
    mask = Image.new("L", (4 * width, 4 * height))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, mask.width - 1, mask.height - 1), 20, fill=255)
    return mask.reduce(4)
