"""Limits say what a runtime or its converter cannot take, and how to avoid it."""
