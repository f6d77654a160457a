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
    """Records the shapes, and returns for how many nodes. A custom op's outputs stay unknown."""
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
            proto.attr.pop(recorded_shapes.ATTR, None)
            proto.attr[recorded_shapes.ATTR].list.shape.extend(shapes[node.name])
    return len(nodes)


def annotate_for_cuts(graph: Graph, cuts: Iterable[Tensor]) -> None:
    """Asks TensorFlow where we cannot tell the shape of a tensor that is to become an input."""
    if any(not is_input(tensor.node) and _is_open_beyond_batch(tensor) for tensor in cuts):
        with suppress(SurgeryError):
            annotate_shapes(graph)


def _is_open_beyond_batch(tensor: Tensor) -> bool:
    shape = tensor.shape
    return shape is None or None in shape[1:]


def _drop_custom_ops(graph: Graph) -> None:
    """Feeds what custom ops give, where that can be done, and else removes what reads them."""
    custom = dict.fromkeys(graph.find(where=_needs_custom_op))
    outside_loops = [node for node in custom if not frames_of(node)]
    feedable = [tensor for node in outside_loops for tensor in node.outputs if tensor.dtype]
    wanted = [node.outputs[0] for node in graph if node.outputs and node not in custom]
    cut(feedable, wanted)
    graph.unchecked.discard(walks.downstream(graph.find(where=_needs_custom_op)))
    drop_unused_functions(graph)
    drop_dangling_colocation(graph)


def _needs_custom_op(node: Node) -> bool:
    library = node.graph.library
    return any(library.is_custom(proto.op) for proto in library.with_callees([node.header]))
