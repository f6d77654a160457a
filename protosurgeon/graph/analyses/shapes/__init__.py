"""Infers the shapes of tensors without TensorFlow, with the rules in the ops' records."""
