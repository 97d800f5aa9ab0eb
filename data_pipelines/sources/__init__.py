"""One reader per data set: `NAME.py` defines `NAME_source`, which returns a `Source`.

`relnet_jax.cli.prepare_arguments.SOURCES` registers them, with their command-line arguments.
"""
