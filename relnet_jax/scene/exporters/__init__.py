"""Encodes scenes as JSON, glTF, PNG and HTML."""
