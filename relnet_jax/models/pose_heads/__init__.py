"""The exchangeable pose heads. `config.model.heads` is a key of `POSE_HEADS`."""

from relnet_jax.models.pose_heads.base import PoseHeads
from relnet_jax.models.pose_heads.camera.heads import CameraHeads
from relnet_jax.models.pose_heads.paper.heads import PaperHeads

POSE_HEADS: dict[str, type[PoseHeads]] = {"paper": PaperHeads, "camera": CameraHeads}

__all__ = ["POSE_HEADS", "PoseHeads"]
