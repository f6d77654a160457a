"""Lowerings rewrite an op as other ops. Each file holds a family, and limits list them by name."""
