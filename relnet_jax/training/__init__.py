"""Training: `runner.train_model`, and the loop, step and input pipeline behind it."""
