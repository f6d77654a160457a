"""Feeds, and running a model in TensorFlow."""
