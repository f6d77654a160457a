"""Reads a float .tflite file, and writes it with operators that compute in eight bits."""
