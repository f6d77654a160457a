"""Draws a picture of a model, through Graphviz."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.reports import dot, grouping
from protosurgeon.reports.diff import compare
from protosurgeon.support.files import replacing
from protosurgeon.support.wording import listing

SUFFIXES = (".svg", ".png", ".dot")

_GRAPHVIZ_TIMEOUT_SECONDS = 120
_QUOTED_ERROR_LENGTH = 200
_DRAW_LESS = "Draw less with --depth or --around."


@dataclass(frozen=True)
class Drawing:
    """A picture of a model, which a notebook shows as such."""

    dot: str
    """The picture in Graphviz's language."""
    boxes: int
    """The number of nodes and collapsed scopes in the picture."""

    @property
    def svg(self) -> str:
        """The picture, as the text of an SVG file."""
        return self.render("svg").decode()

    def _repr_svg_(self) -> str:
        return self.svg

    def render(self, format: str) -> bytes:
        """Returns the content of a picture file: "svg", "png" or "dot"."""
        source = self.dot.encode()
        return source if format == "dot" else _run_graphviz(source, format)

    def save(self, path: Path) -> None:
        """Writes the picture in the format of the path's suffix."""
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise SurgeryError(
                f"A picture's name must end in {listing(SUFFIXES, last='or')}, unlike '{path}'."
            )
        picture = self.render(suffix.removeprefix("."))
        with replacing(path) as file:
            file.write(picture)


def _run_graphviz(source: bytes, format: str) -> bytes:
    command = ["dot", f"-T{format}"]
    try:
        done = subprocess.run(
            command, input=source, capture_output=True, timeout=_GRAPHVIZ_TIMEOUT_SECONDS
        )
    except FileNotFoundError as error:
        raise SurgeryError(
            "Drawing needs Graphviz: apt install graphviz, or brew install graphviz. "
            "Or write a .dot."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise SurgeryError(f"Graphviz takes too long on this. {_DRAW_LESS}") from error
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()
        raise SurgeryError(f"Graphviz failed: {complaint[:_QUOTED_ERROR_LENGTH]}")
    return done.stdout


def draw(
    model: Model, depth: int | None, around: Sequence[Node], radius: int, against: Model | None
) -> Drawing:
    """Draws the main path or what lies around some nodes, and colors what differs from a model."""
    statuses = _statuses(against, model) if against else {}
    nodes = _neighborhood(around, radius) if around else _main_path(model, statuses)
    endpoints = [*model.likely_inputs().values(), *model.likely_outputs().values()]
    marked = {*around, *(model.graph[name] for name in endpoints)}

    if depth:
        box_of = grouping.by_scopes(nodes, depth, alone=marked)
    elif around:
        box_of = grouping.ungrouped(nodes)
    else:
        box_of = grouping.comfortable(nodes, alone=marked)
    boxes: dict[grouping.Box, list[Node]] = {}
    for node, box in box_of.items():
        boxes.setdefault(box, []).append(node)
    if len(boxes) > grouping.MAX_BOXES:
        raise SurgeryError(f"{len(boxes):,} boxes would not be legible. {_DRAW_LESS}")
    return Drawing(dot.describe(model.graph, boxes, statuses, marked), len(boxes))


def _statuses(old: Model, new: Model) -> dict[Node, str]:
    """Says of each node that differs whether it was added, removed or changed."""
    statuses = {}
    for change in compare(old, new).changes:
        graph = old.graph if change.kind == "removed" else new.graph
        node = graph.get(change.node)
        if node and not change.function:
            statuses[node] = change.kind if change.kind in ("added", "removed") else "changed"
    return statuses


def _neighborhood(centers: Sequence[Node], radius: int) -> list[Node]:
    """Returns the nodes that are at most `radius` edges upstream or downstream of the centers."""
    found = list(centers)
    upstream = centers
    downstream = centers
    for _ in range(radius):
        upstream = _distinct(producer for node in upstream for producer in node.producers)
        downstream = _distinct(consumer for node in downstream for consumer in node.consumers)
        found = _distinct([*found, *upstream, *downstream])
    return found


def _main_path(model: Model, changed: Iterable[Node]) -> list[Node]:
    """Returns what lies between inputs and outputs, and what changed.

    Weights and training nodes are left out, since they would crowd out the rest.
    """
    graph = model.graph
    inputs = [graph[name] for name in model.likely_inputs().values()]
    outputs = [graph[name] for name in model.likely_outputs().values()]
    pipeline_ends = [node for node in graph if node.op.startswith(kinds.PIPELINE_ENDS)]
    needed = walks.upstream(outputs) or graph
    fed = walks.downstream([*inputs, *pipeline_ends])
    path = [node for node in graph if node in needed and node in fed]
    return _distinct([*inputs, *(path or needed), *changed])


def _distinct(nodes: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys(nodes))
