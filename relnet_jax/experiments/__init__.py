"""Experiments that train several runs and compare them: the paper's tables and the shape heads."""
