"""Evaluation metrics for poses, detections, surfaces and depth maps, in JAX and NumPy."""
