"""Keeps edits valid inside TensorFlow 1 while loops, where all inputs of a node must share a frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph


_FLOW = kinds.ENTERS | kinds.SWITCHES


@dataclass(frozen=True)
class Loop:
    frame_name: str
    parallel_iterations: int = field(compare=False)
    """The Enters of one loop need not agree on it."""


Frame: TypeAlias = tuple[Loop, ...]
"""The loops around a tensor, outermost first."""


class Frames:
    """No valid edit moves a node with inputs to another frame, so answers are kept across edits."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._flow_ops: set[str] | None = None
        self._known: dict[Node, Frame] = {}

    def notice(self, changed: Node) -> None:
        self._known.pop(changed, None)
        if self._flow_ops is not None and changed.proto.op in _FLOW:
            self._flow_ops.add(changed.proto.op)

    def _has(self, ops: frozenset[str]) -> bool:
        if self._flow_ops is None:
            self._flow_ops = {node.proto.op for node in self._graph.index.order} & _FLOW
        return not ops.isdisjoint(self._flow_ops)

    @property
    def has_branches(self) -> bool:
        """Whether the graph has, or had, any TensorFlow 1 control flow."""
        return self._has(_FLOW)

    def of(self, node: Node) -> Frame:
        """The frame of a node's outputs."""
        path: dict[Node, None] = {}
        above: Node | None = node if self._has(kinds.ENTERS) else None
        while above and above not in self._known and above not in path:
            path[above] = None
            sources = filter(
                None, (self._graph.get(names.node_of(edge)) for edge in above.proto.input)
            )
            above = next(
                (source for source in sources if source.op not in kinds.NEXT_ITERATIONS), None
            )
        frame = self._known.get(above, ()) if above else ()
        for step in reversed(path):
            if step.op in kinds.ENTERS:
                frame = (
                    *frame,
                    Loop(step.attrs.get("frame_name"), step.attrs["parallel_iterations"]),
                )
            elif step.op in kinds.EXITS:
                frame = frame[:-1]
            self._known[step] = frame
        return frame

    def align(self, tensors: Sequence[Tensor], reader: Node | None = None) -> list[Tensor]:
        """The tensors, brought into the innermost of their frames and the reader's."""
        if not self._has(kinds.ENTERS):
            return list(tensors)
        members = [tensor.node for tensor in tensors] + (reader.producers[:1] if reader else [])
        anchor = max(members, key=lambda node: len(self.of(node)), default=None)
        if anchor is None or not self.of(anchor):
            return list(tensors)
        if (
            reader
            and self._graph.is_read(reader)
            and len(members) > len(tensors)
            and len(self.of(members[-1])) < len(self.of(anchor))
        ):
            raise SurgeryError(
                f"'{anchor.name}' lies inside a while loop, where '{reader.name}' cannot read it."
            )
        return [self.bring(tensor, anchor) for tensor in tensors]

    def bring(self, tensor: Tensor, anchor: Node) -> Tensor:
        """The tensor as it is read in the frame of a node's outputs."""
        node, own, wanted = tensor.node, self.of(tensor.node), self.of(anchor)
        if own != wanted[: len(own)]:
            raise SurgeryError(
                f"'{tensor}' lies inside the while loop '{own[-1].frame_name}', and '{anchor}' does not."
            )
        if (
            len(own) < len(wanted)
            and node.op == "Const"
            and not node.proto.input
            and not self._graph.is_read(node)
        ):
            node.controls = [anchor]
            return tensor
        for loop in wanted[len(own) :]:
            name = self._graph.unique_name(f"{node.name}/Enter")
            tensor = self._graph.add(
                "Enter", tensor, name=name, is_constant=True, **asdict(loop)
            ).output
        return tensor
