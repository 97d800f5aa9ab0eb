"""`relnet demo`."""

import argparse

from relnet_jax import configuration
from relnet_jax.cli import runtime
from relnet_jax.experiments.demo import run_demo
from relnet_jax.tasks.poses.scoring import format_pose_metrics


def run(arguments: argparse.Namespace) -> None:
    config = configuration.load_config("tiny", arguments.overrides)
    runtime.set_up_process()
    result = run_demo(config, arguments.scenes, arguments.out)
    print(format_pose_metrics(result.pose_metrics, per_class=False))
    print(f"\nOpen {result.html_path} in a browser.")
