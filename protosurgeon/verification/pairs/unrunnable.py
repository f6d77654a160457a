"""Leads a proof around the nodes that cannot run here: custom ops, and ops without a CPU kernel."""

from __future__ import annotations

import re
from dataclasses import replace

from protosurgeon.errors import RunError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.support.wording import listing
from protosurgeon.verification.pairs.ends import Matching
from protosurgeon.verification.verdicts import Verdict, Verification

_NO_KERNEL = re.compile(r"No OpKernel was registered to support Op '(\w+)'")


def op_without_kernel(error: RunError) -> str | None:
    """Returns the op that an error of TensorFlow says it has no kernel for."""
    found = _NO_KERNEL.search(str(error))
    return found[1] if found else None


class Detour:
    """Compares what goes into such a node, and feeds both sides alike where it comes out.

    That needs a node of the same name and op on both sides, whose tensors have known dtypes.
    """

    def __init__(self, matching: Matching, runs_custom_ops: bool) -> None:
        self.nodes: dict[str, list[str]] = {}
        """For each output, the names of the nodes on its way that were not run."""
        self._matching = matching
        self._named_outputs = list(matching.reference.outputs)
        self._graph = matching.reference.model.graph
        if not runs_custom_ops:
            is_custom = self._graph.library.is_custom
            self._go_around([node for node in self._needed() if is_custom(node.op)])

    def avoid(self, op: str) -> bool:
        """Goes around all nodes of an op, and tells whether it could."""
        return self._go_around([node for node in self._needed() if node.op == op])

    def complete(self, verification: Verification) -> Verification:
        """Returns the verification, with the nodes that were not run named as unexercised."""
        if not self.nodes:
            return verification
        by_output = {verdict.output: verdict for verdict in verification.outputs}
        for label, skipped in self.nodes.items():
            verdict = by_output.get(label, Verdict(label, "match", None))
            if verdict.status != "mismatch":
                detail = f"{listing(skipped)} cannot be run here. {verdict.detail}"
                unexercised = (*skipped, *verdict.unexercised)
                by_output[label] = replace(
                    verdict, status="unproved", detail=detail.strip(), unexercised=unexercised
                )
        skipped_count = len({name for names in self.nodes.values() for name in names})
        tried = verification.tried
        tried = replace(tried, unexercised=tried.unexercised + skipped_count)
        return Verification(list(by_output.values()), verification.notes, tried)

    def _needed(self, outputs: list[str] | None = None) -> dict[Node, None]:
        ends = self._matching.reference
        fed = [self._graph.tensor(name) for name in ends.inputs.values()]
        fetched = [self._graph.tensor(name) for name in outputs or ends.outputs.values()]
        return walks.upstream([tensor.node for tensor in fetched if tensor not in fed], stop=fed)

    def _go_around(self, nodes: list[Node]) -> bool:
        if not nodes or not all(self._has_a_way_around(node) for node in nodes):
            return False
        sides = (self._matching.reference, self._matching.result)
        for label, name in list(self._matching.reference.outputs.items()):
            if label in self._named_outputs:
                above = walks.upstream([self._graph[name]])
                if skipped := [node.name for node in nodes if node in above]:
                    self.nodes.setdefault(label, []).extend(skipped)
            if self._graph[name] in nodes:
                for side in sides:
                    del side.outputs[label]
        for node in nodes:
            for side in sides:
                twin = side.model.graph[node.name]
                side.inputs |= {tensor.reference: tensor.name for tensor in _used_outputs(node)}
                for index in _computed_inputs(node, nodes):
                    side.outputs[f"input {index} of {node.name}"] = twin.inputs[index].name
            added = [f"input {index} of {node.name}" for index in _computed_inputs(node, nodes)]
            self._matching.unnamed += added
        return True

    def _has_a_way_around(self, node: Node) -> bool:
        twin = self._matching.result.model.graph.get(node.name)
        if twin is None or twin.op != node.op or len(twin.inputs) != len(node.inputs):
            return False
        are_known = all(_is_plain(tensor) for tensor in _used_outputs(node))
        return are_known and place_of(node) == OUTSIDE


def _used_outputs(node: Node) -> list[Tensor]:
    """Returns the outputs that a runnable node reads."""
    is_custom = node.graph.library.is_custom
    return [
        tensor
        for tensor in node.outputs
        if any(not is_custom(consumer.op) for consumer in tensor.consumers)
    ]


def _computed_inputs(node: Node, skipped: list[Node]) -> list[int]:
    return [
        index
        for index, tensor in enumerate(node.inputs)
        if _is_plain(tensor) and tensor.node not in skipped
    ]


def _is_plain(tensor: Tensor) -> bool:
    return tensor.dtype is not None and not tensor.dtype.is_opaque
