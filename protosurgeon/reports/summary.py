"""What a model is, on one screen."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from protosurgeon.graph import attrs
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.versions import declared_shape
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape
from protosurgeon.support import terminal
from protosurgeon.support.wording import count

Row = TypeVar("Row")

_ROWS = 4
_WIDTH = 100


@dataclass(frozen=True)
class Port:
    """An input or output of a model."""

    name: str
    op: str
    dtype: str | None
    shape: Shape


@dataclass
class Weights:
    parameters: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class NodeDetail:
    name: str
    op: str
    inputs: list[str]
    attrs: dict[str, str]
    device: str


@dataclass(frozen=True)
class Summary:
    """What `inspect` finds. `str()` gives the screen; the fields hold everything."""

    path: str | None
    format: str
    producer: int
    node_count: int
    inputs: list[Port]
    outputs: list[Port]
    ops: dict[str, int]
    weights: Weights
    scopes: dict[str, Weights]
    functions: list[str]
    devices: dict[str, int]
    unknown_ops: list[str]
    signatures: dict[str, dict[str, list[str]]]
    variables: list[Port]
    """The graph's variables or, where there is no graph, the checkpoint's tensors."""
    nodes: list[NodeDetail] | None

    def __str__(self) -> str:
        return terminal.lines(self._overview() if self.nodes is None else _listing(self.nodes))

    def _overview(self) -> Iterable[str]:
        title = f"{terminal.shortened(self.path, 50)}: " if self.path else ""
        if self.variables and not self.node_count:
            yield f"{title}a checkpoint without a graph"
            yield from _section("Tensors", self.variables, _port_row, rows=20)
            return
        yield f"{title}{self.format}, producer {self.producer}, {count(self.node_count, 'node')}"
        yield from _section("Inputs", self.inputs, _port_row)
        yield from _section("Outputs", self.outputs, _port_row)
        total = f"Weights: {count(self.weights.parameters, 'parameter')}, {terminal.byte_size(self.weights.bytes)}"
        yield from (
            _section(total, list(self.scopes.items()), _weights_row) if self.scopes else [total]
        )
        yield _one_line("Ops", [f"{op} {number:,}" for op, number in self.ops.items()])
        extras = {
            "Signatures": list(self.signatures),
            "Variables": [_brief(port) for port in self.variables],
            "Functions": self.functions,
            "Devices": list(self.devices),
            "Unknown ops": self.unknown_ops,
        }
        yield from (_one_line(title, items) for title, items in extras.items() if items)


def summarize(model: Model, selected: Sequence[Node] | None = None) -> Summary:
    graph = model.graph
    protos = [node.proto for node in graph]
    protos += [proto for function in graph.library.values() for proto in function.node_protos()]
    ops = dict(Counter(proto.op for proto in protos).most_common())
    weights = {
        node.name: _weights(node)
        for node in graph
        if node.op == "Const" or node.op in kinds.VARIABLES
    }
    for function in graph.library.values():
        inner = (proto for proto in function.node_protos() if proto.op == "Const")
        weights |= {
            f"(functions)/{function.name}/{proto.name}": Weights(*constants.measure(proto))
            for proto in inner
        }

    def ports(tensors: Mapping[str, str]) -> list[Port]:
        found = {key: graph.tensor(name) for key, name in tensors.items()}
        return [
            Port(key, tensor.node.op, tensor.dtype, tensor.shape) for key, tensor in found.items()
        ]

    return Summary(
        path=str(model.origin.path) if model.origin.path else None,
        format=model.origin.format,
        producer=graph.versions.producer,
        node_count=len(graph),
        inputs=ports(model.likely_inputs()),
        outputs=ports(model.likely_outputs()),
        ops=ops,
        weights=_total(weights.values()),
        scopes=_by_scope(weights),
        functions=list(graph.library),
        devices=dict(Counter(proto.device for proto in protos if proto.device).most_common()),
        unknown_ops=sorted(op for op in ops if graph.library.is_custom(op)),
        signatures={
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in model.collections.signatures.items()
        },
        variables=_variables(model),
        nodes=None if selected is None else list(map(_detail, selected)),
    )


def _variables(model: Model) -> list[Port]:
    if model.weights.checkpoint and not len(model.graph):
        return [
            Port(key, "", DType.of(dtype), shape)
            for key, (dtype, shape) in model.weights.checkpoint.entries.items()
        ]
    return [
        Port(node.name, node.op, node.attrs.get("dtype"), declared_shape(node))
        for node in model.variables
    ]


def _brief(port: Port) -> str:
    return f"{port.name} {shapes.show(port.shape)}"


def _weights(node: Node) -> Weights:
    if node.op == "Const":
        return Weights(*constants.measure(node.proto))
    size = shapes.size(declared_shape(node)) or 0
    return Weights(size, size * DType.of(node.attrs.get("dtype", 0)).itemsize)


def _total(weights: Iterable[Weights]) -> Weights:
    total = Weights()
    for item in weights:
        total.parameters += item.parameters
        total.bytes += item.bytes
    return total


def _by_scope(weights: Mapping[str, Weights]) -> dict[str, Weights]:
    """Grouped by the first scope in which the real weights differ, heaviest first."""
    large = [name for name, item in weights.items() if item.parameters > 16]
    common = os.path.commonprefix(large)  # noqa: RUF071 (names, not paths)
    common = common[: common.rfind("/") + 1]
    groups: dict[str, list[Weights]] = {}
    for name, item in weights.items():
        prefix = common if name.startswith(common) else ""
        groups.setdefault(prefix + name[len(prefix) :].partition("/")[0], []).append(item)
    totals = {scope: _total(items) for scope, items in groups.items()}
    return dict(sorted(totals.items(), key=lambda item: -item[1].bytes))


def _detail(node: Node) -> NodeDetail:
    shown = {name: attrs.show(node.proto.attr[name]) for name in node.attrs}
    return NodeDetail(node.name, node.op, node.proto.input[:], shown, node.device)


def _listing(nodes: Iterable[NodeDetail]) -> Iterable[str]:
    for node in nodes:
        yield f"{node.name} = {node.op}({', '.join(node.inputs)}){f' on {node.device}' if node.device else ''}"
        if node.attrs:
            yield "    " + ", ".join(f"{name}={value}" for name, value in node.attrs.items())


def _section(
    title: str, items: Sequence[Row], row: Callable[[Row], list[str]], rows: int = _ROWS
) -> list[str]:
    if not items:
        return [f"{title}: none"]
    more = f" (the first {rows} of {len(items):,}; --json has all)" if len(items) > rows else ""
    return [title + more, *terminal.table([row(item) for item in items[:rows]])]


def _port_row(port: Port) -> list[str]:
    op = "" if port.op == "Placeholder" else port.op
    return [terminal.shortened(port.name, 50), port.dtype or "?", shapes.show(port.shape), op]


def _weights_row(item: tuple[str, Weights]) -> list[str]:
    return [
        terminal.shortened(item[0]),
        f"{item[1].parameters:>11,}",
        f"{terminal.byte_size(item[1].bytes):>9}",
    ]


def _one_line(title: str, items: Sequence[str]) -> str:
    line = f"{title}: {terminal.shortened(items[0]) if items else 'none'}"
    for index, item in enumerate(items[1:], 1):
        if len(line) + len(item) > _WIDTH - 18:
            return f"{line} and {len(items) - index:,} more"
        line += f", {item}"
    return line
