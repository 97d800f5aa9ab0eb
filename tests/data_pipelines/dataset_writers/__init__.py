"""Writes one scene in each data set's layout, following that set's own loaders and documentation.

Nothing here imports the readers or the project's geometry, so a shared mistake cannot cancel out.
Each writer takes a directory and returns the path arguments of `relnet prepare`.
"""
