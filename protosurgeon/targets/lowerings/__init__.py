"""Lowerings spell an op in other ops. Each file holds a family, and limits list them by name."""
