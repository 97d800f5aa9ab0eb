"""Depth and normal maps: the task and its scoring."""
