"""Point sets and depth maps."""
