"""Structural faults: what TensorFlow would refuse before it computes anything."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import attrs, constants, names, walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import REF, DType
from protosurgeon.ops.registry import Op, Ports
from protosurgeon.support.wording import count, listing


@dataclass(frozen=True)
class Fault:
    """One finding of `check`. `str()` gives the sentence."""

    kind: str
    node: str
    op: str
    message: str
    function: str | None = None

    def __str__(self) -> str:
        where = f" in function '{self.function}'" if self.function else ""
        return f"{self.kind}: '{self.node}' ({self.op}){where} {self.message}"


def find_faults(graph: Graph, every_attr: bool = False) -> list[Fault]:
    """The faults of a graph and of its functions. Looking at every attr takes as long again."""

    def found(one: Graph) -> list[Fault]:
        return [
            *_faults(one, in_function=one is not graph),
            *(_attr_faults(one) if every_attr else ()),
        ]

    faults = found(graph)
    for function in graph.library.values():
        if not function.is_template:
            faults += [replace(fault, function=function.name) for fault in found(function.view())]
    return faults


def refusal(fault: Fault) -> SurgeryError:
    return SurgeryError(f"The model is broken, and `check` lists what to mend. {fault}")


def _fault(kind: str, node: Node, message: str) -> Fault:
    return Fault(kind, node.name, node.op, message)


def _faults(graph: Graph, in_function: bool) -> Iterator[Fault]:
    """Every command runs this, so a sound node that follows its inputs is dealt with in one short loop."""
    facts_of: dict[str, Op | None] = {}
    ports_of: dict[str, Ports | None] = {}
    first_output: dict[str, int] = {}
    needs_a_closer_look = []
    for node in graph:
        proto = node.proto
        name, op, attr = proto.name, proto.op, proto.attr
        if name in ports_of:
            yield _fault("duplicate name", node, "has the name of an earlier node.")
        if not names.is_legal(name) and not (in_function and names.is_legal(f"x{name}")):
            yield _fault(
                "illegal name",
                node,
                f"is not a name that TensorFlow takes. '{names.legalize(name)}' is.",
            )
        if op not in facts_of:
            facts_of[op] = graph.library.facts(op)
        facts = facts_of[op]
        if facts is None or facts.function_attrs:
            yield from call_faults(node)
        ports = facts.ports(proto) if facts else None
        for required in facts.required if facts else ():
            if required not in attr:
                yield _fault("missing attr", node, f"lacks attr '{required}'.")
        if (
            facts
            and facts.refused_from is not None
            and graph.versions.producer >= facts.refused_from
        ):
            yield _fault(
                "retired op",
                node,
                f"is refused in graphs of producer {facts.refused_from} and later.",
            )
        if op == "Const" and constants.is_mistyped(proto):
            yield _fault("dtype mismatch", node, "holds a value of another dtype than it declares.")
        for refused in ports.refused if ports else ():
            yield _fault(
                "unsupported dtype",
                node,
                f"has {refused}={node.attrs[refused]}, which {op} does not take.",
            )
        if ports is None or tuple(map(first_output.get, proto.input[:])) != ports.inputs:
            needs_a_closer_look.append(node)
        if not in_function and "_class" in attr:  # in a body, colocation may name a node outside
            for missing in [other for other in names.colocated_with(proto) if other not in graph]:
                yield _fault(
                    "dangling colocation",
                    node,
                    f"is colocated with '{missing}', which does not exist.",
                )
        ports_of[name] = ports
        if ports and ports.outputs:
            first_output[name] = ports.outputs[0]

    for node in needs_a_closer_look:
        yield from _input_faults(node, ports_of)
    yield from _cycle_faults(graph, needs_a_closer_look)


def _attr_faults(graph: Graph) -> Iterator[Fault]:
    for node in graph:
        facts, attr = node.facts, node.proto.attr
        for name in attr if facts else ():
            if (
                facts
                and name in facts.attrs
                and not attrs.is_of_kind(attr[name], kind := facts.attrs[name].type)
            ):
                yield _fault(
                    "malformed attr",
                    node,
                    f"has {name}={attrs.show(attr[name])}, which is no {kind}.",
                )


def _input_faults(node: Node, ports_of: dict[str, Ports | None]) -> Iterator[Fault]:
    edges = [names.split(edge) for edge in node.proto.input[:]]
    data = [edge for edge in edges if edge[1] != names.CONTROL]
    if edges[: len(data)] != data:
        yield _fault("input order", node, "has a control input before a data input.")
    for name in dict.fromkeys(name for name, _ in edges if name not in ports_of):
        yield _fault("dangling input", node, f"reads '{name}', which does not exist.")
    ports = node.ports
    if ports and len(data) != len(ports.inputs):
        yield _fault(
            "input count", node, f"takes {count(len(ports.inputs), 'input')} but has {len(data)}."
        )
        ports = None
    elif (
        ports is None
        and (facts := node.facts)
        and all(name in node.proto.attr for name in facts.required)
    ):
        yield _fault(
            "input count", node, "has an attr that gives an impossible number of inputs or outputs."
        )
    for index, (name, port) in enumerate(data):
        source = ports_of.get(name)
        if source is None:
            continue
        if port >= len(source.outputs):
            has = count(len(source.outputs), "output")
            yield _fault("dangling port", node, f"reads '{name}:{port}', but '{name}' has {has}.")
        elif ports and ports.inputs[index] not in (
            source.outputs[port],
            source.outputs[port] - REF,
        ):
            wanted, actual = DType.of(ports.inputs[index]), DType.of(source.outputs[port])
            message = f"takes {wanted} as input {index}, but '{name}:{port}' is {actual}."
            if (wanted.is_ref or wanted == "resource") and not actual.is_ref:
                message += " If another tool froze this graph, `protosurgeon freeze` mends it."
            yield _fault("dtype mismatch", node, message)


def call_faults(node: Node) -> Iterator[Fault]:
    library = node.graph.library
    called = [value.func.name for value in node.proto.attr.values() if value.HasField("func")]
    called += [function.name for value in node.proto.attr.values() for function in value.list.func]
    if missing := sorted({name for name in called if name and library.facts(name) is None}):
        yield _fault(
            "missing function", node, f"calls {listing(missing)}, which the library lacks."
        )
        return
    if node.facts is None and node.op.startswith("__inference_"):
        yield _fault("missing function", node, f"calls '{node.op}', which the library lacks.")
    ports = node.ports
    if ports is None or node.op not in kinds.CALLS | kinds.IFS | kinds.CASES | kinds.WHILES:
        return
    passed = ports.inputs[1:] if node.op in kinds.IFS | kinds.CASES else ports.inputs
    for name in sorted(called):
        if name in library and not library[name].is_template:
            signature = library[name].facts.proto
            takes, gives = (
                tuple(arg.type for arg in args)
                for args in (signature.input_arg, signature.output_arg)
            )
            is_condition = node.op in kinds.WHILES and name == node.attrs["cond"]
            if takes != passed or not (len(gives) == 1 if is_condition else gives == ports.outputs):
                yield _fault(
                    "dtype mismatch",
                    node,
                    f"does not fit the arguments and results of function '{name}'.",
                )


def _cycle_faults(graph: Graph, suspects: list[Node]) -> Iterator[Fault]:
    """A cycle has a node that comes before one of its inputs, and all such nodes are among the suspects."""
    if not suspects:
        return
    position = {node: index for index, node in enumerate(graph)}
    early = [
        node
        for node in suspects
        if any(position[producer] >= position[node] for producer in walks.forward_producers(node))
    ]
    try:
        walks.topological(early)
    except walks.CycleError as error:
        yield _fault(
            "cycle",
            error.cycle[0],
            f"is on a cycle that is not a while loop: {listing(error.cycle)}.",
        )
