"""The questions that can be asked about the shapes in a graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

from protosurgeon.graph.analyses.forward import ForwardAnalysis
from protosurgeon.graph.analyses.recorded_shapes import recorded
from protosurgeon.graph.analyses.shapes import functions, nodes, symbols
from protosurgeon.graph.analyses.shapes.solver import Solver
from protosurgeon.graph.analyses.shapes.symbols import Facts
from protosurgeon.graph.functions import calls
from protosurgeon.ops import kinds, sizes
from protosurgeon.ops.facts import UNKNOWN, Fact
from protosurgeon.ops.shapes import Shape
from protosurgeon.ops.sizes import Size, Sizes

if TYPE_CHECKING:
    from protosurgeon.graph.functions.function import Function
    from protosurgeon.graph.graph import Body, Graph
    from protosurgeon.graph.node import Node
    from protosurgeon.graph.tensor import Tensor

_MAX_CALL_DEPTH = 32
_MAX_CONTEXTS = 64
"""A function is inferred for this many kinds of arguments at most, which keeps the cost linear."""


class Shapes(ForwardAnalysis[Facts]):
    """What is known about the shape of each tensor, and about the elements of small ones.

    Whatever it claims holds on every run that succeeds, given that placeholders and variables have
    the shapes that they declare. Inside a loop, it compares tensors of the same iteration.
    """

    def __init__(self, graph: Graph, trust_recorded: bool) -> None:
        super().__init__(graph)
        self._trust_recorded = trust_recorded
        self._results: dict[Facts, Facts] = {}
        """If the graph is a function's body: its results, for each kind of arguments so far."""

    def __getitem__(self, tensor: Tensor) -> Shape:
        """Returns a tensor's shape, with None for each size, or a rank, that is not known."""
        if self._trust_recorded and tensor.node.header.op in kinds.CALLS:
            # A SavedModel records the shapes of its outputs, which saves reading its functions.
            shape = recorded(tensor)
            if shape is not None and None not in shape[1:]:
                return shape
        return nodes.static_shape(self._fact_of(tensor).shape)

    def sizes(self, tensor: Tensor) -> Sizes | None:
        """Returns a tensor's shape, with symbols for open sizes. Equal symbols are equal sizes."""
        return self._fact_of(tensor).shape

    def have_same_shape(self, a: Tensor, b: Tensor) -> bool:
        """Tells whether two tensors are sure to have the same shape."""
        shape = self.sizes(a)
        return a == b or (shape is not None and shape == self.sizes(b))

    def is_batch(self, size: Size, of: Tensor) -> bool:
        """Tells whether a size, from `sizes` or `sizes_in`, is sure to be the first of a tensor."""
        shape = self.sizes(of)
        return bool(shape and sizes.are_equal(size, shape[0]))

    def has_uniform_elements(self, container: Tensor) -> bool:
        """Tells whether all that was written to a TensorList is sure to have one shape."""
        contents = self._fact_of(container).contents
        written = contents.written if contents else ()
        return bool(written) and written[0] is not None and None not in written[0]

    def sizes_in(self, tensor: Tensor) -> Sizes | None:
        """Returns the elements of a small tensor of integers: numbers, symbols, or None if unknown.

        They come flat, in row-major order. The result is None if nothing is known about them.
        """
        fact = self._fact_of(tensor)
        if fact.values is None or tensor.dtype not in ("int32", "int64"):
            return None
        return fact.as_sizes

    def integers_in(self, tensor: Tensor) -> Shape:
        """Returns `sizes_in`, with None in the place of each symbol."""
        return nodes.static_shape(self.sizes_in(tensor))

    def _fact_of(self, tensor: Tensor) -> Fact:
        return symbols.at_port(self.fact(tensor.node), tensor.port)

    # Following edits

    def notice(self, node: Node) -> None:
        super().notice(node)
        self._results.clear()
        if self.facts and nodes.changes_shape(node):
            for variable in nodes.variables_written_by(node):
                super().notice(variable)

    def notice_removal(self, node: Node) -> None:
        super().notice_removal(node)
        self._results.clear()

    def clear(self) -> None:
        super().clear()
        self._results.clear()

    # Inference

    def sources(self, node: Node) -> Iterable[Node]:
        return ()  # the solver walks upstream itself, since it must take a loop as a whole

    def derive(self, node: Node) -> Facts:
        Solver(self.graph, self.facts, self._infer).solve(node)
        return self.facts[node]

    def _infer(self, node: Node, inputs: Sequence[Fact], depth: int = 0) -> Facts:
        op = node.header.op
        if op in calls.CALLERS or op in self.graph.library:
            facts = self._infer_call(node, inputs, depth)
        else:
            facts = nodes.infer(node, inputs)
        return self._completed(node, facts)

    def _completed(self, node: Node, facts: Facts) -> Facts:
        """Returns a node's facts less what a feed overrides, with recorded shapes and symbols."""
        if node.is_fed:
            facts = nodes.as_fed(facts)
        if self._trust_recorded:
            facts = nodes.with_recorded(node, facts)
        return tuple([symbols.named(fact, node, port) for port, fact in enumerate(facts)])

    def _infer_call(self, node: Node, inputs: Sequence[Fact], depth: int) -> Facts:
        def infer_results(call: Node, function: Function, arguments: Facts) -> Facts:
            analyses = function.analyses
            analyses.remember_caller(call)
            callee = analyses.shapes if self._trust_recorded else analyses.proven_shapes
            return callee._infer_results(arguments, depth + 1)

        if depth >= _MAX_CALL_DEPTH:
            return ()
        try:
            return functions.infer_call(node, inputs, infer_results)
        except nodes.RULE_ERRORS:  # a function is missing, or does not fit the call
            return ()

    def _infer_results(self, arguments: Facts, depth: int) -> Facts:
        """Returns the facts about the results of the function whose body this graph is."""
        body = cast("Body", self.graph)
        if arguments not in self._results and len(self._results) >= _MAX_CONTEXTS:
            arguments = (UNKNOWN,) * len(arguments)
        if arguments not in self._results:
            # A function that calls itself finds this entry, which claims nothing.
            self._results[arguments] = (UNKNOWN,) * len(body.results)
            self._results[arguments] = self._solve_body(body, arguments, depth)
        return self._results[arguments]

    def _solve_body(self, body: Body, arguments: Facts, depth: int) -> Facts:
        facts = {
            node: self._completed(node, (fact,))
            for node, fact in zip(body.arguments, arguments, strict=True)
        }
        solver = Solver(body, facts, partial(self._infer, depth=depth))
        for result in body.results:
            solver.solve(result)
        return tuple(symbols.at_port(facts[result], 0) for result in body.results)
