"""Decodes mesh files for every source. `decoding.decode_mesh` is the entry point.

Assimp reads glTF geometry, trimesh reads STL and MTL, and earcut triangulates concave polygons.
The modules for OBJ, OFF and PLY each state why they use no library.
"""
