"""Quantizes a converted file, and measures what that costs."""
