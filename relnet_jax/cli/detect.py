"""`relnet detect`."""

import argparse

from data_pipelines import dataset
from relnet_jax import distributed
from relnet_jax.cli import runtime
from relnet_jax.evaluation.detection import export_detections


def run(arguments: argparse.Namespace) -> None:
    runtime.set_up_process()
    runtime.join_hosts(arguments)
    split_name = arguments.split or ("train" if arguments.proposals else "test")
    split = dataset.open_split(arguments.data, split_name)
    detections = export_detections(
        arguments.run,
        split,
        arguments.out,
        proposals=arguments.proposals,
        overwrite=arguments.overwrite,
    )
    if distributed.is_primary_host():
        print(f"Wrote {len(detections.photos)} boxes in {len(split)} photos to {arguments.out}")
