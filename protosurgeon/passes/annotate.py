"""Records every node's shapes, as TensorFlow infers them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.graph import importability, walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape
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
    protos = [node.proto]
    for function in library.reachable_from([node.proto]):
        protos += function.node_protos()
    return any(library.is_custom(proto.op) for proto in protos)


def annotate_arguments(graph: Graph) -> None:
    """Records in each function the shapes that its arguments have in all calls, without TensorFlow.

    Without this, a question about a tensor in a loop or a branch knows nothing of the caller.
    """
    callers: dict[str, list[tuple[Node, int]]] = {}
    bodies = graph.with_bodies()
    for node in (node for body in bodies for node in body if node.op in calls.CALLERS):
        for callee in calls.callees(node):
            callers.setdefault(callee.function.name, []).append((node, callee.first_input))
    for name, sites in callers.items():
        given = [_argument_shapes(call, first_input) for call, first_input in sites]
        for argument, *candidates in zip(graph.library[name].body.arguments, *given, strict=True):
            shape = common_shape(candidates)
            if shape is not None and shape != recorded_shapes.recorded(argument.output):
                with argument.unchecked.editing() as proto:
                    proto.attr.pop(recorded_shapes.ATTR, None)
                    proto.attr[recorded_shapes.ATTR].list.shape.append(shapes.to_proto(shape))


def _argument_shapes(call: Node, first_input: int) -> list[Shape]:
    """Returns the shapes that a call passes. Those of a loop's outputs hold in every iteration."""
    tensors = call.outputs if call.op in kinds.WHILES else call.inputs[first_input:]
    return [tensor.shape for tensor in tensors]


def common_shape(candidates: Sequence[Shape]) -> Shape:
    """Returns all that holds for each of some shapes."""
    ranked = [shape for shape in candidates if shape is not None]
    if len(ranked) < len(candidates) or len({len(shape) for shape in ranked}) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*ranked, strict=True))
