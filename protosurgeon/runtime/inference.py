"""Runs TensorFlow's own shape inference."""

from __future__ import annotations

from protosurgeon.runtime.engine import tensorflow
from protosurgeon.runtime.schemas import GraphDef, TensorShapeProto


def output_shapes(graph_def: GraphDef) -> dict[str, list[TensorShapeProto]]:
    """Returns the shapes of each node's outputs, by the node's name."""
    with tensorflow("infer the graph's shapes") as tf, tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        return {
            op.name: [tensor.shape.as_proto() for tensor in op.outputs]
            for op in graph.get_operations()
        }
