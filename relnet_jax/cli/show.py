"""`relnet show`."""

import argparse

from relnet_jax.evaluation.visualization import write_previews


def run(arguments: argparse.Namespace) -> None:
    paths = write_previews(
        arguments.data, arguments.out, arguments.count, arguments.split, arguments.overwrite
    )
    print(f"Wrote {len(paths)} images to {arguments.out}")
