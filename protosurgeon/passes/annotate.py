"""Records every node's shapes, as TensorFlow infers them."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.graph import importability, walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.passes.control_flow.control import drop_dangling_colocation
from protosurgeon.passes.inputs import cut, is_input
from protosurgeon.runtime.inference import output_shapes


def annotate_shapes(graph: Graph) -> int:
    """Returns the number of nodes annotated. What a custom op gives has an unknown shape."""
    scratch = graph.copy()
    importability.require_importable(scratch)
    _drop_custom_ops(scratch)
    try:
        shapes = output_shapes(scratch.to_graph_def())
    except RunError:
        recorded_shapes.forget(scratch)  # the old annotations may be what is wrong
        shapes = output_shapes(scratch.to_graph_def())
        recorded_shapes.forget(graph)
    nodes = [node for node in graph if shapes.get(node.name) and node.op == scratch[node.name].op]
    for node in nodes:
        with node.unchecked.editing() as proto:
            proto.attr.pop("_output_shapes", None)
            proto.attr["_output_shapes"].list.shape.extend(shapes[node.name])
    return len(nodes)


def _drop_custom_ops(graph: Graph) -> None:
    library = graph.library

    def needs_custom_op(node: Node) -> bool:
        inner = (
            proto
            for function in library.reachable_from([node.proto])
            for proto in function.node_protos()
        )
        return any(library.is_custom(proto.op) for proto in (node.proto, *inner))

    custom = graph.find(where=needs_custom_op)
    typed = [
        tensor for node in custom for tensor in node.outputs if tensor.dtype and not frames_of(node)
    ]
    cut(typed, [node.outputs[0] for node in graph if node.outputs and node not in custom])
    lost = walks.downstream(graph.find(where=needs_custom_op))
    graph.unchecked.keep(node for node in graph if node not in lost)
    drop_unused_functions(graph)
    drop_dangling_colocation(graph)


def annotate_for_cuts(graph: Graph, cuts: Iterable[Tensor]) -> None:
    """Asks TensorFlow where we cannot tell the shape of a tensor that is to become an input."""
    if any(
        not is_input(tensor.node) and None in (tensor.shape or (None, None))[1:] for tensor in cuts
    ):
        with suppress(SurgeryError):
            annotate_shapes(graph)
