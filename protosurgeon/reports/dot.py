"""Describes boxes of nodes, and the edges between them, in Graphviz's DOT language."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.reports.grouping import Box
from protosurgeon.support import terminal
from protosurgeon.support.wording import count

_STYLES = (
    'graph [fontname="Helvetica", fontsize=11, ranksep=0.25, color="#9ca3af", style=rounded, '
    "labeljust=l]",
    'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", color="#6b7280", '
    "height=0.3]",
    'edge [fontname="Helvetica", fontsize=9, color="#6b7280", fontcolor="#4b5563", arrowsize=0.6]',
)
_FILLS = {
    "node": "#f3f4f6",
    "scope": "#dbeafe",
    "marked": "#fef9c3",
    "added": "#bbf7d0",
    "removed": "#fecaca",
    "changed": "#fed7aa",
}
_SHADE_HUE = 0.05
_FULL_SATURATION = 0.75
_REMOVED_EDGE = 'color="#ef4444", style=dashed'
_CONTROL_EDGE = "style=dotted"
_BLAND_OPS = ("Const", "Identity", "ReadVariableOp", "NoOp")
_LAYER_OPS = kinds.WITH_WEIGHTS | kinds.WHILES
_OPS_PER_LABEL = 3
_CAPTIONS_PER_LABEL = 3


class Shade(NamedTuple):
    """Says what a box costs."""

    text: str
    darkness: float
    """This is 0 for a box that costs nothing, and 1 for the costliest."""


Shader: TypeAlias = Callable[[Mapping[Box, list[Node]]], Mapping[Box, Shade]]


class _Vertex(NamedTuple):
    """Holds what is drawn of one box."""

    number: int
    name: str
    contents: list[str]
    fill: str


def describe(
    graph: Graph,
    boxes: Mapping[Box, list[Node]],
    statuses: Mapping[Node, str],
    marked: Collection[Node],
    captions: Mapping[Node, str],
    shades: Mapping[Box, Shade],
) -> str:
    """Returns the text of a .dot file. A status is "added", "removed" or "changed"."""
    by_scope: dict[str, list[_Vertex]] = {}
    for number, (box, members) in enumerate(boxes.items()):
        name = members[0].name if len(members) == 1 else box.name
        scope = name.partition("/")[0] if "/" in name else ""
        fill = _FILLS[_role(members, statuses, marked)]
        contents = [_contents(members), *_caption_lines(members, captions)]
        if shade := shades.get(box):
            fill = f"{_SHADE_HUE} {shade.darkness * _FULL_SATURATION:.3f} 1"
            contents.append(shade.text)
        by_scope.setdefault(scope, []).append(_Vertex(number, name, contents, fill))

    lines = ["digraph {", *_STYLES]
    for index, (scope, vertices) in enumerate(by_scope.items()):
        lines += _cluster(index, scope, vertices)
    edges = _Edges(graph, list(boxes.values()), statuses)
    lines += [f"n{start} -> n{end} [{style}]" for (start, end), style in edges.styles.items()]
    lines.append("}")
    return "\n".join(lines)


def _role(members: Sequence[Node], statuses: Mapping[Node, str], marked: Collection[Node]) -> str:
    """Returns what a box's color is to show."""
    member_statuses = {statuses.get(node) for node in members}
    if len(member_statuses) > 1:
        return "changed"
    if status := member_statuses.pop():
        return status
    if members[0] in marked:
        return "marked"
    return "scope" if len(members) > 1 else "node"


def _contents(members: Sequence[Node]) -> str:
    """Returns the op of a single node, or a phrase such as `12 nodes: Conv2D, Relu`."""
    if len(members) == 1:
        return members[0].op
    size = count(len(members), "node")
    op_counts = Counter(node.op for node in members if node.op not in _BLAND_OPS)
    by_frequency = [op for op, _ in op_counts.most_common()]
    layers_first = sorted(by_frequency, key=lambda op: op not in _LAYER_OPS)
    common_ops = layers_first[:_OPS_PER_LABEL]
    return f"{size}: {', '.join(common_ops)}" if common_ops else size


def _caption_lines(members: Sequence[Node], captions: Mapping[Node, str]) -> list[str]:
    """Returns a line for each of a box's first captions, and one that counts the rest."""
    phrases = [captions[node] for node in members if node in captions]
    lines = phrases[:_CAPTIONS_PER_LABEL]
    if len(phrases) > len(lines):
        lines.append(f"and {len(phrases) - len(lines):,} more")
    return lines


def _cluster(index: int, scope: str, vertices: Sequence[_Vertex]) -> Iterator[str]:
    """Yields the boxes of one top-level scope, in a frame if there are several."""
    is_framed = bool(scope) and len(vertices) > 1
    yield f"subgraph cluster_{index} {{ label={_quoted(scope)}" if is_framed else "{"
    for vertex in vertices:
        name = vertex.name.removeprefix(f"{scope}/") if is_framed else vertex.name
        label = _quoted(name, *vertex.contents)
        yield f'n{vertex.number} [label={label}, fillcolor="{vertex.fill}"]'
    yield "}"


class _Edges:
    """Collects the edges between boxes. `styles` has one for each pair of box numbers."""

    def __init__(
        self, graph: Graph, boxes: Sequence[list[Node]], statuses: Mapping[Node, str]
    ) -> None:
        self.styles: dict[tuple[int, int], str] = {}
        self._graph = graph
        self._numbers = {node: number for number, members in enumerate(boxes) for node in members}
        for node in self._numbers:
            if statuses.get(node) == "removed":
                self._add_removed_edges(node)
            else:
                self._add_inputs(node)

    def _add_inputs(self, node: Node) -> None:
        for reference in node.header.input:
            name, port = names.split(reference)
            producer = node.graph.get(name)
            edge = self._edge(producer, node) if producer else None
            if producer is None or edge is None:
                continue
            if port == names.CONTROL:
                self.styles.setdefault(edge, _CONTROL_EDGE)
            else:
                self.styles[edge] = _tensor_label(Tensor(producer, port))

    def _add_removed_edges(self, node: Node) -> None:
        edges = [self._edge(producer, node) for producer in node.producers]
        edges += [self._edge(node, consumer) for consumer in node.consumers]
        for edge in edges:
            if edge:
                self.styles.setdefault(edge, _REMOVED_EDGE)

    def _edge(self, producer: Node, consumer: Node) -> tuple[int, int] | None:
        """Returns the numbers of two nodes' boxes, if both are drawn and they are not one."""
        start = self._number(producer)
        end = self._number(consumer)
        if start is None or end is None or start == end:
            return None
        return start, end

    def _number(self, node: Node) -> int | None:
        """Finds a node's box. A removed node's neighbor is drawn as its namesake that remains."""
        drawn = node if node in self._numbers else self._graph.get(node.name)
        return self._numbers.get(drawn) if drawn else None


def _tensor_label(tensor: Tensor) -> str:
    shape = "" if tensor.shape is None else shapes.show(tensor.shape)
    return "label=" + _quoted(f" {tensor.dtype or ''}{shape}")


def _quoted(title: str, *others: str) -> str:
    """Returns a label with these lines, less any that repeats the title."""
    lines = [title, *(line for line in others if line != title)]
    escaped = [_escaped(line) for line in lines]
    return '"' + "\\n".join(escaped) + '"'


def _escaped(line: str) -> str:
    """Keeps text as text. Graphviz reads backslashes and HTML entities even between quotes."""
    line = terminal.printable(terminal.shortened(line))
    return line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
