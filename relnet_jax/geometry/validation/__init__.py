"""Declarative conversion and validation of the arguments of the toolbox's public functions."""
