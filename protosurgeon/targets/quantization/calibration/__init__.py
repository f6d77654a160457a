"""Chooses the integers that stand for the weights and activations of a .tflite file."""
