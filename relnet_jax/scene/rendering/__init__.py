"""Draws scenes as images."""
