"""The reports that run a model: its values, and what it costs."""
