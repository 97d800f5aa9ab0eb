"""The heads of 3D-RelNet as published, and its implicit baselines."""
