"""Says what a model is, on one screen."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import attrs
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.versions import declared_shape
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape
from protosurgeon.reports import inside
from protosurgeon.reports.optimizers import optimizer_variables
from protosurgeon.reports.selection import nodes_like
from protosurgeon.support import terminal
from protosurgeon.support.wording import count

Item = TypeVar("Item")

_SECTION_ROWS = 4
_CHECKPOINT_ROWS = 20
_NAME_WIDTH = 50
_LIST_WIDTH = 82
"""A list stops at this column, which leaves room for "and 1,234 more" within 100."""
_SMALL_CONSTANT = 16
"""A constant with at most this many elements is more likely a shape or an axis than a weight."""
_BOOKKEEPING_OPS = {"Const", "Identity", "NoOp", "ReadVariableOp"} | kinds.VARIABLES


@dataclass(frozen=True)
class Port:
    """An input, an output or a variable of a model."""

    name: str
    op: str
    dtype: str | None
    shape: Shape


@dataclass(frozen=True)
class SignaturePorts:
    """The inputs and outputs of a signature, under all the keys that it has."""

    keys: list[str]
    inputs: list[Port]
    outputs: list[Port]


@dataclass
class Weights:
    """The size of some constants and variables."""

    parameters: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class NodeDetail:
    """A node, with its attrs as text."""

    name: str
    op: str
    inputs: list[str]
    attrs: dict[str, str]
    device: str


@dataclass(frozen=True)
class Summary:
    """The findings of `inspect`. `str()` gives one screen, and the fields hold everything."""

    path: str | None
    """The path that the model was loaded from, if any."""
    format: str
    """The format that the model was loaded from."""
    producer: int
    """The GraphDef version of the TensorFlow that wrote the graph."""
    node_count: int
    """The number of nodes, without those in functions."""
    inputs: list[Port]
    """The likely inputs, each with its `name`, `op`, `dtype` and `shape`."""
    outputs: list[Port]
    """The likely outputs, in the same form."""
    ops: dict[str, int]
    """The number of nodes of each op, with those inside calls, loops and branches."""
    weights: Weights
    """The `parameters` and `bytes` of all constants and variables, except optimizer slots."""
    optimizer_slots: Weights
    """The `parameters` and `bytes` of the variables that only an optimizer uses."""
    scopes: dict[str, Weights]
    """The `parameters` and `bytes` in each scope."""
    functions: list[str]
    """The names of the functions."""
    devices: dict[str, int]
    """The number of nodes on each device."""
    unknown_ops: list[str]
    """The ops that TensorFlow's registry lacks."""
    signatures: dict[str, dict[str, list[str]]]
    """The keys of each signature's inputs and outputs."""
    signature_ports: list[SignaturePorts]
    """The `keys`, `inputs` and `outputs` of each signature, with dtypes and shapes."""
    variables: list[Port]
    """The graph's variables or, where there is no graph, the checkpoint's tensors."""
    nodes: list[NodeDetail] | None
    """The nodes that `nodes` asked for, in full, or None where it was not given."""

    def __str__(self) -> str:
        return terminal.lines(_overview(self) if self.nodes is None else _node_lines(self.nodes))


def summarize(model: Model, globs: Sequence[str] = ()) -> Summary:
    """Returns the summary of a model, with the details of the nodes that match some globs."""
    opened = inside.opened(model)
    graph = opened.graph
    protos = [node.header for node in graph]
    for function in graph.library.values():
        protos += function.node_protos()
    ops = Counter(proto.op for proto in protos)
    devices = Counter(proto.device for proto in protos if proto.device)
    weights = _weights_by_node(graph)
    outputs = model.likely_outputs()
    fetched = opened.interface.output_names() or outputs.values()
    slots = [weights.pop(node.name) for node in optimizer_variables(opened, fetched)]
    selected = nodes_like([graph, model.graph], globs)
    signatures = {
        key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
        for key, signature in model.signatures.items()
    }
    return Summary(
        path=str(model.origin.path) if model.origin.path else None,
        format=model.origin.format,
        producer=graph.versions.producer,
        node_count=len(model.graph),
        inputs=_ports(model.graph, model.likely_inputs()),
        outputs=_output_ports(_ports(model.graph, outputs), opened),
        ops=dict(ops.most_common()),
        weights=_total(weights.values()),
        optimizer_slots=_total(slots),
        scopes=_by_scope(weights),
        functions=list(model.graph.library),
        devices=dict(devices.most_common()),
        unknown_ops=sorted(op for op in ops if graph.library.is_custom(op)),
        signatures=signatures,
        signature_ports=_signature_ports(model),
        variables=_variables(model),
        nodes=[_detail(node) for node in selected] if globs else None,
    )


def _ports(graph: Graph, names_by_key: Mapping[str, str]) -> list[Port]:
    tensors = {key: graph.tensor(name) for key, name in names_by_key.items()}
    return [Port(key, each.node.op, each.dtype, each.shape) for key, each in tensors.items()]


def _output_ports(ports: Iterable[Port], opened: Model) -> list[Port]:
    """Gives each output that a call returns the op that computes it."""
    ops = {key: opened.graph[name].op for key, name in opened.outputs.items()}
    return [replace(port, op=ops.get(port.name, port.op)) for port in ports]


def _signature_ports(model: Model) -> list[SignaturePorts]:
    graph = model.graph
    found = []
    for signature in model.interface.distinct().values():
        inputs = _ports(graph, signature.inputs.restricted(graph))
        outputs = _ports(graph, signature.outputs.restricted(graph))
        found.append(SignaturePorts(model.interface.keys_of(signature), inputs, outputs))
    return found


def _variables(model: Model) -> list[Port]:
    if not model.has_graph:
        values = {key: tensor.value for key, tensor in model.store.loose.items()}
        return [Port(key, "", value.dtype, value.shape) for key, value in values.items()]
    return [
        Port(node.name, node.op, node.attrs.get("dtype"), declared_shape(node))
        for node in model.variables
    ]


def _weights_by_node(graph: Graph) -> dict[str, Weights]:
    weights = {}
    for node in graph:
        if node.op == "Const":
            weights[node.name] = Weights(*constants.measure(node.header))
        elif node.op in kinds.VARIABLES:
            size = shapes.size(declared_shape(node)) or 0
            dtype = DType.of(node.attrs.get("dtype", 0))
            weights[node.name] = Weights(size, size * dtype.itemsize)
    for function in graph.library.values():
        for proto in function.node_protos():
            if proto.op == "Const":
                name = f"(functions)/{function.name}/{proto.name}"
                weights[name] = Weights(*constants.measure(proto))
    return weights


def _total(parts: Iterable[Weights]) -> Weights:
    total = Weights()
    for part in parts:
        total.parameters += part.parameters
        total.bytes += part.bytes
    return total


def _by_scope(weights: Mapping[str, Weights]) -> dict[str, Weights]:
    """Totals weights by the first scope in which the large ones differ, heaviest first."""
    large = [name for name, size in weights.items() if size.parameters > _SMALL_CONSTANT]
    common_start = os.path.commonprefix(large)  # noqa: RUF071 (these are not paths)
    common_scope = common_start[: common_start.rfind("/") + 1]
    groups: dict[str, list[Weights]] = {}
    for name, size in weights.items():
        outer = common_scope if name.startswith(common_scope) else ""
        inner = name.removeprefix(outer).partition("/")[0]
        groups.setdefault(outer + inner, []).append(size)
    totals = {scope: _total(sizes) for scope, sizes in groups.items()}
    return dict(sorted(totals.items(), key=lambda item: item[1].bytes, reverse=True))


def _detail(node: Node) -> NodeDetail:
    shown = {name: attrs.show(node.proto.attr[name]) for name in node.attrs}
    is_constant = node.op == "Const" and "value" in shown
    if is_constant and constants.measure(node.header).elements <= _SMALL_CONSTANT:
        with suppress(SurgeryError):  # A damaged constant still has a dtype and a shape to show.
            shown["value"] += f" {_show_elements(node.value)}"
    return NodeDetail(node.name, node.op, list(node.header.input), shown, node.device)


def _show_elements(value: Any) -> str:
    """Returns an array as nested lists, with the fewest digits that identify each number."""
    if isinstance(value, bytes):
        return terminal.shortened(repr(value.decode(errors="replace")), _NAME_WIDTH)
    if value.ndim:
        return f"[{', '.join(_show_elements(row) for row in value)}]"
    return _show_elements(value.item()) if value.dtype == object else str(value)


def _node_lines(nodes: Iterable[NodeDetail]) -> Iterator[str]:
    for node in nodes:
        placement = f" on {node.device}" if node.device else ""
        yield f"{node.name} = {node.op}({', '.join(node.inputs)}){placement}"
        if node.attrs:
            yield "    " + ", ".join(f"{name}={value}" for name, value in node.attrs.items())


def _overview(summary: Summary) -> Iterator[str]:
    title = f"{terminal.shortened(summary.path, _NAME_WIDTH)}: " if summary.path else ""
    if summary.variables and not summary.node_count:
        yield f"{title}a checkpoint without a graph"
        yield from _section("Tensors", summary.variables, _port_row, _CHECKPOINT_ROWS)
        return

    nodes = count(summary.node_count, "node")
    yield f"{title}{summary.format}, producer {summary.producer}, {nodes}"
    yield from _section("Inputs", summary.inputs, _port_row)
    yield from _section("Outputs", summary.outputs, _port_row)
    yield from _signature_lines(summary.signature_ports)

    parameters = count(summary.weights.parameters, "parameter")
    heading = f"Weights: {parameters}, {terminal.byte_size(summary.weights.bytes)}"
    if summary.scopes:
        yield from _section(heading, list(summary.scopes.items()), _scope_row)
    else:
        yield heading
    if slots := summary.optimizer_slots.parameters:
        size = terminal.byte_size(summary.optimizer_slots.bytes)
        yield f"Optimizer slots: {count(slots, 'value')}, {size}"

    ops = sorted(summary.ops, key=_op_rank)
    yield _one_line("Ops", [f"{op} {summary.ops[op]:,}" for op in ops])
    optional_lists = {
        "Variables": [f"{port.name} {shapes.show(port.shape)}" for port in summary.variables],
        "Functions": summary.functions,
        "Devices": list(summary.devices),
        "Unknown ops": summary.unknown_ops,
    }
    for heading, items in optional_lists.items():
        if items:
            yield _one_line(heading, items)


def _op_rank(op: str) -> tuple[bool, bool]:
    """Puts first the ops that apply weights, and last those that only hold or pass on values."""
    return op not in kinds.WITH_WEIGHTS, op in _BOOKKEEPING_OPS


def _signature_lines(signatures: Sequence[SignaturePorts]) -> Iterator[str]:
    if len(signatures) == 1:  # Its inputs and outputs are those of the model.
        yield _one_line("Signatures", signatures[0].keys)
        return
    if signatures:
        yield "Signatures"
    for signature in signatures[:_SECTION_ROWS]:
        yield "  " + ", ".join(signature.keys)
        for side, ports in (("in", signature.inputs), ("out", signature.outputs)):
            items = [f"{one.name} {one.dtype or '?'}{shapes.show(one.shape)}" for one in ports]
            yield _one_line(f"    {side}", items)
    if others := [key for signature in signatures[_SECTION_ROWS:] for key in signature.keys]:
        yield _one_line("  Others, which --signature shows", others)


def _section(
    heading: str,
    items: Sequence[Item],
    to_row: Callable[[Item], list[str]],
    max_rows: int = _SECTION_ROWS,
) -> list[str]:
    """Returns a heading, and a table of the first items."""
    if not items:
        return [f"{heading}: none"]
    if len(items) > max_rows:
        heading += f" (the first {max_rows} of {len(items):,}; --json has all)"
    return [heading, *terminal.table([to_row(item) for item in items[:max_rows]])]


def _port_row(port: Port) -> list[str]:
    name = terminal.shortened(port.name, _NAME_WIDTH)
    op = "" if port.op == "Placeholder" else port.op
    return [name, port.dtype or "?", shapes.show(port.shape), op]


def _scope_row(item: tuple[str, Weights]) -> list[str]:
    scope, weights = item
    size = terminal.byte_size(weights.bytes)
    return [terminal.shortened(scope), f"{weights.parameters:>11,}", f"{size:>9}"]


def _one_line(heading: str, items: Sequence[str]) -> str:
    """Returns a heading, and as many items as fit on its line."""
    if not items:
        return f"{heading}: none"
    line = f"{heading}: {terminal.shortened(items[0])}"
    for shown, item in enumerate(items[1:], start=1):
        if len(line) + len(item) > _LIST_WIDTH:
            return f"{line} and {len(items) - shown:,} more"
        line += f", {item}"
    return line
