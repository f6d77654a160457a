"""Lowers mathematical functions, losses and linear algebra."""
