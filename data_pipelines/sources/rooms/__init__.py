"""Procedural furnished rooms, rendered on demand, with exact labels."""

from data_pipelines.sources.rooms.source import rooms_source

__all__ = ["rooms_source"]
