"""`relnet prepare`: writes a source as a data set, and prints its report."""

import argparse
import importlib
import inspect

from data_pipelines import statistics, writer
from data_pipelines.annotations import Source
from data_pipelines.path_encoding import to_native_text, to_unicode_text
from data_pipelines.validation import Options


def _create_source(arguments: argparse.Namespace) -> Source:
    """Calls `NAME_source` with the command-line arguments that its signature names."""
    module = importlib.import_module(f"data_pipelines.sources.{arguments.source}")
    factory = getattr(module, f"{arguments.source}_source")
    parameter_names = inspect.signature(factory).parameters
    return factory(**{name: getattr(arguments, name) for name in parameter_names})


def run(arguments: argparse.Namespace) -> None:
    classes = arguments.classes and list(map(to_unicode_text, arguments.classes))
    options = Options(classes, arguments.max_side, arguments.skip_bad, arguments.trust_geometry)
    manifest = writer.prepare(_create_source(arguments), arguments.out, options)
    print(to_native_text(statistics.format_report(manifest)))
