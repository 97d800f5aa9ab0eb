"""Voxel grids, octrees and their conversions to and from meshes."""
