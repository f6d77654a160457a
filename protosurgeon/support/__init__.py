"""Plumbing that knows nothing of graphs: wording, paths, and safe writes."""
