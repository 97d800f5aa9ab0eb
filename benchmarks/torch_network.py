"""The paper's network and losses in eager PyTorch: a speed baseline and an independent oracle.

It is vectorised over a batch of photos with equal object counts, and so has no padding. It shares
computation between pairs wherever the JAX model does. Attribute names match Flax parameter paths.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


def make_mlp(in_features: int, width: int, depth: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in [in_features] + [width] * (depth - 1):
        layers += [
            nn.Linear(size, width, bias=False),
            nn.BatchNorm1d(width),
            nn.LeakyReLU(0.2, True),
        ]
    return nn.Sequential(*layers)


def make_conv(
    in_features: int, out_features: int, kernel_size: int = 3, stride: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(in_features, out_features, kernel_size, stride, kernel_size // 2, bias=False)


class ResidualBlock(nn.Module):
    def __init__(self, in_features: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = make_conv(in_features, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = make_conv(width, width), nn.BatchNorm2d(width)
        self.downsample_0 = (
            make_conv(in_features, width, 1, stride) if stride > 1 else nn.Identity()
        )
        self.downsample_1 = nn.BatchNorm2d(width) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample_1(self.downsample_0(x))).relu_()


class ResNet(nn.Sequential):
    def __init__(self, stages: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = make_conv(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.pool, self.relu = nn.MaxPool2d(3, 2, 1), nn.ReLU()
        for stage in range(stages):
            width = 64 * 2**stage
            first = ResidualBlock(width // 2, width, 2) if stage else ResidualBlock(width, width, 1)
            self.add_module(f"layer{stage + 1}_0", first)
            self.add_module(f"layer{stage + 1}_1", ResidualBlock(width, width, 1))


def compute_cell_edges(boxes: Tensor) -> Tensor:
    low, high = boxes[..., :2, None], boxes[..., 2:, None]
    return low + (high - low) * torch.linspace(0, 1, 5, device=boxes.device)


def roi_align(features: Tensor, boxes: Tensor) -> Tensor:
    """Takes `[batch, rows, columns, channels]` to `[batch * boxes, 4, 4, channels]`."""
    batch, rows, columns, channels = features.shape

    def compute_weights(edges: Tensor, length: int) -> Tensor:
        distances = (edges[..., None] - torch.arange(0.5, length, device=edges.device)).clamp(-1, 1)
        return F.normalize((distances - distances * distances.abs() / 2).diff(dim=-2), p=1, dim=-1)

    edges = compute_cell_edges(boxes / 16)
    strips = compute_weights(edges[:, :, 1], rows).flatten(1, 2) @ features.flatten(2)
    strips = strips.view(batch, -1, 4, columns, channels)
    return (compute_weights(edges[:, :, 0], columns)[:, :, None] @ strips).flatten(0, 1)


class RegionEncoder(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.local, self.box = make_mlp(16 * channels, 300, 2), make_mlp(4, 50, 3)
        self.context, self.joined = make_mlp(512 * 4 * 8, 300, 2), make_mlp(650, 300, 2)

    def forward(self, pooled: Tensor, boxes: Tensor, coarse: Tensor) -> Tensor:
        context = self.context(coarse).repeat_interleave(boxes.shape[1], dim=0)
        box_embedding = self.box(boxes.flatten(0, 1) / 480)
        return self.joined(
            torch.cat([self.local(pooled.flatten(1)), context, box_embedding], dim=1)
        )


class ObjectHead(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.encoder, self.shape = RegionEncoder(258), make_mlp(300, 20, 1)
        self.translation, self.scale = nn.Linear(300, 3), nn.Linear(300, 3)
        self.rotation, self.classes = nn.Linear(300, 24), nn.Linear(558, classes)

    def forward(
        self, fine: Tensor, coarse: Tensor, boxes: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        pooled = roi_align(fine, boxes)
        embeddings = self.encoder(pooled, boxes, coarse)
        heads = {
            name: getattr(self, name)(embeddings)
            for name in ("translation", "scale", "rotation", "shape")
        }
        heads["classes"] = self.classes(torch.cat([embeddings, pooled.mean((1, 2))], 1).detach())
        return embeddings, {
            name: x.float().unflatten(0, boxes.shape[:2]) for name, x in heads.items()
        }


class UnionEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lift, self.BatchNorm_0 = make_conv(2, 64), nn.BatchNorm2d(64)
        self.pooled = make_conv(258, 161)
        self.masks = make_conv(64, 161)
        self.BatchNorm_1 = nn.BatchNorm2d(161)
        self.narrow, self.BatchNorm_2 = make_conv(161, 80), nn.BatchNorm2d(80)
        self.region = RegionEncoder(80)

    def forward(self, fine: Tensor, coarse: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        windows = torch.cat(
            [sources.minimum(targets)[..., :2], sources.maximum(targets)[..., 2:]], -1
        )
        edges = compute_cell_edges(windows)
        pair_boxes = torch.stack([sources, targets], dim=2)
        inside = (
            edges[:, :, None].clamp(pair_boxes[..., :2, None], pair_boxes[..., 2:, None]).diff()
        )
        coverage = (inside / edges[:, :, None].diff()).flatten(0, 1)
        masks = coverage[:, :, 1, :, None] * coverage[:, :, 0, None, :]
        masks = masks.contiguous(memory_format=torch.channels_last)

        pooled = self.pooled(
            roi_align(fine, windows[:, : windows.shape[1] // 2]).permute(0, 3, 1, 2)
        )
        x = self.masks(F.leaky_relu_(self.BatchNorm_0(self.lift(masks)), 0.2)).permute(0, 2, 3, 1)
        x = x.unflatten(0, (len(fine), 2, -1)) + pooled.permute(0, 2, 3, 1).unflatten(
            0, (len(fine), 1, -1)
        )
        x = F.leaky_relu_(self.BatchNorm_1(x.flatten(0, 2).permute(0, 3, 1, 2)), 0.2)
        x = F.leaky_relu_(self.BatchNorm_2(self.narrow(x)), 0.2)
        return self.region(x.permute(0, 2, 3, 1), windows, coarse)


class RelationHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.union_encoder, self.joined = UnionEncoder(), make_mlp(900, 300, 2)
        self.source, self.target, self.union = (make_mlp(300, 300, 2) for _ in range(3))
        self.translation, self.scale = nn.Linear(300, 3), nn.Linear(300, 3)
        self.direction = nn.Linear(300, 24)

    def forward(
        self, fine: Tensor, coarse: Tensor, boxes: Tensor, embeddings: Tensor
    ) -> dict[str, Tensor]:
        m, n = list_ordered_pairs(boxes)
        pair_features = [
            self.source(embeddings).unflatten(0, boxes.shape[:2])[:, m].flatten(0, 1),
            self.target(embeddings).unflatten(0, boxes.shape[:2])[:, n].flatten(0, 1),
            self.union(self.union_encoder(fine, coarse, boxes[:, m], boxes[:, n])),
        ]
        joined = self.joined(torch.cat(pair_features, dim=1)).unflatten(0, (len(boxes), -1))
        return {
            f"relative_{name}": getattr(self, name)(joined).float()
            for name in ("translation", "scale", "direction")
        }


def list_ordered_pairs(per_object: Tensor) -> tuple[Tensor, Tensor]:
    object_count = per_object.shape[1]
    first, second = torch.triu_indices(object_count, object_count, 1, device=per_object.device)
    return torch.cat([first, second]), torch.cat([second, first])


class Network(nn.Module):
    """The whole network. It assumes the paper's intrinsics, so box features are raw pixels."""

    def __init__(
        self, variables: Any, rotation_bins: np.ndarray, direction_bins: np.ndarray
    ) -> None:
        super().__init__()
        self.backbone = nn.ModuleDict({"fine": ResNet(3), "coarse": ResNet(4)})
        self.objects = ObjectHead(len(variables["params"]["objects"]["classes"]["bias"]))
        self.relations = RelationHead()
        for name, module in self.named_children():
            load_flax_variables(module, variables["params"][name], variables["batch_stats"][name])
        self.rotation_bins = nn.Buffer(torch.tensor(rotation_bins))
        self.direction_bins = nn.Buffer(torch.tensor(direction_bins))
        self.pixel_mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]) * 255)
        self.pixel_std = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]) * 255)
        rows, columns = torch.meshgrid(
            torch.arange(0.5, 30) / 30, torch.arange(0.5, 40) / 40, indexing="ij"
        )
        self.coordinates = nn.Buffer(torch.stack([columns, rows], dim=-1) * 2 - 1)
        self.memory_format = torch.contiguous_format

    def set_memory_format(self, memory_format: torch.memory_format) -> "Network":
        self.memory_format = memory_format
        return self.to(memory_format=memory_format)

    def forward(self, images: Tensor, boxes: Tensor) -> dict[str, Tensor]:
        pixels = ((images - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2)
        pixels = pixels.contiguous(memory_format=self.memory_format)
        coarse_pixels = F.interpolate(pixels, (128, 256), mode="bilinear", antialias=True)
        coarse = self.backbone["coarse"](coarse_pixels).permute(0, 2, 3, 1).flatten(1)
        fine = self.backbone["fine"](pixels).permute(0, 2, 3, 1)
        fine = torch.cat([fine, self.coordinates.expand(len(fine), -1, -1, -1)], dim=-1)
        embeddings, outputs = self.objects(fine, coarse, boxes)
        outputs |= self.relations(fine, coarse, boxes, embeddings)
        with torch.autocast(boxes.device.type, enabled=False):
            return outputs | self.combine_outputs(outputs)

    def combine_outputs(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        m, n = list_ordered_pairs(outputs["translation"])
        object_count = outputs["translation"].shape[1]
        combined = {}
        for name in "translation", "scale":
            relative = outputs[f"relative_{name}"]
            rhs = outputs[name].index_add(1, n, relative).index_add(1, m, -relative)
            combined[f"combined_{name}"] = (rhs + 2 * rhs.sum(1, True)) / (1 + 2 * object_count)
        directions_camera = F.normalize(outputs["relative_translation"], dim=-1)
        bins_camera = (self.direction_bins @ self.rotation_bins.mT).flatten(0, 1)
        cosines, nearest = (directions_camera @ bins_camera.T).unflatten(-1, (24, 24)).max(-1)
        costs = 1 - cosines - outputs["relative_direction"].log_softmax(-1).gather(-1, nearest)
        votes = outputs["rotation"].index_add(1, m, costs, alpha=-min(5 / (object_count - 1), 1))
        return combined | {"combined_rotation": votes.log_softmax(-1)}

    def compute_loss(self, outputs: dict[str, Tensor], labels: dict[str, Tensor]) -> Tensor:
        """Returns the joint stage's loss, for objects without symmetry."""
        centers = labels["centers"]
        log_sizes = labels["sizes"].log()
        rotations = labels["rotations"]
        m, n = list_ordered_pairs(centers)
        offsets = centers[:, n] - centers[:, m]
        directions = (offsets[..., None, :] @ rotations[:, m])[..., 0, :] @ self.direction_bins.T
        rotation_bins = (rotations.flatten(2) @ self.rotation_bins.flatten(1).T).argmax(-1)

        def compute_cross_entropy(name: str, targets: Tensor) -> Tensor:
            return F.cross_entropy(outputs[name].flatten(0, 1), targets.flatten().long())

        total = (
            F.mse_loss(outputs["relative_translation"], offsets)
            + F.l1_loss(outputs["relative_scale"], log_sizes[:, n] - log_sizes[:, m])
            + compute_cross_entropy("relative_direction", directions.argmax(-1))
            + compute_cross_entropy("classes", labels["classes"])
            + 10 * F.mse_loss(outputs["shape"], labels["shape_codes"])
        )
        for prefix in "", "combined_":
            total = total + F.mse_loss(outputs[f"{prefix}translation"], centers)
            total = total + F.l1_loss(outputs[f"{prefix}scale"], log_sizes)
            total = total + compute_cross_entropy(f"{prefix}rotation", rotation_bins)
        return total


@torch.no_grad()
def load_flax_variables(module: nn.Module, params: Any, stats: Any) -> None:
    """Copies Flax variables into the module of the same name."""

    def copy_arrays(tensors: list[Tensor], arrays: Any) -> None:
        for tensor, array in zip(tensors, arrays, strict=True):
            tensor.copy_(torch.tensor(np.array(array)))

    if isinstance(module, nn.Conv2d):
        copy_arrays([module.weight], [params["kernel"].transpose(3, 2, 0, 1)])
    elif isinstance(module, nn.Linear):
        copy_arrays(
            list(module.parameters()),
            [params["kernel"].T, *([params["bias"]] if "bias" in params else [])],
        )
    elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
        copy_arrays([module.weight, module.bias], params["affine"])
        copy_arrays([module.running_mean, module.running_var], stats["moments"])
    for name, child in module.named_children():
        if name.isdigit():
            name = f"{'Dense' if isinstance(child, nn.Linear) else 'BatchNorm'}_{int(name) // 3}"
        if list(child.parameters()):
            load_flax_variables(child, params[name], stats.get(name))


def fold_batch_norms(network: Network) -> Network:
    """Merges the trunks' BatchNorms into their convolutions, for inference."""
    for module in list(network.eval().backbone.modules()):
        for conv_name, norm_name in (
            ("conv1", "bn1"),
            ("conv2", "bn2"),
            ("downsample_0", "downsample_1"),
        ):
            if isinstance(norm := getattr(module, norm_name, None), nn.BatchNorm2d):
                setattr(
                    module, conv_name, nn.utils.fuse_conv_bn_eval(getattr(module, conv_name), norm)
                )
                setattr(module, norm_name, nn.Identity())
    return network
