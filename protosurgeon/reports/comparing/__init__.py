"""Finds the changes between two models."""
