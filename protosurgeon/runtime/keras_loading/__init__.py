"""Loads a Keras model from its files, in the process that exports it."""
