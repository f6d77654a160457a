"""Guesses a graph's inputs and outputs, where nobody has named them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from protosurgeon.graph import walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds

# These are compiled when they are first used, since most commands use none.
_TRAINING_SCOPE = r"(^|/)(gradients|gradient_tape|report_uninitialized_[a-z]+)(_\d+)?/"
_SAVER_INPUT = r"(^|/)(saver_filename|save(_\d+)?/(Const|filename))$"
_OUTPUT_NAME = r"(?i)out|pred|prob|logit|softmax|score|action|class|box|embed|^y$"
_METRIC_NAME = r"(?i)loss|accuracy|cost|entropy|metric|regulariz"
_UPDATE_NAME = r"(?i)AssignMovingAvg|zero_fraction|summar"
_PIVOT_NAME = r"(^|/)(switch_[tf]|pred_id|while(_\d+)?/Identity)(_\d+)?$"
_LOWERED_PIVOT_NAME = r"/(pivot_(\d+|[tf])|loop_executed|loop_body_control)/_\d+$"

_LAYER_OP = r"MatMul|Conv|Gather|Einsum|LSTM|^Mul$"
_BOOKKEEPING_OP = (
    r"Summary|^Assert$|IsInitialized|^IsVariableInit|^InitializeTable"
    r"|^LookupTable(Import|Export|Size)|^Queue(Enqueue|Close|Size)"
    r"|Iterator(ToStringHandle|V2)?$|^(Const|NoOp|ControlTrigger)$"
)
_STORAGE_OPS = kinds.SAVES | kinds.RESTORES
_READ_BY_GRADIENTS = kinds.SHAPE_READERS | kinds.SWITCHES | kinds.ENTERS

_CLEAR_SCORE = 2
"""A node with this score is called like an output, and not only in the scope of one."""


def is_saver_input(name: str) -> bool:
    """Tells whether a node is called like the file name that a saver takes."""
    return "save" in name and bool(re.search(_SAVER_INPUT, name))


def placeholders(nodes: Iterable[Node]) -> list[Node]:
    """Returns the placeholders, less the file name that a saver takes."""
    found = [node for node in nodes if node.header.op in kinds.PLACEHOLDERS]
    return [node for node in found if not is_saver_input(node.name)]


def likely_outputs(nodes: Graph | Sequence[Node]) -> list[Node]:
    """Returns the ends of the computation, likeliest first.

    Savers, initializers, summaries, losses and gradients do not count.
    """
    auxiliary = walks.reach(filter(_is_auxiliary, nodes), _data_consumers)
    # Where nothing trains or waits, only an unread node can be an end, and those are quick to find.
    candidates = list(nodes) if auxiliary or _has_groups_or_writes(nodes) else _unread(nodes)
    if len(candidates) == 1 and candidates[0].ports and candidates[0].outputs:
        return candidates

    pipelines = [node for node in nodes if node.op.startswith(kinds.PIPELINE_ENDS)]
    sources = placeholders(nodes) + pipelines
    ends = []
    if any(re.search(_TRAINING_SCOPE, node.name) for node in auxiliary):
        ends = _TrainingGraph(nodes, sources, auxiliary).predictions()
    if not ends:
        ends = [node for node in candidates if _is_end(node, auxiliary)]
    if len(ends) > 1:
        return _ranked(ends, sources)
    if ends:
        return ends
    unread = [node for node in nodes if not node.has_consumers]
    return [node for node in unread if node.outputs and not _is_auxiliary(node)]


def without_weights(ends: Sequence[Node], graph: Graph, inputs: Iterable[Node]) -> list[Node]:
    """Returns the ends that depend on an input. Without inputs, all but a weight's read count."""
    sources = [*inputs, *(node for node in graph if node.op.startswith(kinds.PIPELINE_ENDS))]
    if sources:
        fed = walks.downstream(sources)
        return [node for node in ends if node in fed]
    return [node for node in ends if not _is_read_of_variable(node)]


def _is_read_of_variable(node: Node) -> bool:
    op = walks.origin(node.outputs[0]).node.op if node.outputs else ""
    return op in kinds.VARIABLES or op == "ReadVariableOp"


def is_control_flow_leftover(node: Node) -> bool:
    """Tells whether a node is dead code that TensorFlow leaves around every loop and cond."""
    if node.has_consumers:
        return False
    if node.op in kinds.EXITS or node.op in kinds.SWITCHES:
        return True
    return node.op == "Identity" and bool(re.search(_PIVOT_NAME, node.name))


class _TrainingGraph:
    """Finds the predictions: the last nodes that come from the layers, and not from the labels."""

    def __init__(
        self, nodes: Iterable[Node], sources: Sequence[Node], auxiliary: Collection[Node]
    ) -> None:
        self._auxiliary = auxiliary
        fed = walks.reach(sources, self._forward)
        self._layers = self._find_layers(nodes, fed)
        self._features = walks.upstream(self._layers)
        metrics = [node for node in fed if _is_metric(node) and node not in self._features]
        self._training = walks.reach([*self._label_consumers(sources), *metrics], self._forward)
        self._computed = walks.reach(self._layers, self._value_consumers)

    def predictions(self) -> list[Node]:
        last = [node for node in self._computed if not self._value_consumers(node)]
        ends = [node for node in last if _could_be_output(node) and node not in self._features]
        if not ends:
            ends = [node for node in self._layers if not self._value_consumers(node)]
        class_scores = [node.inputs[0].node for node in ends if node.op == "ArgMax"]
        named = [node for node in self._computed if _is_named_as_output(node)]
        ends = [self._before_the_loss(node) for node in ends if not _only_feeds_updates(node)]
        return list(dict.fromkeys([*ends, *class_scores, *named]))

    def _forward(self, node: Node) -> list[Node]:
        return [one for one in _data_consumers(node) if one not in self._auxiliary]

    def _find_layers(self, nodes: Iterable[Node], fed: Collection[Node]) -> list[Node]:
        """Returns the nodes where what is fed meets a weight."""
        variables = [node for node in nodes if node.op in kinds.VARIABLES]
        weights = walks.reach(
            variables, lambda node: [one for one in self._forward(node) if one not in fed]
        )
        return [
            node
            for node in fed
            if re.search(_LAYER_OP, node.op) and any(one in weights for one in node.producers)
        ]

    def _label_consumers(self, sources: Iterable[Node]) -> list[Node]:
        """Returns the consumers of the inputs that reach no layer."""
        found = []
        for source in sources:
            for tensor in source.outputs:
                if not any(consumer in self._features for consumer in tensor.consumers):
                    found += tensor.consumers
        return found

    def _value_consumers(self, node: Node) -> list[Node]:
        return [
            consumer
            for consumer in self._forward(node)
            if consumer.op not in kinds.SHAPE_READERS and consumer not in self._training
        ]

    def _before_the_loss(self, end: Node) -> Node:
        """Returns a better-named node upstream of one that prepares a prediction for the loss."""
        if not end.has_consumers:
            return end

        def behind_the_layers(node: Node) -> list[Node]:
            computed = [producer for producer in node.producers if producer in self._computed]
            return [producer for producer in computed if producer not in self._features]

        tail = walks.reach([end], behind_the_layers)
        return next((node for node in tail if _score(node) >= _CLEAR_SCORE), end)


def _ranked(ends: list[Node], sources: Sequence[Node]) -> list[Node]:
    """Prefers the ends that depend on an input, and sorts them by name and by distance from it."""
    distance = {node: position for position, node in enumerate(walks.downstream(sources))}
    fed = [node for node in ends if node in distance]
    unread = [node for node in ends if not node.has_consumers]
    return sorted(fed or unread or ends, key=lambda node: (-_score(node), -distance.get(node, 0)))


def _score(node: Node) -> int:
    """Returns how much a node looks like an output."""
    *scopes, own_name = node.name.split("/")
    score = 0
    if re.search(_OUTPUT_NAME, own_name):
        score += _CLEAR_SCORE
    elif scopes and re.search(_OUTPUT_NAME, scopes[-1]):
        score += 1
    if not node.has_consumers:
        score += 1
    if re.search(_METRIC_NAME, node.name):
        score -= 4
    return score


def _is_metric(node: Node) -> bool:
    return bool(re.search(_METRIC_NAME, node.name) or re.search(_UPDATE_NAME, node.name))


def _is_named_as_output(node: Node) -> bool:
    return (
        node.op == "Identity" and "/" not in node.name and bool(re.search(_OUTPUT_NAME, node.name))
    )


def _only_feeds_updates(node: Node) -> bool:
    return _score(node) <= 0 and all(re.search(_UPDATE_NAME, one.name) for one in node.consumers)


def _has_groups_or_writes(nodes: Iterable[Node]) -> bool:
    ops = {node.header.op for node in nodes}
    return "NoOp" in ops or any(map(kinds.writes_variable, ops))


def _unread(nodes: Graph | Sequence[Node]) -> list[Node]:
    edges = {edge for node in nodes for edge in node.header.input[:]}
    return [node for node in nodes if node.header.name not in edges]


def _is_end(node: Node, auxiliary: Collection[Node]) -> bool:
    if node in auxiliary:
        return False
    consumers = [one for one in node.consumers if one not in auxiliary and one.op != "NoOp"]
    if consumers:
        is_only_stored = all(kinds.writes_variable(consumer.op) for consumer in consumers)
        if not is_only_stored or _score(node) < _CLEAR_SCORE:
            return False
    return _could_be_output(node)


def _is_auxiliary(node: Node) -> bool:
    """Tells whether a node belongs to a saver, a summary or a gradient."""
    op = node.header.op
    name = node.header.name
    if op in _STORAGE_OPS or op.endswith("Summary") or is_saver_input(name):
        return True
    may_train = "gradient" in name or "report_" in name  # this spares most nodes the search
    return may_train and bool(re.search(_TRAINING_SCOPE, name))


def _data_consumers(node: Node) -> list[Node]:
    control_edge = f"^{node.name}"
    return [consumer for consumer in node.consumers if control_edge not in consumer.header.input]


def _could_be_output(node: Node) -> bool:
    op = node.op
    if op in kinds.PLACEHOLDERS or op in kinds.VARIABLES:
        return False
    if kinds.writes_variable(op) or re.search(_BOOKKEEPING_OP, op):
        return False
    if is_control_flow_leftover(node) or re.search(_LOWERED_PIVOT_NAME, node.name):
        return False
    if op in kinds.EXITS and not node.output.consumers:  # A lowered While waits for each Exit.
        return False
    if not node.outputs or node.outputs[0].dtype in ("resource", "variant"):
        return False
    # A gradient reads shapes and inner values of the forward pass, and that makes them no outputs.
    return not (node.has_consumers and op in _READ_BY_GRADIENTS)
