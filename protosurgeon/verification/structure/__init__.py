"""What the graphs say before any trial: how values flow, and which nodes are identical."""
