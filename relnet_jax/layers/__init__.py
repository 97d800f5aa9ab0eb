"""Flax building blocks, backbones and their pretrained weights."""
