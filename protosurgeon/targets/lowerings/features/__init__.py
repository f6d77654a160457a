"""Lowers the ops that prepare features: tables, segments, and sparse or ragged tensors."""
