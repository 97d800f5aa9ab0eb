"""The photo model's heads: ratios of depth and size, and yaws about the direction of gravity."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from relnet_jax import combiner
from relnet_jax.geometry.transforms import gravity_frame
from relnet_jax.geometry.transforms.relations import (
    compute_pair_differences,
    stack_log_depths_and_sizes,
)
from relnet_jax.geometry.transforms.rotations import HIGHEST, make_yaw_rotation
from relnet_jax.losses import camera
from relnet_jax.losses import scene as losses
from relnet_jax.losses.common import Losses
from relnet_jax.losses.depth import compute_log_depth_loss
from relnet_jax.models.image_encoder import ImageEncoder
from relnet_jax.models.pose_heads.base import COMBINED_PREFIX, Combine, PoseHeads, PoseModules
from relnet_jax.models.pose_heads.camera.objects import CameraObjectBranch
from relnet_jax.models.pose_heads.camera.relations import RatioBranch
from relnet_jax.structures import (
    ImageFeatures,
    Inputs,
    Labels,
    PoseEstimates,
    Prediction,
    Ratios,
    Uncertainty,
)

_LOSS_WEIGHTS = {
    "translation": 1.0,
    "scale": 2.0,
    "rotation": 0.25,
    "class": 0.3,
    "depth": 4.0,
    "up": 4.0,
    "spread": 0.1,
    "relative_depth": 2.0,
    "relative_scale": 0.5,
    "direction": 0.15,
}


class CameraHeads(PoseHeads):
    """Camera-aware heads, with learned precisions in the combiner."""

    CELL_SIZE, CAMERA_AWARE = 1, True

    def build_modules(self) -> PoseModules:
        return PoseModules(
            ImageEncoder(self.config.neck_channels),
            CameraObjectBranch(self.config, self.labels),
            RatioBranch(self.config),
        )

    def predict_poses(
        self, modules: PoseModules, features: ImageFeatures, inputs: Inputs, train: bool
    ) -> Prediction:
        prediction, object_features = modules.objects(
            modules.neck(features, inputs.intrinsics), inputs, train
        )
        if not self.config.relations:
            return prediction
        return prediction._replace(
            relations=modules.relations(prediction.unary, object_features, train)
        )

    def get_unary_estimates(self, prediction: Prediction) -> PoseEstimates:
        uncertainty = prediction.uncertainty
        assert uncertainty
        return _attach_center_stds(prediction.unary, uncertainty, uncertainty.unary[..., 0])

    def solve_poses(
        self, prediction: Prediction, inputs: Inputs, combine: Combine, lam: float
    ) -> PoseEstimates:
        """Solves for log-depths and log-sizes. Each centre moves along its viewing ray."""
        unary, ratios, uncertainty = prediction.unary, prediction.relations, prediction.uncertainty
        assert isinstance(ratios, Ratios) and uncertainty and unary.camera_from_level is not None
        unary_logs = stack_log_depths_and_sizes(unary.centers_camera, unary.log_sizes)
        # An object's relations have correlated errors, so their precisions are divided by their
        # count.
        partner_counts = (inputs.sender_mask.sum(axis=1) - 1).clip(1)[:, None, None, None]
        arrays = (
            unary_logs,
            ratios.log_ratios,
            uncertainty.unary**-2,
            ratios.stds**-2 / partner_counts,
        )

        def apply_solver(solver: Combine, dims: slice) -> Array:
            unary_part, pair_part, *precisions = (x[..., dims] for x in arrays)
            return solver(
                unary_part, pair_part, inputs.mask, lam, *precisions, "cholesky", inputs.confident
            )

        solved = apply_solver(combine, slice(None))
        centers = unary.centers_camera * jnp.exp(solved - unary_logs)[..., :1]
        relation_logits = combiner.combine_rotations(
            jnp.zeros_like(unary.rotation_logits),
            ratios.direction_logits,
            compute_pair_differences(
                jnp.matmul(centers, unary.camera_from_level, precision=HIGHEST)
            ),
            gravity_frame.make_yaw_bins(unary.rotation_logits.shape[-1]),
            self.labels.direction_bins,
            inputs.mask,
            inputs.confident,
        )
        # Relations resolve the quarter-turn ambiguity; the unary logits give the more precise
        # angle.
        rotation_logits = unary.rotation_logits + gravity_frame.filter_yaw_logits(relation_logits)
        combined = PoseEstimates(centers, solved[..., 1:], rotation_logits, unary.camera_from_level)
        return _attach_center_stds(
            combined, uncertainty, apply_solver(combiner.posterior_std, slice(1))[..., 0]
        )

    def decode_rotations(self, estimates: PoseEstimates) -> Float[Array, "batch objects 3 3"]:
        assert estimates.camera_from_level is not None
        yaws = make_yaw_rotation(gravity_frame.decode_yaw(estimates.rotation_logits))
        return jnp.matmul(estimates.camera_from_level[:, None], yaws, precision=HIGHEST)

    def compute_losses(self, prediction: Prediction, inputs: Inputs, labels: Labels) -> Losses:
        mask, centers = inputs.mask, labels.poses.centers_camera
        translation_mask = labels.get_translation_mask(mask)
        camera_from_level = prediction.unary.camera_from_level
        yaw_bins = gravity_frame.make_yaw_bins(self.config.rotation_bins)
        assert camera_from_level is not None and prediction.log_depths is not None
        labels_level = labels._replace(
            poses=camera.transform_to_level_frame(labels.poses, camera_from_level)
        )
        ground_truth = losses.select_best_labelling(prediction.unary, labels_level, yaw_bins)
        combined = self.combine_estimates(prediction, inputs)

        def compute_object_losses(estimates: PoseEstimates) -> Losses:
            translation = camera.compute_translation_loss(estimates, centers, translation_mask)
            pose_losses = losses.compute_pose_losses(estimates, ground_truth, mask, yaw_bins)
            return pose_losses | {"translation": translation}

        terms = compute_object_losses(prediction.unary) | {
            "class": losses.compute_class_loss(prediction.class_logits, labels.classes, mask),
            "up": camera.compute_up_loss(camera_from_level, labels.poses, mask),
            "spread": camera.compute_std_loss(combined, centers, translation_mask),
        }
        if labels.depths is not None and labels.depth_is_metric is not None:
            # The labels have a higher resolution if the model also has the depth and normal head.
            stride = labels.depths.shape[1] // prediction.log_depths.shape[1]
            depths = labels.depths[:, stride // 2 :: stride, stride // 2 :: stride]
            terms["depth"] = compute_log_depth_loss(
                prediction.log_depths, depths, labels.depth_is_metric
            )
        if isinstance(prediction.relations, Ratios):
            direction_bins = jnp.asarray(self.labels.direction_bins)
            terms |= camera.compute_ratio_losses(
                prediction.relations,
                centers,
                ground_truth,
                labels.symmetries,
                mask,
                direction_bins,
                translation_mask,
            )
            terms |= {
                COMBINED_PREFIX + name: value
                for name, value in compute_object_losses(combined).items()
            }
        return {
            name: _LOSS_WEIGHTS[name.removeprefix(COMBINED_PREFIX)] * x for name, x in terms.items()
        }


def _attach_center_stds(
    estimates: PoseEstimates,
    uncertainty: Uncertainty,
    log_depth_stds: Float[Array, "batch objects"],
) -> PoseEstimates:
    """Propagates the log-depth and ray uncertainties to `center_stds`, in metres."""
    centers = estimates.centers_camera
    log_depth_variances = log_depth_stds**2 + uncertainty.shared_log_depth**2
    variance_along_ray = log_depth_variances[..., None] * centers**2
    variance_across_ray = jnp.pad(uncertainty.ray * centers[..., 2:], [(0, 0), (0, 0), (0, 1)]) ** 2
    return estimates._replace(center_stds=jnp.sqrt(variance_along_ray + variance_across_ray))
