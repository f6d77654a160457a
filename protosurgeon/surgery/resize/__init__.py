"""Gives a model's inputs other sizes than the fixed ones that it was built for."""
