"""Object shapes: the shape head and voxel autoencoder tasks, and their scoring."""
