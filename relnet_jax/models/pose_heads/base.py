"""The interface of pose heads: their modules, how outputs are combined, and their losses."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import FrozenConfigDict

from relnet_jax import combiner
from relnet_jax.losses.common import Losses
from relnet_jax.models.label_space import LabelSpace
from relnet_jax.structures import ImageFeatures, Inputs, Labels, PoseEstimates, Poses, Prediction

COMBINED_PREFIX = "combined_"  # Prefix of the losses that apply only in the joint stage.

Combine = Callable[..., Array]


class PoseModules(NamedTuple):
    """The Linen modules of pose heads. The scene model owns them, under these names."""

    neck: Any
    objects: Any
    relations: Any


@dataclasses.dataclass(frozen=True)
class PoseHeads:
    """A neck, an object branch and a relation branch. Subclasses are registered in `POSE_HEADS`.

    Arrays have the leading axes `[batch, objects]`.

    Attributes:
        config: `config.model`.
        labels: The classes and bins.
    """

    config: FrozenConfigDict
    labels: LabelSpace

    CELL_SIZE: ClassVar[int]  # Side of a fine-map cell, in the units of `inputs`.
    # Whether the heads use pixel positions only as rays. Such heads learn depth, report standard
    # deviations and accept any aspect ratio. Their neck needs the rays, so the detector does not
    # share it.
    CAMERA_AWARE: ClassVar[bool]

    def build_modules(self) -> PoseModules:
        """Returns unbound modules, for the scene model's `setup`."""
        raise NotImplementedError

    def apply_neck(
        self, modules: PoseModules, features: ImageFeatures, inputs: Inputs, train: bool
    ) -> ImageFeatures:
        """Returns the features that `predict_poses` and the detector share."""
        return features

    def predict_poses(
        self, modules: PoseModules, features: ImageFeatures, inputs: Inputs, train: bool
    ) -> Prediction:
        """Predicts unary estimates, and relations if `config.relations` is set.

        Args:
            modules: The bound result of `build_modules`.
            features: The result of `apply_neck`.
            inputs: Boxes and intrinsics, scaled so that a fine-map cell has side `CELL_SIZE`.
            train: Whether to use dropout and batch statistics.

        Returns:
            The prediction, before combination.
        """
        raise NotImplementedError

    def get_unary_estimates(self, prediction: Prediction) -> PoseEstimates:
        """Returns the per-object estimates, without the relations."""
        return prediction.unary

    def solve_poses(
        self, prediction: Prediction, inputs: Inputs, combine: Combine, lam: float
    ) -> PoseEstimates:
        """Applies Eq. 1 and Eq. 2 to a prediction that has relations."""
        raise NotImplementedError

    def decode_rotations(self, estimates: PoseEstimates) -> Float[Array, "batch objects 3 3"]:
        """Returns the most probable `camera_from_object` of each object."""
        raise NotImplementedError

    def compute_losses(self, prediction: Prediction, inputs: Inputs, labels: Labels) -> Losses:
        """Computes the training losses.

        Args:
            prediction: The result of `predict_poses`.
            inputs: The inputs, for their masks.
            labels: Ground truth with finite padding.

        Returns:
            Scalars by name. The losses of combined estimates start with `COMBINED_PREFIX`.
        """
        raise NotImplementedError

    def combine_estimates(
        self,
        prediction: Prediction,
        inputs: Inputs,
        combine: Combine = combiner.combine,
        lam: float | None = None,
    ) -> PoseEstimates:
        """Combines the unary estimates with the relations.

        Args:
            prediction: The result of `predict_poses`.
            inputs: The inputs, for their masks.
            combine: A solver with the signature of `combiner.combine`.
            lam: Lambda of Eq. 1. None selects `config.lam`.

        Returns:
            The combined estimates, or the unary ones if `prediction` has no relations.
        """
        if prediction.relations is None:
            return self.get_unary_estimates(prediction)
        return self.solve_poses(
            prediction, inputs, combine, self.config.lam if lam is None else lam
        )

    def compute_final_estimates(self, prediction: Prediction, inputs: Inputs) -> PoseEstimates:
        """Returns the combined estimates if `config.combine` is set, otherwise the unary ones."""
        if self.config.combine:
            return self.combine_estimates(prediction, inputs)
        return self.get_unary_estimates(prediction)

    def decode_poses(self, estimates: PoseEstimates) -> Poses:
        """Returns the most probable camera-frame poses, in metres."""
        sizes = jnp.exp(estimates.log_sizes)
        return Poses(estimates.centers_camera, sizes, self.decode_rotations(estimates))

    def calibrate_stds(self, estimates: PoseEstimates) -> Float[Array, "batch objects 3"] | None:
        """Scales the centres' standard deviations by `config.std_scale`.

        They are fitted on training photos, and so underestimate the error on new ones.

        Args:
            estimates: Unary or combined estimates.

        Returns:
            Standard deviations in metres, `[batch, objects, 3]`, or None if the heads predict none.
        """
        stds = estimates.center_stds
        return None if stds is None else stds * self.config.std_scale
