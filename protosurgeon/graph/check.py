"""Structural faults: what TensorFlow would refuse before it computes anything."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import attrs, names, walks
from protosurgeon.graph.analyses import constants, recorded_shapes
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.function import Function
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import REF, DType
from protosurgeon.ops.registry import Op, Ports
from protosurgeon.runtime.schemas import AttrValue, OpDef
from protosurgeon.support.wording import count, listing, not_found

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

_ATTRS_BY_AXIS = ("strides", "ksize", "dilations")
"""The attrs that hold one number for each axis that `data_format` names."""


@dataclass(frozen=True)
class Fault:
    """One finding of `check`. `str()` gives the sentence."""

    kind: str
    """The kind of fault, such as `dangling input`."""
    node: str
    """The name of the node that has the fault."""
    op: str
    """The node's op."""
    message: str
    """What is wrong with the node, as the part of the sentence after its name and op."""
    function: str | None = None
    """The function that the node lies in, or None for a node of the graph itself."""

    def __str__(self) -> str:
        where = f" in function '{self.function}'" if self.function else ""
        return f"{self.kind}: '{self.node}' ({self.op}){where} {self.message}"


def find_faults(graph: Graph, every_attr: bool = False) -> list[Fault]:
    """Returns the faults of a graph and its functions. Looking at every attr doubles the time."""

    def faults_in(one: Graph) -> Iterator[Fault]:
        yield from _structure_faults(one, in_function=one is not graph)
        if every_attr:
            for node in one:
                yield from _attr_faults(node)

    faults = list(faults_in(graph))
    for function in graph.library.values():
        if not function.is_template:
            faults += [replace(one, function=function.name) for one in faults_in(function.view())]
    if every_attr and not faults:
        return _stale_shape_faults(graph)
    return faults


def refusal(fault: Fault) -> SurgeryError:
    return SurgeryError(f"The model is broken, and `check` lists all its faults. {fault}")


def _fault(kind: str, node: Node, message: str) -> Fault:
    return Fault(kind, node.name, node.op, message)


def _structure_faults(graph: Graph, in_function: bool) -> Iterator[Fault]:
    """Every command runs this, so one short loop clears a sound node that follows its inputs."""
    facts_of: dict[str, Op | None] = {}
    ports_of: dict[str, Ports | None] = {}
    first_output_dtypes: dict[str, int] = {}
    suspects = []
    for node in graph:
        proto = node.header
        name = proto.name
        op = proto.op
        if name in ports_of:
            yield _fault("duplicate name", node, "has the name of an earlier node.")
        if not names.is_legal(name):
            yield from _name_faults(node, in_function)
        if op not in facts_of:
            facts_of[op] = graph.library.facts(op)
        facts = facts_of[op]
        if facts is None or facts.function_attrs:
            yield from call_faults(node)
        ports = None
        if facts:
            ports = facts.ports(proto)
            if not ports or ports.refused or facts.required_beside_ports or facts.refused_from:
                yield from _op_faults(node, facts, ports)
        if ports is None or tuple(map(first_output_dtypes.get, proto.input[:])) != ports.inputs:
            suspects.append(node)
        if not in_function and "_class" in proto.attr:  # in a body, it may name a node outside
            yield from _colocation_faults(node)
        ports_of[name] = ports
        if ports and ports.outputs:
            first_output_dtypes[name] = ports.outputs[0]

    for node in suspects:
        yield from _input_faults(node, ports_of)
    yield from _cycle_faults(graph, suspects)


def _name_faults(node: Node, in_function: bool) -> Iterator[Fault]:
    # Inlining puts a scope before a name in a function, so that may begin with any legal character.
    if not (in_function and names.is_legal(f"scope/{node.name}")):
        message = (
            "has a name that TensorFlow does not allow. "
            f"'{names.legalize(node.name)}' would be legal."
        )
        yield _fault("illegal name", node, message)


def _op_faults(node: Node, facts: Op, ports: Ports | None) -> list[Fault]:
    proto = node.header
    faults = []
    for name in facts.required:
        if name not in proto.attr:
            faults.append(_fault("missing attr", node, f"lacks attr '{name}'."))
    if facts.refused_from is not None and node.graph.versions.producer >= facts.refused_from:
        message = f"uses an op that TensorFlow removed in GraphDef version {facts.refused_from}."
        faults.append(_fault("retired op", node, message))
    if proto.op == "Const" and constants.is_mistyped(proto):
        message = "holds a value whose dtype differs from its dtype attr."
        faults.append(_fault("dtype mismatch", node, message))
    if ports:
        for name in ports.refused:
            message = f"has {name}={node.attrs[name]}, which {proto.op} does not take."
            faults.append(_fault("unsupported dtype", node, message))
    return faults


def _colocation_faults(node: Node) -> Iterator[Fault]:
    for name in names.colocated_with(node.header):
        if name not in node.graph:
            message = f"is colocated with '{name}', which does not exist."
            yield _fault("dangling colocation", node, message)


def _attr_faults(node: Node) -> Iterator[Fault]:
    facts = node.facts
    if facts is None or node.op in node.graph.library:
        return
    for name, value in sorted(node.header.attr.items()):
        declared = facts.attrs.get(name)
        if declared is None:
            yield from _undeclared_attr_faults(node, facts, name)
        elif problem := _attr_problem(value, declared):
            yield _fault("malformed attr", node, f"has {name}={attrs.show(value)}, {problem}.")
        elif name in _ATTRS_BY_AXIS:
            yield from _axis_count_faults(node, name)


def _axis_count_faults(node: Node, name: str) -> Iterator[Fault]:
    data_format = node.attrs.get("data_format")
    if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
        return
    numbers = node.attrs[name]
    if len(numbers) != len(data_format):
        message = (
            f"has {name}={numbers}, "
            f"but the op needs one number for each dimension of {data_format}."
        )
        yield _fault("malformed attr", node, message)


def _stale_shape_faults(graph: Graph) -> list[Fault]:
    """Returns a fault where wrong recorded shapes begin. TensorFlow reads none in functions."""
    annotated = graph.find(where=lambda node: recorded_shapes.ATTR in node.header.attr)
    problems = {node: problem for node in annotated if (problem := _stale_shape_problem(node))}
    return [
        _fault("stale shape", node, f"{problem} `convert --add-shapes` records the shapes again.")
        for node, problem in problems.items()
        if problems.keys().isdisjoint(walks.forward_producers(node))
    ]


def _stale_shape_problem(node: Node) -> str | None:
    if node.ports is None:
        return None
    outputs = node.outputs
    listed = len(node.header.attr[recorded_shapes.ATTR].list.shape)
    if listed < len(outputs):
        return (
            f"has {count(len(outputs), 'output')}, "
            f"but its _output_shapes lists {count(listed, 'shape')}."
        )
    for tensor in outputs:
        recorded = recorded_shapes.recorded(tensor)
        if not shapes.compatible(recorded, tensor.shape):
            actual = shapes.show(tensor.shape)
            return (
                f"records the shape {shapes.show(recorded)} for output {tensor.port}, "
                f"whose actual shape is {actual}."
            )
    return None


def _undeclared_attr_faults(node: Node, facts: Op, name: str) -> Iterator[Fault]:
    """An attr that the model's own file declares comes from a newer TensorFlow, and is no fault."""
    own = node.graph.library.declared.get(node.op)
    if names.is_annotation(name) or (own and name in own.attrs):
        return
    problem = not_found("attr", name, facts.attrs, node.op)
    yield _fault("unknown attr", node, f"has attr '{name}'. {problem}")


def _attr_problem(value: AttrValue, declared: OpDef.AttrDef) -> str | None:
    if not attrs.is_of_kind(value, declared.type):
        return f"which is not of type {declared.type}"
    if allowed := declared.allowed_values.list.s:
        given = [value.s] if declared.type == "string" else value.list.s
        if not set(given).issubset(allowed):
            choices = listing((choice.decode() for choice in allowed), most=10, last="or")
            return f"but the op takes {choices}"
    if declared.has_minimum:
        if declared.type == "int" and value.i < declared.minimum:
            return f"but the op takes at least {declared.minimum}"
        length = sum(len(items) for _, items in value.list.ListFields())
        if declared.type != "int" and length < declared.minimum:
            return f"but the op takes at least {count(declared.minimum, 'item')}"
    return None


def _input_faults(node: Node, ports_of: Mapping[str, Ports | None]) -> Iterator[Fault]:
    edges = [names.split(edge) for edge in node.header.input[:]]
    data = [(name, port) for name, port in edges if port != names.CONTROL]
    if edges[: len(data)] != data:
        yield _fault("input order", node, "has a control input before a data input.")
    for name in dict.fromkeys(name for name, _ in edges if name not in ports_of):
        yield _fault("dangling input", node, f"reads '{name}', which does not exist.")
    ports = node.ports
    if problem := _input_count_problem(node, len(data)):
        yield _fault("input count", node, problem)
        ports = None
    for index, (name, port) in enumerate(data):
        producer = ports_of.get(name)
        if producer is None:
            continue
        if port >= len(producer.outputs):
            has = count(len(producer.outputs), "output")
            yield _fault("dangling port", node, f"reads '{name}:{port}', but '{name}' has {has}.")
        elif ports and not _takes(ports.inputs[index], producer.outputs[port]):
            wanted = DType.of(ports.inputs[index])
            actual = DType.of(producer.outputs[port])
            message = f"takes {wanted} as input {index}, but '{name}:{port}' is {actual}."
            if (wanted.is_ref or wanted == "resource") and not actual.is_ref:
                message += " If another tool froze this graph, `protosurgeon freeze` repairs it."
            yield _fault("dtype mismatch", node, message)


def _takes(wanted: int, actual: int) -> bool:
    """A ref may be read as its value."""
    return wanted in (actual, actual - REF)


def _input_count_problem(node: Node, given: int) -> str | None:
    if ports := node.ports:
        wanted = len(ports.inputs)
        return None if given == wanted else f"takes {count(wanted, 'input')} but has {given}."
    facts = node.facts
    if facts and all(name in node.header.attr for name in facts.required):
        return "has an attr that gives an impossible number of inputs or outputs."
    return None


def call_faults(node: Node) -> Iterator[Fault]:
    """Yields the functions that a node lacks, or does not fit."""
    library = node.graph.library
    values = node.header.attr.values()
    called = [value.func.name for value in values if value.HasField("func")]
    called += [function.name for value in values for function in value.list.func]
    if missing := sorted({name for name in called if name and library.facts(name) is None}):
        yield _fault(
            "missing function", node, f"calls {listing(missing)}, which the function library lacks."
        )
        return
    if node.facts is None and node.op.startswith("__inference_"):
        yield _fault(
            "missing function", node, f"calls '{node.op}', which the function library lacks."
        )
    ports = node.ports
    if ports is None or node.op not in calls.CALLERS:
        return
    for name in sorted(called):
        if name in library and not _fits(node, ports, library[name]):
            message = f"does not match the arguments and results of function '{name}'."
            yield _fault("dtype mismatch", node, message)


def _fits(call: Node, ports: Ports, function: Function) -> bool:
    if function.is_template:
        return True
    signature = function.facts.proto
    takes = tuple(argument.type for argument in signature.input_arg)
    gives = tuple(result.type for result in signature.output_arg)
    passed = ports.inputs[1:] if call.op in calls.BRANCHING else ports.inputs
    if call.op in kinds.WHILES and function.name == call.attrs["cond"]:
        return takes == passed and len(gives) == 1
    return takes == passed and gives == ports.outputs


def _cycle_faults(graph: Graph, suspects: list[Node]) -> Iterator[Fault]:
    """A cycle has a node that comes before one of its inputs, and every such node is a suspect."""
    position = graph.index.order
    early = [
        node
        for node in suspects
        if any(position[producer] >= position[node] for producer in walks.forward_producers(node))
    ]
    try:
        walks.topological(early)
    except walks.CycleError as error:
        message = f"is on a cycle that is not a while loop: {listing(error.cycle)}."
        yield _fault("cycle", error.cycle[0], message)
