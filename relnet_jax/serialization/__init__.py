"""Run manifests, model files and checkpoints."""
