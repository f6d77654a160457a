"""Finds the places at which to cut a model, so that it loses the nodes that a target refuses."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import product
from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, frames_of, place_of
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds

_MAX_OUTPUTS = 6
_MAX_INPUTS = 24
_MAX_SPLITS = 8
_IGNORE_VALUES = kinds.SHAPE_READERS | {"ZerosLike", "OnesLike"}
_ARRAY_READS = ("TensorArrayReadV3", "TensorArrayGatherV3", "TensorArrayConcatV3")
_COMPUTE_NOTHING = kinds.PLACEHOLDERS | kinds.IDENTITIES | {"IdentityN", "NoOp"}


class Cut(NamedTuple):
    """Holds the names to give as --inputs and --outputs. None leaves those as they are."""

    inputs: list[str] | None
    outputs: list[str] | None

    def __str__(self) -> str:
        flags = {"--inputs": self.inputs, "--outputs": self.outputs}
        return " ".join(f"{flag} {','.join(names)}" for flag, names in flags.items() if names)


class _Worth(NamedTuple):
    """Ranks cuts. A few cheap nodes are worth giving up for inputs that are easy to feed."""

    layers: int
    moves_one_end: bool
    has_one_tensor: bool
    has_one_source: bool
    nodes: int


def candidates(model: Model, blocked: Collection[Node]) -> list[Cut]:
    """Returns the cuts that avoid some nodes, beginning with the one that keeps the most.

    The earlier of the nodes are cut off by new inputs, and the later ones by new outputs.
    """
    finder = _Finder(model)
    ordered = finder.by_layers_upstream(blocked)
    worth_of: dict[str, tuple[_Worth, Cut]] = {}
    for split in finder.splits(ordered):
        new_outputs = finder.before(ordered[split:])
        for is_narrow_enough, can_be_fed in product(_WIDTHS, _FEEDABLE):
            new_inputs = finder.behind(ordered[:split], is_narrow_enough, can_be_fed)
            if found := finder.cut(new_inputs, new_outputs, ordered):
                worth_of[str(found[1])] = found
    ranked = sorted(worth_of.values(), key=lambda found: found[0], reverse=True)
    return [cut for _, cut in ranked]


def _are_few(tensors: Collection[Tensor]) -> bool:
    return len(tensors) <= _MAX_INPUTS


def _have_one_source(tensors: Collection[Tensor]) -> bool:
    return len({tensor.node for tensor in tensors}) <= 1


def _is_plain(tensor: Tensor) -> bool:
    """Returns whether a tensor holds numbers, and lies outside every loop and branch."""
    if tensor.node.op.startswith("TensorArray") and tensor.node.op not in _ARRAY_READS:
        return False  # Its float only orders the ops on the array.
    dtype = tensor.dtype
    holds_numbers = dtype is None or dtype.is_float or dtype.is_integer or dtype == "bool"
    return holds_numbers and place_of(tensor) == OUTSIDE


def _is_plain_or_text(tensor: Tensor) -> bool:
    return _is_plain(tensor) or (tensor.dtype == "string" and place_of(tensor) == OUTSIDE)


def _can_be_outputs(tensors: Collection[Tensor]) -> bool:
    return len(tensors) <= _MAX_OUTPUTS and all(_is_plain(tensor) for tensor in tensors)


_WIDTHS = (_are_few, _have_one_source)
_FEEDABLE = (_is_plain, _is_plain_or_text)


def _data_consumers(node: Node) -> list[Node]:
    return [consumer for tensor in node.outputs for consumer in tensor.consumers]


class _Finder:
    """Moves the ends of a model inward, until they are few tensors that can be fed or fetched."""

    def __init__(self, model: Model) -> None:
        graph = model.graph
        self._inputs = {label: graph.tensor(name) for label, name in model.inputs.items()}
        self._outputs = {label: graph.tensor(name) for label, name in model.outputs.items()}
        needed = walks.upstream(tensor.node for tensor in self._outputs.values())
        self._order = [node for node in graph.topological() if node in needed]
        self._position = {node: index for index, node in enumerate(self._order)}
        self._varying = self._varying_with(self._inputs.values())

        self._depth: dict[Node, int] = {}
        for node in self._order:
            deepest = max((self._depth.get(one, 0) for one in node.producers), default=0)
            self._depth[node] = deepest + 1 if self._is_layer(node) else deepest

    @staticmethod
    def _varying_with(tensors: Iterable[Tensor]) -> dict[Node, None]:
        """Returns the nodes whose values, and not only whose shapes, depend on some tensors."""

        def readers(node: Node) -> list[Node]:
            return [one for one in _data_consumers(node) if one.op not in _IGNORE_VALUES]

        return walks.reach([tensor.node for tensor in tensors], readers)

    def _is_layer(self, node: Node) -> bool:
        if node.op not in kinds.GATHERS:
            return node.op in kinds.WITH_WEIGHTS
        is_float = bool(node.output.dtype and node.output.dtype.is_float)
        return is_float and node.input(0).node not in self._varying

    def by_layers_upstream(self, nodes: Collection[Node]) -> list[Node]:
        """Sorts nodes by the layers that come before them, and drops those that no output needs."""
        needed = [node for node in self._order if node in nodes]
        return sorted(needed, key=lambda node: self._depth[node])

    def splits(self, ordered: Sequence[Node]) -> list[int]:
        """Returns the indices at which layers lie between the earlier nodes and the later ones."""
        depths = [self._depth[node] for node in ordered]
        gaps = {index: depths[index] - depths[index - 1] for index in range(1, len(depths))}
        widest = heapq.nlargest(_MAX_SPLITS, gaps, key=lambda index: gaps[index])
        return [0, len(ordered), *(index for index in widest if gaps[index])]

    def before(self, blocked: Sequence[Node]) -> list[Tensor]:
        """Returns the last tensors that can be computed without some nodes.

        Where those are many, it returns the fewest that it finds without giving up a layer.
        """
        lost = walks.downstream([*blocked, *self._loops_around(blocked)])
        frontier: dict[Tensor, None] = {}
        for node in self._order:
            if node in lost:
                frontier |= self._varying_inputs(node, lost)
        is_too_wide = len(frontier) > _MAX_OUTPUTS
        best = list(frontier)
        for node in reversed(self._order):
            own = [tensor for tensor in node.outputs if tensor in frontier]
            if not own or (_can_be_outputs(own) and not is_too_wide):
                continue
            if self._is_layer(node) and _can_be_outputs(best):
                break
            for tensor in own:
                del frontier[tensor]
            lost[node] = None
            frontier |= self._varying_inputs(node, lost)
            is_narrower = 0 < len(frontier) < len(best) or not _can_be_outputs(best)
            if is_narrower and _can_be_outputs(frontier):
                best = list(frontier)
        return [tensor for tensor in best if self._computes([tensor], [])]

    def _loops_around(self, nodes: Sequence[Node]) -> list[Node]:
        """Returns all the nodes of each TensorFlow 1 loop that holds one of these."""
        inside = [node.producers[0] if node.op in kinds.EXITS else node for node in nodes]
        loops = {frames_of(node)[0] for node in inside if frames_of(node)}
        return [node for node in self._order if frames_of(node) and frames_of(node)[0] in loops]

    def _varying_inputs(self, node: Node, lost: Collection[Node]) -> dict[Tensor, None]:
        inputs = [tensor for tensor in node.inputs if tensor.node not in lost]
        return dict.fromkeys(tensor for tensor in inputs if tensor.node in self._varying)

    def behind(
        self,
        blocked: Sequence[Node],
        is_narrow_enough: Callable[[Collection[Tensor]], bool],
        can_be_fed: Callable[[Tensor], bool],
    ) -> list[Tensor]:
        """Returns the first tensors that can stand in for all that some nodes compute."""
        blocked = [*blocked, *self._loops_around(blocked)]
        upstream = walks.upstream(blocked)
        lost = {node for node in walks.downstream(blocked) if node in upstream}
        unread: dict[Tensor, set[Node]] = {}

        def lose(node: Node) -> None:
            lost.add(node)
            for tensor in node.inputs:
                unread.get(tensor, set()).discard(node)
                if not unread.get(tensor):
                    unread.pop(tensor, None)
            for tensor in node.outputs:
                readers = {one for one in tensor.consumers if one in self._position} - lost
                if readers:
                    unread[tensor] = readers

        for node in self._order:
            if node in lost:
                lose(node)
        for node in self._order:
            read = [tensor for tensor in node.inputs if node in unread.get(tensor, ())]
            if read and not (is_narrow_enough(unread) and all(map(can_be_fed, read))):
                lose(node)
        return list(unread)

    def cut(
        self, new_inputs: list[Tensor], new_outputs: list[Tensor], blocked: Collection[Node]
    ) -> tuple[_Worth, Cut] | None:
        """Completes a cut with the ends that stay, and returns it unless it keeps nothing."""
        avoided = set(blocked)
        fed = [*new_inputs, *self._inputs.values()]
        outputs = {
            label: tensor
            for label, tensor in self._outputs.items()
            if avoided.isdisjoint(self._between(fed, [tensor]))
        }
        keeps_outputs = len(outputs) == len(self._outputs)
        if not keeps_outputs:
            outputs |= {tensor.reference: tensor for tensor in new_outputs}
        kept = self._between(fed, outputs.values())
        if not blocked or not avoided.isdisjoint(kept):
            return None
        if not self._computes(outputs.values(), new_inputs):
            return None

        read = {tensor for node in kept for tensor in node.inputs}
        used = [tensor for tensor in new_inputs if tensor in read]
        inputs = [tensor.reference for tensor in used]
        inputs += [label for label, tensor in self._inputs.items() if tensor in read]
        layers = [node for node in kept if self._is_layer(node)]
        worth = _Worth(
            layers=len(layers),
            moves_one_end=keeps_outputs or not used,
            has_one_tensor=len(used) <= 1,
            has_one_source=_have_one_source(used),
            nodes=len(kept),
        )
        return worth, Cut(inputs if used else None, None if keeps_outputs else list(outputs))

    @staticmethod
    def _between(fed: Collection[Tensor], fetched: Iterable[Tensor]) -> dict[Node, None]:
        """Returns the nodes that run, where some tensors are fed."""
        given = set(fed)
        given_nodes = {tensor.node for tensor in given}

        def needs(node: Node) -> list[Node]:
            producers = [tensor.node for tensor in node.inputs if tensor not in given]
            return [one for one in producers if one not in given_nodes]

        return walks.reach([tensor.node for tensor in fetched if tensor not in given], needs)

    def _computes(self, fetched: Iterable[Tensor], new_inputs: Sequence[Tensor]) -> bool:
        """Returns whether some tensors are more than constants or copies of the inputs."""
        fed = [*new_inputs, *self._inputs.values()]
        varying = self._varying_with(fed) if new_inputs else self._varying
        nodes = self._between(fed, fetched)
        return any(node in varying and node.op not in _COMPUTE_NOTHING for node in nodes)
