"""Removes metadata from JPEG and PNG files without recompressing them.

Pillow can only re-encode, which changes a JPEG's pixels. Both filters here are allowlists, so EXIF,
XMP, IPTC, ICC profiles, comments, thumbnails and trailing images are dropped alike.
"""

import re
from collections.abc import Iterator

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")

_SOI, _EOI, _SOS, _APP0, _APP14 = 0xD8, 0xD9, 0xDA, 0xE0, 0xEE
# SOFn, DHT and DAC; then SOS, DQT, DNL, DRI, DHP and EXP.
_JPEG_PIXEL_MARKERS = frozenset([*range(0xC0, 0xD0), *range(0xDA, 0xE0)])
# Excludes stuffed zeros, TEM, restart markers and fill bytes, none of which starts a segment.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")


def strip_metadata(content: bytes) -> bytes:
    """Returns the parts of an image file that determine its decoded pixels.

    Args:
        content: A JPEG or PNG file that Pillow has decoded successfully.
    """
    filter_parts = _filter_png if content.startswith(_PNG_SIGNATURE) else _filter_jpeg
    return b"".join(filter_parts(content))


def _filter_png(content: bytes) -> Iterator[bytes]:
    yield _PNG_SIGNATURE
    start, chunk_type = len(_PNG_SIGNATURE), b""
    while start < len(content) and chunk_type != b"IEND":
        # A chunk is its length, type, data and CRC; all but the data take 4 bytes.
        end = start + 12 + int.from_bytes(content[start : start + 4])
        chunk_type = content[start + 4 : start + 8]
        if chunk_type in _PNG_PIXEL_CHUNKS:
            yield content[start:end]
        start = end


def _filter_jpeg(content: bytes) -> Iterator[bytes]:
    yield bytes([0xFF, _SOI])
    match = _JPEG_MARKER.search(content, 2)
    while match and (marker := match[0][1]) not in (_SOI, _EOI):
        start = match.start()
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        payload = content[start + 4 : end]
        match = _JPEG_MARKER.search(content, end)
        if marker == _SOS:  # The entropy-coded data extends to the next marker.
            yield content[start : match.start() if match else None]
        elif marker in _JPEG_PIXEL_MARKERS:
            yield content[start:end]
        # libjpeg selects the color transform from the fixed fields of these two segments.
        elif marker == _APP0 and payload.startswith(b"JFIF\0") and len(payload) >= 14:
            yield _encode_segment(marker, payload[:12] + bytes(2))  # A 0x0 thumbnail.
        elif marker == _APP14 and payload.startswith(b"Adobe"):
            yield _encode_segment(marker, payload[:12])
    yield bytes([0xFF, _EOI])


def _encode_segment(marker: int, payload: bytes) -> bytes:
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload
