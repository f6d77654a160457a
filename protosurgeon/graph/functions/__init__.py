"""The function library, and the nodes that call into it."""
