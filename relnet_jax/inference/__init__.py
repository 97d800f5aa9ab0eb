"""Prediction with a trained model, on one photo or a directory of photos."""
