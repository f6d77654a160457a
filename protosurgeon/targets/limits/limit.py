"""Defines a limit."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.pipeline import Pass
from protosurgeon.rewrite.rules import Rule


def _always(node: Node) -> bool:
    return True


@dataclass(frozen=True)
class Limit:
    """Describes a kind of node that a target cannot take, and the rewrites that avoid it."""

    reason: str | Callable[[Node], str]
    """Completes a sentence about such a node, as in "is dilated"."""
    ops: Collection[str] | None = None
    """Names the ops that the limit concerns. None stands for all."""
    test: Callable[[Node], bool] = _always
    """Returns whether a node with one of those ops is over the limit."""
    lowerings: Sequence[Rule | Pass] = ()
    """Lists the rewrites to try, in order.

    A rule is applied only to the nodes that are over the limit. A pass finds its own work.
    """
    cleanups: Sequence[Pass] = ()
    """Lists the passes that join those of the optimizer, once one of the lowerings has fired."""
    last_resorts: Sequence[Pass] = ()
    """Lists the passes that wait until no lowering has anything to do. One runs in each round."""
    last_lowerings: Sequence[Rule] = ()
    """Lists the rules that optimizing would undo. They are applied once, after all else."""

    @property
    def rewrites(self) -> list[Rule | Pass]:
        """Returns every rule and pass that the limit lists."""
        return [*self.lowerings, *self.cleanups, *self.last_resorts, *self.last_lowerings]

    def concerns(self, op: str) -> bool:
        """Returns whether a node with this op could be over the limit."""
        return self.ops is None or op in self.ops

    def refuses(self, node: Node) -> bool:
        """Returns whether a node is over the limit."""
        return self.concerns(node.op) and self.test(node)

    def explain(self, node: Node) -> str:
        """Returns the reason for a node that is over the limit."""
        return self.reason if isinstance(self.reason, str) else self.reason(node)
