"""Exports a trained run as a single model file."""

from pathlib import Path

from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.output_ownership import match_header, require_replaceable
from relnet_jax.serialization import loading, model_file

# An 8-byte length, then a JSON header whose metadata contains the run's manifest.
_is_model_file = match_header(rb'.{8}\{"__metadata__":\{.*?"run":"\{')


def export_model(source: files.PathLike, output_path: Path, overwrite: bool = False) -> None:
    """Writes a model's manifest and variables to one file.

    Args:
        source: A run directory or a model file.
        output_path: The file to write, which must end in `model_file.SUFFIX`.
        overwrite: Whether an existing model file may be replaced. Other files never are.

    Raises:
        InputError: `source` is unreadable, or `output_path` has another suffix or may not be
            replaced.
    """
    if output_path.suffix != model_file.SUFFIX:
        raise InputError(f"{output_path}: a model file's name must end in {model_file.SUFFIX}")
    require_replaceable([output_path], _is_model_file, overwrite)
    model_file.write_model(output_path, *loading.load_trained_model(source))
