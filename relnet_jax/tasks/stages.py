"""The stages of a run, and the phases that group them. Manifests store the stage names."""

from typing import NamedTuple

from ml_collections import ConfigDict

from relnet_jax.structures import BACKBONE_STRIDES

AUTOENCODER = "autoencoder"  # Trains the voxel autoencoder, without photos.
SEPARATE = "separate"  # Trains the object and relation branches, each on its own losses.
JOINT = "joint"  # Adds the losses on the combined poses.
PROPOSALS = "proposals"  # Replaces ground-truth boxes with proposals.
DECODER = "decoder"  # Also trains the voxel decoder on predicted shape codes.
SCENE = "scene"  # The phase of the separate, joint and proposals stages.


class Stage(NamedTuple):
    """The steps `start + 1` to `stop` of a run."""

    name: str
    start: int
    stop: int

    @property
    def phase(self) -> str:
        """Stages of one phase differ only in their controls and data, and share a program."""
        return self.name if self.name in (AUTOENCODER, DECODER) else SCENE


class TrainingPhase(NamedTuple):
    """The settings that determine what a compiled training step trains."""

    config: ConfigDict
    name: str = SCENE  # Or `AUTOENCODER` or `DECODER`.
    data_has_shapes: bool = True

    def get_map_size(self, samples_per_cell: int) -> tuple[int, int]:
        """Returns the height and width of a map with this many samples along a feature cell."""
        stride = BACKBONE_STRIDES[self.config.model.backbone.kind]
        height, width = (side // stride * samples_per_cell for side in self.config.data.image_size)
        return height, width
