"""`relnet evaluate`."""

import argparse
import json

from relnet_jax import distributed
from relnet_jax.cli import runtime
from relnet_jax.evaluation.runner import evaluate_model
from relnet_jax.tasks import format_metrics


def run(arguments: argparse.Namespace) -> None:
    runtime.set_up_process()
    runtime.join_hosts(arguments)
    metrics = evaluate_model(
        arguments.run,
        arguments.data,
        arguments.split,
        detections=arguments.detections,
        omni3d=arguments.omni3d,
        shapes=arguments.shapes,
        nyu_crop=arguments.nyu_crop,
    )
    if distributed.is_primary_host():
        print(json.dumps(metrics, indent=1) if arguments.json else format_metrics(metrics))
