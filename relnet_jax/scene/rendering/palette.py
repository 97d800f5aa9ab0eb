"""The colours shared by all views and exports."""

type Color = tuple[int, int, int]  # 8-bit sRGB.

FOREGROUND: Color = (32, 38, 48)
WHITE: Color = (255, 255, 255)

_OBJECT_COLORS: tuple[Color, ...] = (
    (84, 160, 255),
    (255, 159, 67),
    (46, 204, 148),
    (255, 107, 117),
    (176, 140, 255),
    (250, 212, 72),
    (72, 214, 230),
    (255, 140, 205),
    (163, 214, 80),
    (214, 168, 128),
)


def get_object_color(index: int) -> Color:
    """Returns the colour of object `index`. The palette repeats after ten objects."""
    return _OBJECT_COLORS[index % len(_OBJECT_COLORS)]
