"""The graph: an index over real NodeDefs, and the ways to question and to edit it."""
