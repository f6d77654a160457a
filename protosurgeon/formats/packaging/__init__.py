"""Writes a model with what its graph cannot hold: as a .meta, a checkpoint or a SavedModel."""
