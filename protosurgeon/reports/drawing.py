"""Draws a picture of a model, through Graphviz."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.reports import dot, grouping, inside
from protosurgeon.reports.comparing.models import changes_between
from protosurgeon.reports.kernels import kernels_of
from protosurgeon.support.arguments import require
from protosurgeon.support.files import replacing
from protosurgeon.support.paths import PathLike, as_path
from protosurgeon.support.wording import listing, not_found

SUFFIXES = (".svg", ".png", ".dot")

_GRAPHVIZ_TIMEOUT_SECONDS = 120
_QUOTED_ERROR_LENGTH = 200
_DRAW_LESS = "Draw less with --depth or --around."


@dataclass(frozen=True)
class Drawing:
    """A picture of a model, which a notebook displays inline."""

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
        require("format", format, str)
        if f".{format}" not in SUFFIXES:
            raise not_found("format", format, (suffix[1:] for suffix in SUFFIXES))
        source = self.dot.encode()
        return source if format == "dot" else _run_graphviz(source, format)

    def save(self, path: PathLike) -> None:
        """Writes the picture in the format of the path's suffix."""
        require("path", path, PathLike)
        path = as_path(path)
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise SurgeryError(
                f"Cannot write a picture to '{path}'. "
                f"The name must end in {listing(SUFFIXES, last='or')}."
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
        raise SurgeryError(
            f"Graphviz takes too long to lay out this graph. {_DRAW_LESS}"
        ) from error
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()
        raise SurgeryError(f"Graphviz failed: {complaint[:_QUOTED_ERROR_LENGTH]}")
    return done.stdout


def draw(
    model: Model,
    depth: int | None,
    around: Sequence[str],
    radius: int,
    against: Model | None,
    shade: dot.Shader | None = None,
) -> Drawing:
    """Draws the main path or what lies around some nodes.

    It colors what differs from another model, or else shades each box by its cost.
    """
    model, centers, statuses = _subject(model, around, against)
    nodes = _neighborhood(centers, radius) if around else _main_path(model, statuses)
    endpoints = [*model.likely_inputs().values(), *_output_names(model)]
    marked = {*centers, *(model.graph[name] for name in endpoints)}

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
    captions = _captions(model, nodes)
    shades = shade(boxes) if shade else {}
    return Drawing(dot.describe(model.graph, boxes, statuses, marked, captions, shades), len(boxes))


class _Subject(NamedTuple):
    """Holds the model to draw, the nodes to draw around, and the status of those that differ."""

    model: Model
    centers: list[Node]
    statuses: dict[Node, str]


def _subject(model: Model, around: Sequence[str], against: Model | None) -> _Subject:
    """Opens the models' calls, unless `around` names a node that this removes, such as a call."""
    opened = inside.opened(model)
    node_names = [names.node_of(name) for name in around]
    if any(name in model.graph and name not in opened.graph for name in node_names):
        centers = [model.graph[name] for name in model.resolve(around).values()]
        return _Subject(model, centers, _statuses(against, model) if against else {})

    earlier = inside.opened(against) if against else None
    statuses = _statuses(earlier, opened) if earlier else {}
    by_long_name = {name: opened.graph[name] for name in node_names if name in opened.graph}
    if opened is not model:
        inside.drop_call_scopes(opened.graph)
    if earlier and earlier is not against:
        inside.drop_call_scopes(earlier.graph)
    others = opened.resolve(name for name in around if names.node_of(name) not in by_long_name)
    centers = [*by_long_name.values(), *(opened.graph[name] for name in others.values())]
    return _Subject(opened, centers, statuses)


def _captions(model: Model, nodes: Iterable[Node]) -> dict[Node, str]:
    """Returns the kernel of each layer, and the key of each input and output that has one."""
    phrases = {node: [kernel] for node, kernel in kernels_of(nodes, _fed(model)).items()}
    for side, endpoints in (("input", model.inputs), ("output", model.outputs)):
        for key, name in endpoints.items():
            if names.canonical(key) != names.canonical(name):
                phrases.setdefault(model.graph[name], []).append(f"{side} '{key}'")
    return {node: ", ".join(parts) for node, parts in phrases.items()}


def _statuses(old: Model, new: Model) -> dict[Node, str]:
    """Says of each node that differs whether it was added, removed or changed."""
    statuses = {}
    for change in changes_between(old, new):
        if change.caller:
            outermost_caller = new.graph.get(change.caller.partition("(")[0])
            if outermost_caller:
                statuses[outermost_caller] = "changed"
        elif change.kind == "removed":
            statuses[old.graph[change.node]] = "removed"
        elif change.kind != "signature":
            statuses[new.graph[change.node]] = "added" if change.kind == "added" else "changed"
    return statuses


def _output_names(model: Model) -> list[str]:
    """Returns the model's outputs, or those of all its signatures where none is the main one."""
    declared = list(model.outputs.values()) or model.interface.output_names()
    return declared or list(model.likely_outputs().values())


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
    outputs = [graph[name] for name in _output_names(model)]
    needed = walks.upstream(outputs) or graph
    fed = _fed(model)
    path = [node for node in graph if node in needed and node in fed]
    return _distinct([*inputs, *(path or needed), *changed])


def _fed(model: Model) -> dict[Node, None]:
    """Returns the nodes that depend on an input, or on a batch from an input pipeline."""
    graph = model.graph
    inputs = [graph[name] for name in model.likely_inputs().values()]
    pipeline_ends = [node for node in graph if node.op.startswith(kinds.PIPELINE_ENDS)]
    return walks.downstream([*inputs, *pipeline_ends])


def _distinct(nodes: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys(nodes))
