"""`relnet reproduce`."""

import argparse

from relnet_jax.cli import runtime
from relnet_jax.errors import InputError
from relnet_jax.experiments import reports
from relnet_jax.experiments.reproduction import reproduce_tables


def run(arguments: argparse.Namespace) -> None:
    """Reproduces the selected tables, and prints each as soon as it is written."""
    if not arguments.real_data and (arguments.table == "table4" or arguments.real_detections):
        raise InputError("table4 and --real-detections require --real-data, a set of real photos")
    if arguments.data and arguments.scenes:
        raise InputError("--scenes counts generated rooms, so it cannot be combined with --data")
    runtime.set_up_process()
    runtime.join_hosts(arguments)
    reproduce_tables(
        arguments.table,
        arguments.out,
        data=arguments.data,
        budget=arguments.budget,
        seed_count=arguments.seeds,
        scene_count=arguments.scenes,
        overrides=arguments.overrides,
        detections=arguments.detections,
        real_data=arguments.real_data,
        real_detections=arguments.real_detections,
        poses_from=arguments.poses_from,
        other_assets=arguments.other_assets,
        asset_front=arguments.asset_front,
        on_table_written=lambda table: print(reports.format_markdown(table), flush=True),
    )
