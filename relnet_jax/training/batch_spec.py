"""The batches that each training phase requests. `input_pipeline` loads them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from relnet_jax.errors import InputError
from relnet_jax.models.label_space import LabelSpace
from relnet_jax.models.scene_model import Variables
from relnet_jax.serialization.manifest import Run
from relnet_jax.structures import Batch
from relnet_jax.tasks import LabelRequest, TrainingPhase, get_trained_tasks
from relnet_jax.tasks.stages import DECODER, PROPOSALS
from relnet_jax.training.feature_extraction import (
    FrozenBackbone,
    make_cacheable_backbone,
    make_shape_encoder,
)


class BatchSpec(NamedTuple):
    """The batches that a phase needs from this host."""

    steps: range
    batch_rows: range  # This host's rows of the global batch.
    labels: LabelRequest
    reads_photos: bool  # If false, only shapes are read, from the data sets that have some.
    needs_objects: bool  # Whether photos without a labelled object are skipped.
    backbone: FrozenBackbone | None = None  # Its cached features may replace the photos.
    proposals_start: int | None = None  # The step from which proposals replace labelled boxes.


class TrainingData(NamedTuple):
    """The loop's interface to data sets."""

    fingerprints: list[str]  # One per data set.
    fit_labels: Callable[[], LabelSpace]
    load_batches: Callable[[BatchSpec], Iterator[Batch]]
    proposal_fingerprints: list[str] | None = None
    has_shapes: bool = True


def merge_label_requests(requests: Sequence[LabelRequest]) -> LabelRequest:
    """Returns the union of `requests`, with the largest of each size.

    Raises:
        InputError: If they request different shape targets, of which a batch holds one kind.
    """
    targets = {request.targets.key: request.targets for request in requests if request.targets}
    if len(targets) > 1:
        raise InputError(f"config.model: its tasks need different targets ({', '.join(targets)})")
    fields = {
        name: max(filter(None, (getattr(request, name) for request in requests)), default=default)
        for name, default in LabelRequest()._asdict().items()
        if name != "targets"
    }
    return LabelRequest(targets=next(iter(targets.values()), None), **fields)


def load_phase_batches(
    run: Run,
    phase_name: str,
    variables: Variables,
    data: TrainingData,
    steps: range,
    batch_rows: range,
) -> Iterator[Batch]:
    """Returns this host's batch for each of `steps`, with the labels that the tasks need."""
    model, phase = run.build_model(), TrainingPhase(run.config, phase_name, data.has_shapes)
    tasks = get_trained_tasks(phase)
    labels = merge_label_requests([task.request_labels(model, phase) for task in tasks])
    reads_photos = any(task.reads_photos for task in tasks)
    spec = BatchSpec(
        steps,
        batch_rows,
        labels._replace(voxels=labels.voxels or labels.shape_codes),
        reads_photos,
        needs_objects=all(task.needs_objects for task in tasks),
    )
    if reads_photos:
        proposal_starts = [
            stage.start for stage in run.stages if stage.name in (PROPOSALS, DECODER)
        ]
        spec = spec._replace(
            backbone=make_cacheable_backbone(run, variables),
            proposals_start=min(proposal_starts, default=None),
        )
    batches = data.load_batches(spec)
    if not labels.shape_codes:
        return batches
    encode_shapes = make_shape_encoder(model, variables)
    return (batch._replace(example=encode_shapes(batch.example)) for batch in batches)
