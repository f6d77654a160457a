"""Lowers the ops of image models and detectors."""
