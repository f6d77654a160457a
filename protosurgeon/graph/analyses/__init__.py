"""Facts that are derived from a graph, and the cache that owns them."""
