"""Tells the bodies of functions the shapes of their arguments."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape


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
