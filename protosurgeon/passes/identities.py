"""Splices out nodes that only pass a value on."""

from __future__ import annotations

from collections.abc import Collection

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.control_flow import place_of
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.pipeline import graph_pass

PASSING = (kinds.IDENTITIES - {"RefIdentity"}) | {"CheckNumerics", "CheckNumericsV2", "IdentityN"}
"""The ops that inference can do without."""

_CANNOT_WAIT = kinds.MERGES | {"_Retval"}
_MAX_NEW_CONTROL_EDGES = 16


@graph_pass(PASSING, leaves_dead_code=False)
def remove_identities(graph: Graph) -> int:
    """Removes Identity and CheckNumerics, and StopGradient where nothing is left to train."""
    passing = graph.find(op=PASSING)
    protected = gradients.protected_among(passing)
    removed = splice_out(graph, [node for node in passing if node not in protected])
    outputs = dict.fromkeys(graph[name] for name in graph.boundary.outputs())
    for output in outputs:
        if output not in protected and _can_hand_over_name(output):
            _hand_over_name(output)
            removed += 1
    return removed


def _can_hand_over_name(output: Node) -> bool:
    """Tells whether an output is an Identity that only gives a name to the node before it."""
    if output.op not in ("Identity", "IdentityN") or len(output.header.input) != 1 or output.is_fed:
        return False
    source = output.input(0).node
    if source.is_exposed or source.op in kinds.PLACEHOLDERS or "shared_name" in source.attrs:
        return False
    has_one_output = source.facts is not None and len(source.outputs) == 1
    return has_one_output and source.output.dtype == output.output.dtype


def _hand_over_name(output: Node) -> None:
    graph = output.graph
    source = output.input(0).node
    moves = {Tensor(output, port): Tensor(source, port) for port in (0, names.CONTROL)}
    graph.unchecked.redirect(moves)
    graph.unchecked.discard([output])
    source.name = output.name


def splice_out(graph: Graph, nodes: Collection[Node]) -> int:
    """Makes the consumers of each node read its first input, and returns how many nodes went.

    A node stays where its removal would change more than what the node itself does.
    """
    if not nodes:
        return 0
    has_refs = bool(graph.find(op=kinds.REF_VARIABLES))
    has_control_flow = graph.analyses.places.has_control_flow
    simple = []
    spliced = 0
    for node in nodes:
        edges = node.header.input[:]
        if node.is_exposed or not edges or names.is_control(edges[0]):
            continue
        if has_refs and _reads_a_ref(node):
            continue
        if not has_control_flow and len(edges) == 1 and node.header.op in PASSING:
            simple.append(node)
        elif _can_splice(node):
            _splice_one(node)
            spliced += 1
    return spliced + _splice_all(graph, simple)


def _reads_a_ref(node: Node) -> bool:
    """Tells whether a node decides when a ref variable is read or copied."""
    if any(tensor.dtype and tensor.dtype.is_ref for tensor in node.inputs):
        return True
    return node.op == "Snapshot" and walks.is_alias(node.input(0))


def _splice_all(graph: Graph, nodes: Collection[Node]) -> int:
    """Splices out the nodes that have one input and nothing else, in one sweep over the edges."""
    # Some have inherited control inputs in the meantime.
    sources = {node.name: node.header.input[0] for node in nodes if len(node.header.input) == 1}
    if not sources:
        return 0

    def spliced_producers(name: str) -> list[str]:
        producer = names.node_of(sources[name])
        return [producer] if producer in sources else []

    for name in walks.ordered(sources, spliced_producers):
        sources[name] = sources.get(names.node_of(sources[name]), sources[name])
    spellings = {}
    for name, source in sources.items():
        spellings[name] = source
        spellings[f"{name}:0"] = source
        spellings[f"^{name}"] = f"^{names.node_of(source)}"
    graph.unchecked.respell_edges(spellings)
    graph.unchecked.keep(node for node in graph.index.order if node.header.name not in sources)
    return len(sources)


def _passed_inputs(node: Node) -> tuple[Tensor, ...]:
    return node.inputs if node.op == "IdentityN" else node.inputs[:1]


def _waits_for(consumer: Node, node: Node) -> bool:
    return f"^{node.name}" in consumer.header.input


def _can_splice(node: Node) -> bool:
    inputs = node.inputs
    consumers = node.consumers
    follows_switch = any(tensor.node.op in kinds.SWITCHES for tensor in inputs)
    if follows_switch and any(_waits_for(consumer, node) for consumer in consumers):
        return False  # it is a pivot
    further_outputs = node.outputs[len(_passed_inputs(node)) :]
    if any(tensor.consumers for tensor in further_outputs) or inputs[0].dtype != node.output.dtype:
        return False
    if len(inputs) > 1 and len({place_of(tensor) for tensor in inputs}) > 1:
        return False  # one input keeps the others in its branch
    controls = node.controls
    if controls and not all(_can_wait(consumer) for consumer in consumers):
        return False
    return len(controls) * len(consumers) <= _MAX_NEW_CONTROL_EDGES


def _can_wait(node: Node) -> bool:
    """Tells whether a node may be given control inputs."""
    if node.op in kinds.WHILES:
        # tf.gradients appends inputs to a While, and TensorFlow refuses them after a control input.
        return not gradients.is_trainable(node.graph)
    return node.op not in _CANNOT_WAIT


def _splice_one(node: Node) -> None:
    graph = node.graph
    passed = _passed_inputs(node)
    inherited = node.controls
    for consumer in node.consumers:
        controls = [control for control in consumer.controls if control is not node]
        if _waits_for(consumer, node):
            controls += [tensor.node for tensor in passed]
        consumer.controls = [*controls, *inherited]
    graph.unchecked.redirect({Tensor(node, port): source for port, source in enumerate(passed)})
    graph.remove(node)
