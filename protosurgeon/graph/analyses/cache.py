"""The one cache of all that is derived from a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from protosurgeon.graph.analyses.control_flow import Places
from protosurgeon.graph.analyses.effects import Effects, EffectsUpstream
from protosurgeon.graph.analyses.order import Order
from protosurgeon.graph.analyses.recorded_shapes import RecordedShapes

if TYPE_CHECKING:
    from protosurgeon.graph.analyses.shapes.analysis import Shapes
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node


class Analysis(Protocol):
    """What the cache asks of the analyses in it."""

    def notice(self, node: Node) -> None:
        """Learns that a node was edited."""

    def notice_addition(self, node: Node) -> None:
        """Learns that a node was added."""

    def notice_removal(self, node: Node) -> None:
        """Learns that a node was removed."""

    def clear(self) -> None:
        """Forgets all that it has derived."""


OneAnalysis = TypeVar("OneAnalysis", bound=Analysis)


class Analyses:
    """Each analysis is made when it is first asked for, and then follows every edit of the graph.

    So a pass may hold on to one while it edits, and never makes one of its own.
    """

    def __init__(self, graph: Graph) -> None:
        self.function_name: str | None = None
        """The name of the function whose body the graph is, if it is one."""
        self._graph = graph
        self._made: dict[str, Analysis] = {}
        self._effects: Effects | None = None
        self._callers: dict[Node, None] = {}
        self._input_nodes: Collection[str] = ()

    @property
    def places(self) -> Places:
        """The TensorFlow 1 loops and branches that each node lies in."""
        return self._get("places", Places)

    @property
    def order(self) -> Order:
        """A topological order, which tells what lies between two nodes."""
        return self._get("order", Order)

    @property
    def shapes(self) -> Shapes:
        """The static shapes, inferred with the help of those that the graph records."""
        return self._get_shapes("shapes", trust_recorded=True)

    @property
    def proven_shapes(self) -> Shapes:
        """The static shapes for rewrites to rest on. A file's recorded shapes may be stale."""
        return self._get_shapes("proven_shapes", trust_recorded=False)

    @property
    def recorded_shapes(self) -> RecordedShapes:
        """The shapes that the graph records about itself, in `_output_shapes` and the like."""
        return self._get("recorded_shapes", RecordedShapes)

    @property
    def effects(self) -> Effects:
        """The side effects of ops and functions, which a graph and its bodies share."""
        shared = self._graph.library.main.analyses
        if shared._effects is None:
            shared._effects = Effects(self._graph.library)
        return shared._effects

    @property
    def effects_upstream(self) -> EffectsUpstream:
        """Which nodes have a side effect among the nodes that they need."""
        return self._get("effects_upstream", EffectsUpstream)

    def remember_caller(self, call: Node) -> None:
        """Notes that a fact about a call was derived from this body, and lapses with an edit."""
        self._callers[call] = None

    def notice(self, node: Node) -> None:
        """Learns that a node was edited."""
        for analysis in self._made.values():
            analysis.notice(node)
        if self.function_name is not None:
            self._notify_callers()

    def notice_addition(self, node: Node) -> None:
        for analysis in self._made.values():
            analysis.notice_addition(node)
        if self.function_name is not None:
            self._notify_callers()

    def notice_removal(self, node: Node) -> None:
        for analysis in self._made.values():
            analysis.notice_removal(node)
        if self.function_name is not None:
            self._notify_callers()

    def clear(self) -> None:
        """Forgets everything, after a change to most of the graph."""
        for analysis in self._made.values():
            analysis.clear()
        if self._effects is not None:
            self._effects.clear()
        if self.function_name is not None:
            self._notify_callers()

    def _notify_callers(self) -> None:
        """Tells the calls of this body, and of the bodies that hold those, that it has changed."""
        pending = [self]
        while pending:
            changed = pending.pop()
            if changed.function_name is not None:
                stale = self.effects.notice_function(changed.function_name)
                pending += [self._graph.library[name].analyses for name in stale]
            while changed._callers:
                call, _ = changed._callers.popitem()
                for analysis in call.graph.analyses._made.values():
                    analysis.notice(call)
                pending.append(call.graph.analyses)

    def _get(self, key: str, make: Callable[[Graph], OneAnalysis]) -> OneAnalysis:
        if key not in self._made:
            self._made[key] = make(self._graph)
        return cast("OneAnalysis", self._made[key])

    def _get_shapes(self, key: str, trust_recorded: bool) -> Shapes:
        self._follow_inputs()
        if key not in self._made:
            # Most commands ask for no shapes.
            from protosurgeon.graph.analyses.shapes.analysis import Shapes

            self._made[key] = Shapes(self._graph, trust_recorded)
        return cast("Shapes", self._made[key])

    def _follow_inputs(self) -> None:
        """A node that is declared an input no longer has the value that it computes."""
        input_nodes = self._graph.boundary.input_nodes()
        if input_nodes is self._input_nodes:
            return
        changed = set(input_nodes).symmetric_difference(self._input_nodes)
        self._input_nodes = input_nodes
        for name in changed:
            if node := self._graph.get(name):
                self.notice(node)
