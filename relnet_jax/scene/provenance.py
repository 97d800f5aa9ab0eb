"""Provenance metadata, which JSON and PNG exports store and later runs read back."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, PngImagePlugin

_PNG_TEXT_KEY = "relnet-jax"


class Source(NamedTuple):
    """The inputs from which a scene was predicted.

    Attributes:
        photo: The photo's file name, without its directory.
        photo_sha256: Digest of the photo file.
        settings_sha256: Digest of the model, the boxes and the options.
    """

    photo: str
    photo_sha256: str
    settings_sha256: str


def encode_tagged_png(image: Image.Image, source: Source | None) -> bytes:
    """Encodes `image` as a PNG whose text chunk holds `source` and satisfies `is_tagged_png`."""
    metadata, stream = PngImagePlugin.PngInfo(), io.BytesIO()
    metadata.add_text(_PNG_TEXT_KEY, json.dumps({"source": source and source._asdict()}))
    # Photos barely compress, and the default level takes several times as long.
    image.save(stream, "PNG", compress_level=1, pnginfo=metadata)
    return stream.getvalue()


def is_tagged_png(path: Path) -> bool:
    """Returns whether `path` was encoded by `encode_tagged_png`, which no photo is."""
    return path.suffix.lower() == ".png" and path.is_file() and _read_png_tag(path) is not None


def read_source(path: Path) -> Source | None:
    """Reads the provenance of a JSON or PNG export; None if it is absent or unreadable."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        text = path.read_bytes() if path.suffix.lower() == ".json" else _read_png_tag(path)
        return parse_source(json.loads(text or ""))
    return None


def parse_source(document: Any) -> Source | None:
    """Parses the "source" entry of a JSON document; None if it is absent or malformed."""
    with contextlib.suppress(KeyError, TypeError):
        return Source(*(str(document["source"][key]) for key in Source._fields))
    return None


def _read_png_tag(path: Path) -> str | None:
    # Only the header is read, so the pixel limit that `Image.open` enforces is unnecessary.
    parse_errors = OSError, SyntaxError, ValueError
    with contextlib.suppress(*parse_errors), PngImagePlugin.PngImageFile(path) as image:
        return image.info.get(_PNG_TEXT_KEY)
    return None
