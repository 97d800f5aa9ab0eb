"""Evaluation on prepared splits: `runner.evaluate_model`, and the context that tasks score in."""

SCORES_VERSION = 1  # Increment it when any metric changes, to invalidate cached results.
