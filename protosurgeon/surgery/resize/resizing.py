"""Gives inputs new shapes, and rewrites the constants that hold the sizes which were fixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.passes.inputs import placeholder_behind, set_shape
from protosurgeon.support.wording import listing


class Resized(NamedTuple):
    """What giving the inputs their shapes took."""

    edited: Sequence[Node] = ()
    """The nodes whose constants were rewritten."""
    batched_inputs: Sequence[Node] = ()
    """The placeholders whose first axis is a batch of another size now."""


def changed_axes(old: Shape, new: Shape) -> list[int]:
    """Returns the axes whose fixed size a new shape of the same rank changes or opens."""
    if old is None or new is None or len(old) != len(new):
        return []
    return [axis for axis, size in enumerate(old) if size is not None and size != new[axis]]


def resize(new_shapes: Mapping[Tensor, Shape], ends: Sequence[Node] = ()) -> Resized:
    """Gives inputs new shapes. Only what `ends` need must follow, or without them all nodes."""
    by_placeholder = {placeholder_behind(tensor): shape for tensor, shape in new_shapes.items()}
    for placeholder, shape in by_placeholder.items():
        _require_same_rank(placeholder, shape)
    changing = {
        placeholder: shape
        for placeholder, shape in by_placeholder.items()
        if changed_axes(placeholder.output.shape, shape)
    }
    resized = _rewrite(changing, ends) if changing else Resized()
    for tensor, shape in new_shapes.items():
        set_shape(tensor, shape)
    return resized


def _rewrite(new_shapes: Mapping[Node, Shape], ends: Sequence[Node]) -> Resized:
    # Most shapes only fix what was open, and must not wait for these imports.
    from protosurgeon.surgery.resize.plan import ResizeError
    from protosurgeon.surgery.resize.symbols import InputAxis
    from protosurgeon.surgery.resize.tracing import trace

    sizes = {}
    for placeholder, shape in new_shapes.items():
        old = placeholder.output.shape
        for axis, (before, after) in enumerate(zip(old or (), shape or (), strict=True)):
            if before is not None and before != after:
                sizes[InputAxis(placeholder, axis, before)] = after
    affected = walks.downstream(new_shapes)
    ends = [end for end in ends if end in affected] if ends else _sinks(affected)
    if not ends:
        return Resized()
    try:
        plan, batched_inputs = trace(sizes, ends)
        edited = plan.apply()
    except ResizeError as error:
        old_shapes = [f"{node}{shapes.show(node.output.shape)}" for node in new_shapes]
        raise SurgeryError(
            f"A fixed size of {listing(old_shapes)} cannot change: {error}. Leave that node out "
            "with --inputs or --outputs, or export the model again at the new shape."
        ) from error
    return Resized(edited, [node for node in ends[0].graph if node in batched_inputs])


def _sinks(nodes: Mapping[Node, None]) -> list[Node]:
    return [node for node in nodes if not node.has_consumers]


def _require_same_rank(placeholder: Node, shape: Shape) -> None:
    """Refuses another rank, unless no node counts the axes of the input."""
    old = placeholder.output.shape
    if old is None or shape is None or len(old) == len(shape):
        return

    free_ops = walks.PASSING | kinds.ELEMENTWISE

    def following(node: Node) -> list[Node]:
        return node.consumers if node is placeholder or node.op in free_ops else []

    has_same_rows = old[:1] == shape[:1] and _have_same_count(old[1:], shape[1:])
    can_reshape = has_same_rows or _have_same_count(old, shape)
    for node in walks.reach([placeholder], following):
        is_free = node.op in free_ops or (node.op == "Reshape" and can_reshape)
        if node is not placeholder and not is_free:
            raise SurgeryError(
                f"'{placeholder}' has the shape {shapes.show(old)}, and '{node}' ({node.op}) "
                f"depends on that rank. Give --input-shape {len(old)} sizes."
            )


def _have_same_count(a: Shape, b: Shape) -> bool:
    return shapes.size(a) is not None and shapes.size(a) == shapes.size(b)
