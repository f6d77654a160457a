"""The trained state of a model: where it is stored, and how users read and change it."""
