"""Guesses a graph's inputs and outputs, where nobody has named them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from protosurgeon.graph import walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds

_TRAINING_SCOPE = re.compile(
    r"(^|/)(gradients|gradient_tape|report_uninitialized_[a-z]+)(_\d+)?/"
).search
is_saver_input = re.compile(r"(^|/)(saver_filename|save(_\d+)?/(Const|filename))$").search
_TELLING_NAME = re.compile(
    r"out|pred|prob|logit|softmax|score|action|class|box|embed|^y$", re.IGNORECASE
).search
_METRIC_NAME = re.compile(r"loss|accuracy|cost|entropy|metric|regulariz", re.IGNORECASE).search

_STORAGE = kinds.SAVES | kinds.RESTORES
_LEFTOVER = re.compile(r"(^|/)(switch_[tf]|pred_id|while(_\d+)?/Identity)(_\d+)?$").search
_LOWERED_PIVOT = re.compile(r"/(pivot_(\d+|[tf])|loop_executed)/_\d+$").search
_UPDATE_NAME = re.compile(r"AssignMovingAvg|zero_fraction|summar", re.IGNORECASE).search
_LAYERS = re.compile(r"MatMul|Conv|Gather|Einsum|LSTM|^Mul$").search
_BOOKKEEPING = re.compile(
    r"Summary|^Assert$|IsInitialized|^IsVariableInit|^InitializeTable|^LookupTable(Import|Export|Size)"
    r"|^Queue(Enqueue|Close|Size)|Iterator(ToStringHandle|V2)?$|^(Const|NoOp|ControlTrigger)$"
).search


def placeholders(graph: Iterable[Node]) -> list[Node]:
    """What can be fed, less the file name that a saver takes."""
    return [
        node
        for node in graph
        if node.proto.op in kinds.PLACEHOLDERS and not is_saver_input(node.name)
    ]


def likely_outputs(graph: Graph | Sequence[Node]) -> list[Node]:
    """The ends of the computation, likeliest first: not savers, initialisers, summaries, losses or gradients."""
    chores = walks.reach(filter(_is_chore, graph), _data_readers)
    # Where nothing trains or waits, only an unread node can be an end, and those are quick to find.
    candidates = list(graph) if chores or _has_waiting(graph) else _unread(graph)
    if len(candidates) == 1 and candidates[0].ports and candidates[0].outputs:
        return candidates
    sources = placeholders(graph) + [
        node for node in graph if node.op.startswith(kinds.PIPELINE_ENDS)
    ]
    ends = (
        _predictions(graph, sources, chores)
        if any(_TRAINING_SCOPE(node.name) for node in chores)
        else []
    )
    ends = ends or [node for node in candidates if _is_end(node, chores)]
    if len(ends) > 1:
        distance = {node: rank for rank, node in enumerate(walks.downstream(sources))}
        ends = (
            [node for node in ends if node in distance]
            or [node for node in ends if not node.consumers]
            or ends
        )
        ends.sort(key=lambda node: (-_appeal(node), -distance.get(node, 0)))
    return ends or [
        node for node in graph if not node.consumers and node.outputs and not _is_chore(node)
    ]


def _has_waiting(nodes: Iterable[Node]) -> bool:
    return any(
        op == "NoOp" or kinds.writes_variable(op) for op in {node.proto.op for node in nodes}
    )


def _unread(nodes: Iterable[Node]) -> list[Node]:
    nodes = list(nodes)
    read = {edge for node in nodes for edge in node.proto.input[:]}
    return [node for node in nodes if node.proto.name not in read]


def _predictions(
    graph: Iterable[Node], sources: Sequence[Node], chores: Collection[Node]
) -> list[Node]:
    """In a training graph: the last nodes that come from the layers and owe nothing to the labels."""

    def forward(node: Node) -> list[Node]:
        return [reader for reader in _data_readers(node) if reader not in chores]

    fed = walks.reach(sources, forward)
    weights = walks.reach(
        (node for node in graph if node.op in kinds.VARIABLES),
        lambda node: [reader for reader in forward(node) if reader not in fed],
    )
    layers = [
        node
        for node in fed
        if _LAYERS(node.op) and any(source in weights for source in node.producers)
    ]
    features = walks.upstream(layers)
    labelled = (
        reader
        for node in sources
        for tensor in node.outputs
        for reader in _label_readers(tensor, features)
    )
    metrics = (node for node in fed if _METRIC_NAME(node.name) or _UPDATE_NAME(node.name))
    training = {
        *chores,
        *walks.reach([*labelled, *(node for node in metrics if node not in features)], forward),
    }

    def values_onward(node: Node) -> list[Node]:
        return [
            reader
            for reader in forward(node)
            if reader.op not in kinds.SHAPE_READERS and reader not in training
        ]

    computed = walks.reach(layers, values_onward)
    ends = [
        node
        for node in computed
        if _could_be_output(node) and not values_onward(node) and node not in features
    ]
    ends = ends or [node for node in layers if not values_onward(node)]
    named = [
        node
        for node in computed
        if node.op == "Identity" and "/" not in node.name and _TELLING_NAME(node.name)
    ]
    scores = [node.inputs[0].node for node in ends if node.op == "ArgMax"]

    def before_the_loss(end: Node) -> Node:
        tail = walks.reach(
            [end], lambda node: [p for p in node.producers if p in computed and p not in features]
        )
        return next((node for node in tail if _appeal(node) > 1), end) if end.consumers else end

    ends = [
        end
        for end in ends
        if _appeal(end) > 0 or not all(_UPDATE_NAME(reader.name) for reader in end.consumers)
    ]
    return list(dict.fromkeys([*map(before_the_loss, ends), *scores, *named]))


def _label_readers(tensor: Tensor, features: Collection[Node]) -> list[Node]:
    readers = tensor.consumers
    return [] if any(reader in features for reader in readers) else readers


def _is_end(node: Node, chores: Collection[Node]) -> bool:
    if node in chores:
        return False
    readers = [reader for reader in node.consumers if reader not in chores and reader.op != "NoOp"]
    is_only_stored = (
        all(kinds.writes_variable(reader.op) for reader in readers)
        and bool(readers)
        and _appeal(node) > 1
    )
    return (not readers or is_only_stored) and _could_be_output(node)


def is_debris(node: Node) -> bool:
    """Whether it is one of the unread nodes that TensorFlow leaves around every loop and cond."""
    if node.consumers:
        return False
    if node.op in kinds.EXITS or node.op in kinds.SWITCHES:
        return True
    return node.op == "Identity" and bool(_LEFTOVER(node.name))


def _is_chore(node: Node) -> bool:
    op, name = node.proto.op, node.proto.name
    if op in _STORAGE or op.endswith("Summary"):
        return True
    return bool(
        (("gradient" in name or "report_" in name) and _TRAINING_SCOPE(name))
        or ("save" in name and is_saver_input(name))
    )


def _data_readers(node: Node) -> list[Node]:
    waiting = f"^{node.name}"
    return [reader for reader in node.consumers if waiting not in reader.proto.input]


def _could_be_output(node: Node) -> bool:
    op = node.op
    if (
        op in kinds.PLACEHOLDERS
        or op in kinds.VARIABLES
        or kinds.writes_variable(op)
        or _BOOKKEEPING(op)
    ):
        return False
    if (
        not node.outputs
        or is_debris(node)
        or _LOWERED_PIVOT(node.name)
        or node.outputs[0].dtype in ("resource", "variant")
    ):
        return False
    # A gradient reads shapes and inner values of the forward pass, and that makes no output of them.
    return not (node.consumers and op in kinds.SHAPE_READERS | kinds.SWITCHES | kinds.ENTERS)


def _appeal(node: Node) -> int:
    *scopes, own_name = node.name.split("/")
    telling = 2 if _TELLING_NAME(own_name) else bool(scopes and _TELLING_NAME(scopes[-1]))
    return telling + (not node.consumers) - 4 * bool(_METRIC_NAME(node.name))
