"""Reads the object graph of TensorFlow 2: its traced functions and its variables."""
