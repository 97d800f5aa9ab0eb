"""Distinguishes scene exports, intact or damaged, from other files with the same suffixes."""

import base64
import gzip
import io
import json
import os
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import PngImagePlugin

from relnet_jax.files import read_prefix
from relnet_jax.scene.exporters.gltf import CHECKSUM_KEY, CHUNK_HEADER_BYTES
from relnet_jax.scene.json_import import read_scene
from relnet_jax.scene.provenance import is_tagged_png

_HTML_SIGNATURE = b"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; \
script-src 'unsafe-inline' data:">
<title>Room in 3D</title>
"""
_HTML_MODEL_PATTERN = re.compile(rb'<script id="model" type="text/plain">([^<]*)<')
_GLB_JSON_OFFSET = 20
_PARSE_ERRORS = OSError, ValueError, SyntaxError, LookupError, EOFError, struct.error, zlib.error


def is_export(path: Path) -> bool:
    """Returns whether `path` is a regular file with the metadata that `Scene.export` writes."""
    try:
        return path.is_file() and _FORMATS[path.suffix.lower()].has_metadata(path)
    except _PARSE_ERRORS:
        return False


def is_damaged(path: Path) -> bool:
    """Returns whether `path` starts like an export, but is truncated or has corrupt bytes.

    An empty or zero-filled file is damaged. A complete file that was edited is not.

    Args:
        path: A path with one of `EXPORT_SUFFIXES`.
    """
    signature, _, is_complete = _FORMATS[path.suffix.lower()]
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    prefix = read_prefix(path, len(signature))
    if any(
        actual not in (expected, 0) for actual, expected in zip(prefix, signature, strict=False)
    ):
        return False
    content = path.read_bytes()
    try:
        return not (content.startswith(signature) and is_complete(content))
    except _PARSE_ERRORS:
        return True


def _is_complete_json(content: bytes) -> bool:
    # Only the top-level object's closing brace is unindented.
    return b"\n}" in content and b"\0" not in content


def _is_complete_png(content: bytes) -> bool:
    PngImagePlugin.PngImageFile(io.BytesIO(content)).verify()  # Verifies every chunk's CRC.
    return b"IEND\xaeB`\x82" in content


def _is_complete_html(content: bytes) -> bool:
    for model in _HTML_MODEL_PATTERN.findall(content):
        gzip.decompress(base64.b64decode(model, validate=True))  # Verifies the CRC.
    return b"</html>" in content and b"\0" not in content


def _has_glb_metadata(path: Path) -> bool:
    (json_length,) = struct.unpack_from("<I", read_prefix(path, _GLB_JSON_OFFSET), 12)
    header = read_prefix(path, min(_GLB_JSON_OFFSET + json_length, path.stat().st_size))
    # An editor that keeps the camera's `extras` still replaces `asset.generator`.
    return b'"intrinsics_source"' in header and b"mikedh/trimesh" in header


def _is_complete_glb(content: bytes) -> bool:
    total_length, json_length = struct.unpack_from("<II", content, 8)
    json_end = _GLB_JSON_OFFSET + json_length
    extras = json.loads(content[_GLB_JSON_OFFSET:json_end])["asset"].get("extras")
    checksum = extras.get(CHECKSUM_KEY) if isinstance(extras, dict) else None
    buffer = content[json_end + CHUNK_HEADER_BYTES :]
    return total_length == len(content) and checksum in (None, zlib.crc32(buffer))


class _FormatSpec(NamedTuple):
    signature: bytes
    has_metadata: Callable[[Path], bool]
    is_complete: Callable[[bytes], bool]


_FORMATS = {
    ".json": _FormatSpec(
        b'{\n "format_version": ', lambda path: bool(read_scene(path)), _is_complete_json
    ),
    ".png": _FormatSpec(b"\x89PNG\r\n\x1a\n", is_tagged_png, _is_complete_png),
    ".glb": _FormatSpec(b"glTF\x02\0\0\0", _has_glb_metadata, _is_complete_glb),
    ".html": _FormatSpec(
        _HTML_SIGNATURE,
        lambda path: read_prefix(path, len(_HTML_SIGNATURE)) == _HTML_SIGNATURE,
        _is_complete_html,
    ),
}
