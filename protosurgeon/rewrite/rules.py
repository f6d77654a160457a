"""Rules: a pattern, and a function that gives the expression to put in its place."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.edit.branches import constant_anchors, pivot
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model, graph_of
from protosurgeon.rewrite.matching import Match, Matcher, could_match, other_outputs_in_use
from protosurgeon.rewrite.patterns import Call, Capture, Constant, Either, Pattern, parts
from protosurgeon.support.wording import listing


def root_ops(pattern: Any) -> set[str]:
    if isinstance(pattern, Either):
        return {op for option in pattern.options for op in root_ops(option)}
    return set(pattern.ops) if isinstance(pattern, Call) else set()


def match(pattern: Pattern, target: Model | Graph) -> list[Match]:
    """Every place where a rule with this pattern could fire, in function bodies too."""
    roots = (
        node
        for graph in graph_of(target).with_bodies()
        for node in graph.find(op=root_ops(pattern))
    )
    return [found for root in roots if (found := next(Matcher().matches(pattern, root), None))]


class _Captured(Pattern, Tensor):  # type: ignore[misc]
    """A tensor that takes part in expressions, such as `x * 2`."""


class Rule:
    """Made by `@ps.rule(pattern)`."""

    def __init__(self, pattern: Pattern, replacement: Callable[..., Any]) -> None:
        self.pattern, self.replacement = pattern, replacement
        self.name, self.__doc__ = replacement.__name__, replacement.__doc__
        self.ops = root_ops(pattern)
        self._parameters = list(inspect.signature(replacement).parameters)
        captures = {
            part if isinstance(part, str) else getattr(part, "name", None)
            for part in parts(pattern)
        }
        if not self.ops:
            raise SurgeryError(f"The pattern of rule '{self.name}' must end in an op.")
        if unknown := [
            name for name in self._parameters if name not in captures and name != "root"
        ]:
            raise SurgeryError(
                f"Rule '{self.name}' takes {listing(unknown)}, which its pattern does not capture."
            )

    def apply(self, target: Model | Graph) -> int:
        """Rewrites every match once, in place and in function bodies too. Returns how many there were."""
        return sum(map(self, graph_of(target).with_bodies()))

    def __call__(self, graph: Graph, where: Callable[[Node], object] | None = None) -> int:
        """As a pass over one graph."""
        fired = 0
        for root in graph.find(op=self.ops, where=where):
            if (
                root in graph
                and could_match(self.pattern, root)
                and (found := next(self._candidates(root, Matcher()), None))
            ):
                _substitute(*found)
                fired += 1
        return fired

    def explain(self, node: Node) -> str:
        """Whether the rule would fire at a node, and if not, how near it came."""
        matcher = Matcher()
        if next(self._candidates(node, matcher), None):
            return f"{self.name} matches at '{node.name}'."
        return f"{self.name} does not match at '{node.name}': {matcher.reason}."

    def _candidates(self, root: Node, matcher: Matcher) -> Iterator[tuple[Match, Any]]:
        for found in matcher.matches(self.pattern, root):
            captures = {
                key: _Captured(*item) if type(item) is Tensor else item
                for key, item in found.captures.items()
            }
            available = {"root": root, **captures}
            expression = self.replacement(
                **{name: available.get(name) for name in self._parameters}
            )
            if expression is None:
                matcher.fail(found, "the pattern fits, but the replacement declined", bonus=2000)
            elif type(expression) is not tuple and (objection := other_outputs_in_use(root)):
                matcher.fail(found, objection, bonus=2000)
            else:
                yield found, expression

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"


def rule(pattern: Pattern) -> Callable[[Callable[..., Any]], Rule]:
    """Decorates a function that takes captures by name, and `root` for the matched node.

    It returns an expression, a captured tensor or a constant; a tuple of those for several outputs;
    or None to leave the match alone.
    """
    return lambda replacement: Rule(pattern, replacement)


def _substitute(found: Match, expression: Any) -> None:
    """The root becomes the replacement's last node, so it keeps its name, its readers and its device."""
    root, graph = found.root, found.root.graph
    former = [source for node in found.nodes for source in node.producers]
    controls = [control for node in found.nodes for control in node.controls]
    controls += [anchor for source in found.constants for anchor in constant_anchors(source)]
    outer = [
        tensor for node in found.nodes for tensor in node.inputs if tensor.node not in found.nodes
    ]
    size, dtype = len(graph), root.outputs[0].dtype if root.outputs else None
    builder, original = _Builder(found), deepcopy(root.proto)
    try:
        if type(expression) is tuple:
            root.unchecked.become("IdentityN", list(map(builder.operand, expression)))
        elif isinstance(expression, Call) and expression.port == 0:
            operands = list(map(builder.operand, expression.operands))
            if expression.ops[0] != root.op:
                expression = _without_inherited_attrs(expression, root)
            root.unchecked.become(expression.ops[0], operands, **expression.attrs)
        elif isinstance(last := builder.operand(expression), Node | Tensor):
            root.unchecked.become("Identity", [last])
        else:
            root.unchecked.become_constant(last, dtype)
        if dtype and root.outputs and (given := root.output.dtype) and given.base != dtype.base:
            raise SurgeryError(
                f"A rule would turn '{root.name}' from {dtype} into {given}. End it with a Cast."
            )
    except SurgeryError:
        with root.unchecked.editing() as proto:
            proto.CopyFrom(original)
        graph.remove(*list(graph)[size:])
        raise

    made = [*builder.nodes.values(), root]
    read = {tensor for node in made for tensor in node.inputs}
    read |= {source.chain[0] for source in found.constants}
    dropped = [tensor for tensor in outer if tensor not in read]
    if dropped and graph.analyses.places.has_control_flow:
        controls += map(pivot, dropped)  # one of them may be all that keeps the match in its branch
    controls = [
        control for control in controls if control not in found.nodes or found.nodes[control]
    ]
    for node in made if controls else ():
        if not any(source in made for source in node.producers):
            node.controls = [*node.controls, *controls]
    sweep(former)


def _without_inherited_attrs(call: Call, root: Node) -> Call:
    """An attr of the old op that the new one happens to share would mean something else there."""
    facts = root.graph.library.facts(call.ops[0])
    inherited = [
        name for name in root.attrs if facts and name in facts.defaults and name not in call.attrs
    ]
    typing = {argument.type_attr for argument in facts.proto.input_arg} if facts else set()
    defaults = {name: facts.defaults[name] for name in inherited if facts and name not in typing}
    return Call(call.ops, call.operands, {**defaults, **call.attrs})


class _Builder:
    """Adds the inner nodes of a replacement, under the root's name. An expression used twice is built once."""

    def __init__(self, found: Match) -> None:
        self._found = found
        self.nodes: dict[tuple[int, ...], Node] = {}

    def operand(self, expression: Any) -> Any:
        if isinstance(expression, str | Capture | Constant):
            return self._found[expression if isinstance(expression, str) else str(expression.name)]
        if (expression.node if isinstance(expression, Tensor) else expression) is self._found.root:
            raise SurgeryError(
                f"A rule cannot make '{self._found.root}' read itself. Build on its inputs instead."
            )
        if not isinstance(expression, Call):
            return expression
        key = (id(expression.ops), id(expression.operands), id(expression.attrs))
        if key not in self.nodes:
            root, op = self._found.root, expression.ops[0]
            operands = list(map(self.operand, expression.operands))
            name = root.graph.unique_name(f"{root.name}/{expression.name or op}")
            self.nodes[key] = root.graph.add(op, *operands, name=name, **expression.attrs)
            self.nodes[key].device = root.device
        return Tensor(self.nodes[key], expression.port)
