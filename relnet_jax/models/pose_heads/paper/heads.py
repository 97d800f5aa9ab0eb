"""The paper's heads: offsets in metres, and rotation bins fitted to the training data."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from relnet_jax import combiner
from relnet_jax.layers.blocks import DenseLayers
from relnet_jax.losses import scene as losses
from relnet_jax.losses.common import Losses
from relnet_jax.models import roi_features
from relnet_jax.models.backbone import FINE_STRIDE
from relnet_jax.models.pose_heads.base import COMBINED_PREFIX, Combine, PoseHeads, PoseModules
from relnet_jax.models.pose_heads.paper.objects import ObjectBranch
from relnet_jax.models.pose_heads.paper.relations import RelationBranch
from relnet_jax.structures import (
    ImageFeatures,
    Inputs,
    Labels,
    PoseEstimates,
    Prediction,
    Relations,
)


class PaperHeads(PoseHeads):
    """3D-RelNet's heads, with uniform weights in the combiner."""

    CELL_SIZE, CAMERA_AWARE = FINE_STRIDE, False

    def build_modules(self) -> PoseModules:
        return PoseModules(
            DenseLayers(self.config.neck_channels, 1),
            ObjectBranch(self.config, self.labels),
            RelationBranch(self.config),
        )

    def apply_neck(
        self, modules: PoseModules, features: ImageFeatures, inputs: Inputs, train: bool
    ) -> ImageFeatures:
        fine, coarse = features
        if self.config.neck_channels:
            fine = modules.neck(fine, train, None)
        if self.config.coordinates:
            fine = roi_features.append_coordinates(fine, inputs.intrinsics)
        return ImageFeatures(fine, coarse)

    def predict_poses(
        self, modules: PoseModules, features: ImageFeatures, inputs: Inputs, train: bool
    ) -> Prediction:
        prediction, embeddings = modules.objects(features, inputs, train)
        if not self.config.relations:
            return prediction
        return prediction._replace(relations=modules.relations(features, inputs, embeddings, train))

    def solve_poses(
        self, prediction: Prediction, inputs: Inputs, combine: Combine, lam: float
    ) -> PoseEstimates:
        unary, relations = prediction.unary, prediction.relations
        assert isinstance(relations, Relations)
        # Translations and log-sizes share one system, so they are solved together.
        solved = combine(
            jnp.concatenate([unary.centers_camera, unary.log_sizes], axis=-1),
            jnp.concatenate([relations.offsets_camera, relations.log_size_ratios], axis=-1),
            inputs.mask,
            lam,
            confident=inputs.confident,
        )
        rotation_logits = combiner.combine_rotations(
            unary.rotation_logits,
            relations.direction_logits,
            relations.offsets_camera,
            self.labels.rotation_bins,
            self.labels.direction_bins,
            inputs.mask,
            inputs.confident,
        )
        return PoseEstimates(solved[..., :3], solved[..., 3:], rotation_logits)

    def decode_rotations(self, estimates: PoseEstimates) -> Float[Array, "batch objects 3 3"]:
        return jnp.asarray(self.labels.rotation_bins)[estimates.rotation_logits.argmax(axis=-1)]

    def compute_losses(self, prediction: Prediction, inputs: Inputs, labels: Labels) -> Losses:
        mask, rotation_bins = inputs.mask, jnp.asarray(self.labels.rotation_bins)
        ground_truth = losses.select_best_labelling(prediction.unary, labels, rotation_bins)
        translation_mask = labels.get_translation_mask(mask)
        terms = losses.compute_pose_losses(
            prediction.unary, ground_truth, mask, rotation_bins, translation_mask
        )
        terms["class"] = losses.compute_class_loss(prediction.class_logits, labels.classes, mask)
        if isinstance(prediction.relations, Relations):
            direction_bins = jnp.asarray(self.labels.direction_bins)
            terms |= losses.compute_relation_losses(
                prediction.relations,
                ground_truth,
                labels.symmetries,
                mask,
                direction_bins,
                translation_mask,
            )
            combined = self.combine_estimates(prediction, inputs)
            for name, value in losses.compute_pose_losses(
                combined, ground_truth, mask, rotation_bins, translation_mask
            ).items():
                terms[COMBINED_PREFIX + name] = value
        return terms
