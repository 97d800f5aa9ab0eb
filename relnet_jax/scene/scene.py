"""`Scene`: the scene record together with its export methods."""

from dataclasses import dataclass
from pathlib import PurePath

from relnet_jax.errors import InputError
from relnet_jax.files import PathLike, write_atomically
from relnet_jax.scene.data import SceneData
from relnet_jax.scene.exporters.depth_images import encode_depth, encode_normals, encode_preview
from relnet_jax.scene.exporters.gltf import encode_glb
from relnet_jax.scene.exporters.html import encode_html
from relnet_jax.scene.exporters.json_export import encode_json
from relnet_jax.scene.exporters.png import encode_png

_ENCODERS = {".json": encode_json, ".glb": encode_glb, ".png": encode_png, ".html": encode_html}
_MAP_ENCODERS = {
    ".depth.png": encode_depth,
    ".normals.png": encode_normals,
    ".maps.png": encode_preview,
}
EXPORT_SUFFIXES, MAP_SUFFIXES = tuple(_ENCODERS), tuple(_MAP_ENCODERS)


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene(SceneData):
    """The objects of one photo, exportable to files. `SceneData` documents the fields."""

    def encode(self, suffix: str) -> bytes:
        """Encodes the scene in memory.

        Args:
            suffix: One of `EXPORT_SUFFIXES`, or of `MAP_SUFFIXES` if the scene has `depth` and
                `normals`.

        Returns:
            The content of the file.
        """
        return (_ENCODERS | _MAP_ENCODERS)[suffix](self)

    def export(self, path: PathLike) -> None:
        """Writes the scene atomically.

        Args:
            path: The output file. Its suffix, in either case, selects the format.

        Raises:
            InputError: The suffix is not a supported format.
        """
        suffix = "".join(PurePath(path).suffixes[-2:]).lower()
        if self.depth is None or suffix not in _MAP_ENCODERS:
            suffix = PurePath(path).suffix.lower()
            if suffix not in _ENCODERS:
                raise InputError(f"{path}: unknown format; use one of {', '.join(EXPORT_SUFFIXES)}")
        write_atomically(path, self.encode(suffix))
