"""Rules: a pattern, and a function that gives the expression to put in its place."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import GRADIENT_OVERRIDE
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model, graph_of
from protosurgeon.rewrite import gradients, patterns
from protosurgeon.rewrite.matching import Match, Matcher, Stage, could_match, other_outputs_in_use
from protosurgeon.rewrite.patterns import Call, Pattern
from protosurgeon.rewrite.substitution import reads_itself, substitute
from protosurgeon.support.arguments import require
from protosurgeon.support.wording import listing


def match(pattern: Pattern, target: Model | Graph) -> list[Match]:
    """Returns every place where a rule with this pattern could fire, in function bodies too."""
    require("pattern", pattern, Pattern)
    matches = []
    for graph in graph_of(target).with_bodies():
        for root in graph.find(op=patterns.root_ops(pattern)):
            if found := next(Matcher().matches(pattern, root), None):
                matches.append(found)
    return matches


class _Captured(Pattern, Tensor):  # type: ignore[misc]
    """A tensor that takes part in expressions, such as `x * 2`."""


class Rule:
    """A pattern with its replacement, as `@ps.rule(pattern)` makes it."""

    def __init__(self, pattern: Pattern, replacement: Callable[..., Any]) -> None:
        require("pattern", pattern, Pattern)
        require("replacement", replacement, Callable[..., Any])
        self.pattern = pattern
        """The pattern that the rule looks for."""
        self.replacement = replacement
        """The decorated function, which returns what takes the place of a match."""
        self.name = replacement.__name__
        """The name of the decorated function."""
        self.__doc__ = replacement.__doc__
        self.ops = patterns.root_ops(pattern)
        """The ops that the root of a match can have."""
        self._parameters = list(inspect.signature(replacement).parameters)
        if not self.ops:
            raise SurgeryError(f"The pattern of rule '{self.name}' must have an op at its root.")
        available = {"root", *patterns.capture_names(pattern)}
        if unknown := [name for name in self._parameters if name not in available]:
            raise SurgeryError(
                f"Rule '{self.name}' takes {listing(unknown)}, which its pattern does not capture."
            )

    def apply(self, target: Model | Graph) -> int:
        """Rewrites every match once, in place and in function bodies too, and returns the count."""
        count = 0
        for graph in graph_of(target).with_bodies():
            rewriter = _Rewriter(graph, keeps_function=False)
            for root in graph.find(op=self.ops):
                if rewriter.try_rule(self, root):
                    graph.analyses.recorded_shapes.forget_downstream([root])
                    count += 1
        return count

    def explain(self, node: Node) -> str:
        """Says whether the rule would fire at a node, and if not, why not."""
        require("node", node, Node)
        matcher = Matcher()
        mark = node.graph.index.mark()
        proposal = self._propose(node, matcher)
        node.graph.remove(*node.graph.index.added_since(mark))
        if proposal:
            return f"{self.name} matches at '{node.name}'."
        return f"{self.name} does not match at '{node.name}': {matcher.reason}."

    def __call__(
        self,
        graph: Graph,
        where: Callable[[Node], object] | None = None,
        keeps_function: bool = True,
    ) -> int:
        """Rewrites every match in one graph, for a rule that is trusted to change no shape.

        A rule that `keeps_function` also keeps gradients, and the order of side effects.
        """
        rewriter = _Rewriter(graph, keeps_function)
        roots = graph.find(op=self.ops, where=where)
        return len([root for root in roots if rewriter.try_rule(self, root)])

    def _propose(self, root: Node, matcher: Matcher) -> tuple[Match, Any] | None:
        """Returns the first match at a node that the rule has a replacement for, with that."""
        for found in matcher.matches(self.pattern, root):
            expression = self.replacement(**self._arguments(found))
            if expression is None:
                objection: str | None = "the pattern matches, but the rule's function returned None"
            elif _gives_all_outputs(found, expression):
                objection = None
            else:
                objection = other_outputs_in_use(root)
            if objection is None:
                return found, expression
            matcher.fail(found, objection, Stage.REPLACEMENT)
        return None

    def _arguments(self, found: Match) -> dict[str, Any]:
        """Returns the captures that the replacement takes. One that did not occur is None."""
        available = {"root": found.root, **found.captures}
        arguments = {}
        for name in self._parameters:
            item = available.get(name)
            arguments[name] = _Captured(item.node, item.port) if type(item) is Tensor else item
        return arguments

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"


def rule(pattern: Pattern) -> Callable[[Callable[..., Any]], Rule]:
    """Decorates a function that takes captures by name, and `root` for the matched node.

    It returns an expression, a captured tensor or a constant; a tuple of those for several outputs;
    or None to leave the match alone.
    """
    require("pattern", pattern, Pattern)
    return lambda replacement: Rule(pattern, replacement)


def apply_together(rules: Sequence[Rule], graph: Graph) -> int:
    """Tries some rules that keep the function at each node, and returns how often they fired.

    The consumers of a rewritten node get another try, so one sweep follows a chain in any order.
    """
    rules_by_op: dict[str, list[Rule]] = {}
    for one in rules:
        for op in one.ops:
            rules_by_op.setdefault(op, []).append(one)
    rewriter = _Rewriter(graph, keeps_function=True)
    queue = deque(graph.find(op=rules_by_op))
    queued = set(queue)
    count = 0
    while queue:
        root = queue.popleft()
        queued.remove(root)
        for one in rules_by_op.get(root.header.op, ()):
            if rewriter.try_rule(one, root):
                count += 1
                again = [consumer for consumer in root.consumers if consumer not in queued]
                queue += again
                queued.update(again)
                break
    return count


class _Rewriter:
    """Fires rules in one graph."""

    def __init__(self, graph: Graph, keeps_function: bool) -> None:
        self._graph = graph
        self._keeps_function = keeps_function

    @cached_property
    def _recorded(self) -> set[Node]:
        return gradients.recorded_nodes(self._graph)

    def try_rule(self, one: Rule, root: Node) -> bool:
        """Rewrites the rule's match at a node, and tells whether there was one."""
        if root not in self._graph.index.serials or not could_match(one.pattern, root):
            return False
        mark = self._graph.index.mark()
        proposal = one._propose(root, Matcher())
        if proposal is None:
            return False
        found, expression = proposal
        if self._keeps_function and _loses_gradient(found, expression):
            return False
        if added := self._graph.index.added_since(mark):
            _require_not_built_on(root, expression, added)
        former_producers = [producer for node in found.nodes for producer in node.producers]
        substitute(found, expression, after_effects=self._keeps_function)
        sweep(former_producers, spare=self._recorded)
        return True


def _parts_of(expression: Any) -> list[Any]:
    results = expression if isinstance(expression, tuple) else [expression]
    return [part for result in results for part in patterns.parts(result)]


def _require_not_built_on(root: Node, expression: Any, added: Collection[Node]) -> None:
    """Refuses a replacement whose function has added nodes that compute it from the root."""
    graph = root.graph
    used = [graph[part] for part in _parts_of(expression) if isinstance(part, Node | Tensor)]
    needed = walks.reach(used, lambda node: node.producers if node in added else ())
    if root in needed:
        graph.remove(*added)
        raise reads_itself(root)


def _gives_all_outputs(found: Match, expression: Any) -> bool:
    """Tells whether a replacement is a tuple, or the same op in the place of a shared root."""
    if isinstance(expression, Call):
        is_same_op = expression.ops[0] == found.root.op and expression.port == 0
        return is_same_op and found.nodes[found.root]
    return isinstance(expression, tuple)


def _loses_gradient(found: Match, expression: Any) -> bool:
    """Tells whether a matched node has a gradient of its own that the replacement lacks."""
    if not gradients.with_own_gradient(found.nodes):
        return False
    calls = [part for part in _parts_of(expression) if isinstance(part, Call)]
    return not any(GRADIENT_OVERRIDE in call.attrs for call in calls)
