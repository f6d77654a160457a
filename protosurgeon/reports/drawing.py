"""A picture of a model, through Graphviz."""

from __future__ import annotations

import subprocess
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds, shapes
from protosurgeon.reports.diff import compare
from protosurgeon.support import terminal
from protosurgeon.support.files import replacing
from protosurgeon.support.wording import count, listing

SUFFIXES = (".svg", ".png", ".dot")
COMFORTABLE_BOXES = 45
MAX_BOXES = 1500

_FILLS = {
    "": "#f3f4f6",
    "scope": "#dbeafe",
    "port": "#fef9c3",
    "added": "#bbf7d0",
    "removed": "#fecaca",
    "changed": "#fed7aa",
}
_REMOVED_EDGE = 'color="#ef4444", style=dashed'
_BLAND_OPS = ("Const", "Identity", "ReadVariableOp", "NoOp")


@dataclass(frozen=True)
class Drawing:
    """It shows as a picture in a notebook."""

    dot: str
    boxes: int

    @property
    def svg(self) -> str:
        """The picture, as the text of an SVG file."""
        return self.render("svg").decode()

    def _repr_svg_(self) -> str:
        return self.svg

    def render(self, format: str) -> bytes:
        if format == "dot":
            return self.dot.encode()
        try:
            done = subprocess.run(
                ["dot", f"-T{format}"], input=self.dot.encode(), capture_output=True, timeout=120
            )
        except FileNotFoundError as error:
            raise SurgeryError(
                "Drawing needs Graphviz: apt install graphviz, or brew install graphviz. Or write a .dot."
            ) from error
        except subprocess.TimeoutExpired as error:
            raise SurgeryError(
                "Graphviz takes too long on this. Draw less with --depth or --around."
            ) from error
        if done.returncode:
            raise SurgeryError(
                f"Graphviz failed: {done.stderr.decode(errors='replace').strip()[:200]}"
            )
        return done.stdout

    def save(self, path: Path) -> None:
        if path.suffix.lower() not in SUFFIXES:
            raise SurgeryError(
                f"A picture's name must end in {listing(SUFFIXES, last='or')}, unlike '{path}'."
            )
        picture = self.render(path.suffix.lower()[1:])
        with replacing(path) as file:
            file.write(picture)


def draw(
    model: Model, depth: int | None, around: Sequence[Node], radius: int, against: Model | None
) -> Drawing:
    status: dict[Node, str] = {}
    if against:
        for change in compare(against, model).changes:
            node = (against if change.kind == "removed" else model).graph.get(change.node)
            if node and not change.function:
                status[node] = change.kind if change.kind in ("added", "removed") else "changed"
    nodes = _near(around, radius) if around else _main_path(model, status)
    ports = {
        model.graph[name]
        for name in (*model.likely_inputs().values(), *model.likely_outputs().values())
    }
    box_of = _grouping(nodes, depth or (10**9 if around else None), alone={*ports, *around})
    boxes: dict[str, list[Node]] = {}
    for node in nodes:
        boxes.setdefault(box_of[node], []).append(node)
    if len(boxes) > MAX_BOXES:
        raise SurgeryError(
            f"{len(boxes):,} boxes would not be legible. Draw less with --depth or --around."
        )
    return Drawing("\n".join(_dot(model, boxes, status, ports | set(around))), len(boxes))


def _near(nodes: Sequence[Node], radius: int) -> list[Node]:
    found = dict.fromkeys(nodes)
    above, below = nodes, nodes
    for _ in range(radius):
        above = list(dict.fromkeys(source for node in above for source in node.producers))
        below = list(dict.fromkeys(reader for node in below for reader in node.consumers))
        found |= dict.fromkeys([*above, *below])
    return list(found)


def _main_path(model: Model, status: Mapping[Node, str]) -> list[Node]:
    """What lies between inputs and outputs, and what changed. Weights and training would crowd that out."""
    graph = model.graph
    inputs = [graph[name] for name in model.likely_inputs().values()]
    needed = walks.upstream(graph[name] for name in model.likely_outputs().values()) or graph
    fed = walks.downstream(
        [*inputs, *(node for node in graph if node.op.startswith(kinds.PIPELINE_ENDS))]
    )
    path = [node for node in graph if node in needed and node in fed] or list(needed)
    return list(dict.fromkeys([*inputs, *path, *status]))


def _grouping(nodes: Sequence[Node], depth: int | None, alone: Collection[Node]) -> dict[Node, str]:
    """The box of each node. Without a depth, the finest grouping that is comfortable to read."""

    def by(shorten: Callable[[str], str]) -> dict[Node, str]:
        return {node: f"{node.name}\0" if node in alone else shorten(node.name) for node in nodes}

    def by_scopes(levels: int) -> dict[Node, str]:
        return by(lambda name: "/".join(name.split("/")[:levels]))

    if depth:
        return by_scopes(depth)
    best = by_scopes(1)
    for levels in range(2, 8):
        finer = by_scopes(levels)
        if len(set(finer.values())) > COMFORTABLE_BOXES:
            if len(set(best.values()) - {f"{node.name}\0" for node in alone}) > 3:
                break
            return _by_stems(finer)
        best = finer
    return best if len(set(best.values())) <= COMFORTABLE_BOXES else _by_stems(best)


def _by_stems(boxes: dict[Node, str]) -> dict[Node, str]:
    """Keras has few scopes, but names such as conv2_block1_3_bn, whose beginnings group as well."""
    for words in (3, 2, 1):
        stems = {}
        for node, box in boxes.items():
            scope, slash, own = box.rpartition("/")
            stem = "_".join(own.split("_")[:words])
            stems[node] = box if box.endswith("\0") or stem == own else f"{scope}{slash}{stem}_*"
        if len(set(stems.values())) <= COMFORTABLE_BOXES:
            return (
                stems
                if len(set(stems.values())) > 8 or len(set(boxes.values())) > MAX_BOXES
                else boxes
            )
    return boxes


def _dot(
    model: Model,
    boxes: Mapping[str, list[Node]],
    status: Mapping[Node, str],
    marked: Collection[Node],
) -> Iterator[str]:
    yield "digraph {"
    yield 'graph [fontname="Helvetica", fontsize=11, ranksep=0.25, color="#9ca3af", style=rounded, labeljust=l]'
    yield 'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", color="#6b7280", height=0.3]'
    yield 'edge [fontname="Helvetica", fontsize=9, color="#6b7280", fontcolor="#4b5563", arrowsize=0.6]'
    clusters: dict[str, list[tuple[int, str, str, str, str]]] = {}
    for number, (name, members) in enumerate(boxes.items()):
        states = {status.get(node, "") for node in members}
        state = states.pop() if len(states) == 1 else "changed"
        fill = _FILLS[
            state or ("port" if members[0] in marked else "scope" if len(members) > 1 else "")
        ]
        name = members[0].name if len(members) == 1 else name.rstrip("\0")
        scope, _, own = name.partition("/") if "/" in name else ("", "", name)
        clusters.setdefault(scope, []).append((number, own, name, _ops(members), fill))
    for index, (scope, own_boxes) in enumerate(clusters.items()):
        is_framed = bool(scope) and len(own_boxes) > 1
        yield f"subgraph cluster_{index} {{ label={_quoted(scope)}" if is_framed else "{"
        for number, own, name, ops, fill in own_boxes:
            yield f'n{number} [label={_quoted(own if is_framed else name, ops)}, fillcolor="{fill}"]'
        yield "}"
    yield from _edges(model, list(boxes.values()), status)
    yield "}"


def _ops(members: Sequence[Node]) -> str:
    if len(members) == 1:
        return members[0].op
    ops = [
        op
        for op, _ in Counter(node.op for node in members if node.op not in _BLAND_OPS).most_common(
            3
        )
    ]
    return f"{count(len(members), 'node')}{': ' if ops else ''}{', '.join(ops)}"


def _edges(model: Model, boxes: Sequence[list[Node]], status: Mapping[Node, str]) -> Iterable[str]:
    number_of = {node: number for number, members in enumerate(boxes) for node in members}
    edges: dict[tuple[int | None, int | None], str] = {}

    def number(node: Node) -> int | None:
        """A removed node's neighbour is drawn as the node of that name that is still there."""
        twin = node if node in number_of else model.graph.get(node.name)
        return number_of.get(twin) if twin else None

    for node, target in number_of.items():
        for name, port in map(names.split, node.proto.input[:]):
            source = node.graph.get(name)
            if source is None or (start := number(source)) in (None, target):
                continue
            if status.get(node) == "removed":
                edges.setdefault((start, target), _REMOVED_EDGE)
            elif port == names.CONTROL:
                edges.setdefault((start, target), "style=dotted")
            else:
                tensor = Tensor(source, port)
                shape = "" if tensor.shape is None else shapes.show(tensor.shape)
                edges[start, target] = "label=" + _quoted(f" {tensor.dtype or ''}{shape}")
        for end in map(number, node.consumers if status.get(node) == "removed" else ()):
            if end not in (None, target):
                edges.setdefault((target, end), _REMOVED_EDGE)
    return (f"n{start} -> n{end} [{style}]" for (start, end), style in edges.items())


def _quoted(*lines: str) -> str:
    """Text stays text: Graphviz reads backslashes and HTML entities even between quotes."""
    plain = (terminal.printable(terminal.shortened(line)) for line in dict.fromkeys(lines))
    return (
        '"'
        + "\\n".join(
            line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in plain
        )
        + '"'
    )
