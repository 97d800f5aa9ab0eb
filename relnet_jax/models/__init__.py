"""The scene model and its modules."""
