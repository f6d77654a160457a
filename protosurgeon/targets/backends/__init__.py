"""Backends make the file of a lowered graph, one for each file format."""
