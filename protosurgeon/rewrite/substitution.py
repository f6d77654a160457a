"""Puts the expression that a rule returns in the place of its match."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.edit import build
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import GRADIENT_OVERRIDE
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.matching import Match
from protosurgeon.rewrite.patterns import Call, Capture, Constant


def substitute(match: Match, expression: Any, after_effects: bool) -> None:
    """Makes the root the last node of the expression, so it keeps its name, consumers and device.

    A refusal leaves the graph as it was.
    """
    root = match.root
    original = deepcopy(root.proto)
    inner_nodes = [node for node in match.nodes if node is not root]
    with (
        replacing(root, inner_nodes, after_effects),
        build.removing_additions_if_refused(root.graph),
    ):
        try:
            _Builder(match).rebuild_root(expression)
        except SurgeryError:
            with root.unchecked.editing() as proto:
                proto.CopyFrom(original)
            raise
    if root.op != original.op:
        root.attrs.discard(GRADIENT_OVERRIDE)  # it named a gradient of the former op


def reads_itself(root: Node) -> SurgeryError:
    """Returns the error for a replacement that is computed from the node that it replaces."""
    return SurgeryError(
        f"A rule cannot make '{root}' read itself. "
        "Build the replacement from the node's inputs instead."
    )


class _Builder:
    """Builds the nodes of a replacement, under the root's name, and each of them only once."""

    def __init__(self, match: Match) -> None:
        self._match = match
        self._root = match.root
        self._built: dict[tuple[int, ...], Node] = {}

    def rebuild_root(self, expression: Any) -> None:
        root = self._root
        dtype = _first_dtype(root)
        if isinstance(expression, tuple):
            root.unchecked.become("IdentityN", [self._operand(part) for part in expression])
        elif isinstance(expression, Call) and expression.port == 0:
            op = expression.ops[0]
            operands = [self._operand(operand) for operand in expression.operands]
            root.unchecked.become(op, operands, **_attrs_to_reset(root, op) | {**expression.attrs})
        else:
            result = self._operand(expression)
            if isinstance(result, Node | Tensor):
                root.unchecked.become("Identity", [result])
            else:
                root.unchecked.become_constant(result, dtype)
        new_dtype = _first_dtype(root)
        if dtype and new_dtype and new_dtype.base != dtype.base:
            raise SurgeryError(
                f"A rule would change the dtype of '{root.name}' from {dtype} to {new_dtype}. "
                "Wrap the replacement in a Cast."
            )

    def _operand(self, expression: Any) -> Any:
        """Returns the tensor, the node or the value that an expression stands for."""
        if isinstance(expression, str):
            return self._match[expression]
        if isinstance(expression, Capture | Constant):
            return self._match[str(expression.name)]
        if isinstance(expression, Call):
            return Tensor(self._node(expression), expression.port)
        node = expression.node if isinstance(expression, Tensor) else expression
        if node is self._root:
            raise reads_itself(self._root)
        return expression

    def _node(self, call: Call) -> Node:
        # `call[0]` and `call[1]` are two objects that share these parts, and stand for one node.
        key = (id(call.ops), id(call.operands), id(call.attrs))
        if key not in self._built:
            root = self._root
            operands = [self._operand(operand) for operand in call.operands]
            node = root.graph.add_under(root, call.ops[0], *operands, name=call.name, **call.attrs)
            node.device = root.device
            self._built[key] = node
        return self._built[key]


def _first_dtype(node: Node) -> DType | None:
    outputs = node.outputs
    return outputs[0].dtype if outputs else None


def _attrs_to_reset(root: Node, new_op: str) -> dict[str, Any]:
    """Returns the defaults of the attrs that another op shares with the root only by name."""
    facts = root.graph.library.facts(new_op)
    if facts is None or new_op == root.op:
        return {}
    inferred = {argument.type_attr for argument in facts.proto.input_arg}
    shared = [name for name in root.attrs if name in facts.defaults and name not in inferred]
    return {name: facts.defaults[name] for name in shared}
