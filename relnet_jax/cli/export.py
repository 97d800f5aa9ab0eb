"""`relnet export`."""

import argparse

from relnet_jax.serialization.model_export import export_model


def run(arguments: argparse.Namespace) -> None:
    export_model(arguments.run, arguments.out, arguments.overwrite)
    print(f"Wrote {arguments.out} ({arguments.out.stat().st_size / 1e6:.1f} MB)")
