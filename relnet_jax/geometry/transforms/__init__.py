"""Cameras, rotations, boxes, cuboids and coordinate frames."""
