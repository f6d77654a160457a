"""Compares values: what is rounding, what is a tie, and what a trial has shown."""
