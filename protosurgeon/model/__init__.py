"""A model: a graph, and the parts that a GraphDef cannot hold."""
