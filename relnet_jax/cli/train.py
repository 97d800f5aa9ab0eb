"""`relnet train`."""

import argparse

from relnet_jax import configuration, distributed
from relnet_jax.cli import runtime
from relnet_jax.training.runner import train_model


def run(arguments: argparse.Namespace) -> None:
    config = configuration.load_config(arguments.config, arguments.overrides)
    runtime.set_up_process()
    runtime.join_hosts(arguments)
    manifest = train_model(
        config, arguments.data, arguments.workdir, arguments.init_from, arguments.proposals
    )
    if distributed.is_primary_host() and config.schedule.autoencoder < 1:
        has_evaluator = any(task.has_evaluator for task in manifest.tasks)
        command = "evaluate" if has_evaluator else "detect --out detections.json"
        print(f"Next: relnet {command} {arguments.workdir} --data {arguments.data[-1]}")
