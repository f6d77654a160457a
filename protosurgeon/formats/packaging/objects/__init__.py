"""Writes the object graph, from which tf.saved_model.load builds its Python objects."""
