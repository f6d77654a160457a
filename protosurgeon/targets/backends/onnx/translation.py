"""Translates a TensorFlow graph to ONNX, one node at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar, cast

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.operators import Dialect, UnmappableError
from protosurgeon.targets.obstacles import Obstacle

NodeMapping: TypeAlias = Callable[..., Value | Sequence[Value]]
"""Takes a builder, a node and a value for each input, and returns a value for each output."""
_OneMapping = TypeVar("_OneMapping", bound=NodeMapping)

MAPPINGS: dict[str, list[NodeMapping]] = {}
"""Holds the mappings of each op, in the order in which they are tried. No other op is written."""

_MAX_FLOATS_TO_DECODE = 2**14


class UntranslatedError(Exception):
    """Some nodes have no mapping that applies."""

    def __init__(self, obstacles: Sequence[Obstacle]) -> None:
        super().__init__(obstacles)
        self.obstacles = obstacles


def maps(*ops: str, first: bool = False) -> Callable[[_OneMapping], _OneMapping]:
    """Registers a mapping. With `first`, it is tried before the others that its ops have."""

    def register(mapping: _OneMapping) -> _OneMapping:
        for op in ops:
            known = MAPPINGS.setdefault(op, [])
            known.insert(0 if first else len(known), mapping)
        return mapping

    return register


def translate(
    onnx: Builder, graph: Graph, given: Mapping[Tensor, Value], wanted: Sequence[Tensor]
) -> list[Value]:
    """Adds the operations that compute some tensors from others, and returns their values."""
    scope = f"{onnx.source}/" if onnx.source else ""
    caller = onnx.source
    values = onnx.translated
    values.update(given)
    obstacles: list[Obstacle] = []
    for node in _needed_nodes(graph, given, wanted):
        onnx.source = scope + node.name
        inputs = [value_of(onnx, tensor) for tensor in node.inputs]
        try:
            results = _apply_mapping(onnx, node, inputs)
        except UnmappableError as error:
            obstacles.append(Obstacle(node.name, node.op, str(error)))
        except UntranslatedError as error:
            obstacles += error.obstacles
        else:
            for tensor, value in zip(node.outputs, results, strict=False):
                values[tensor] = _with_facts_of(onnx, tensor, value)
    onnx.source = caller
    if obstacles:
        raise UntranslatedError(obstacles)
    return [values[tensor] for tensor in wanted]


def translate_body(
    onnx: Builder, body: Body, arguments: Sequence[Value], results: Iterable[int]
) -> list[Value]:
    """Adds the operations of a function, and returns the values of the results at these indices."""
    given = {node.output: value for node, value in zip(body.arguments, arguments, strict=True)}
    return translate(onnx, body, given, [body.results[index].input(0) for index in results])


def value_of(onnx: Builder, tensor: Tensor) -> Value:
    """Returns the value of a tensor upstream, for a mapping that looks beyond its own inputs."""
    return onnx.translated.get(tensor) or _stand_in(tensor)


def why_unmappable(dialect: Dialect, node: Node) -> str:
    """Returns what keeps a node from being written, which it learns by trying, or else nothing."""
    if node.op in ("Const", "Placeholder") or node.op in kinds.REPORTS or node.is_fed:
        return ""
    try:
        _apply_mapping(Builder(dialect), node, [_trial_input(tensor) for tensor in node.inputs])
    except UnmappableError as error:
        return str(error)
    except UntranslatedError:
        pass  # The nodes of a loop or a branch answer for themselves.
    return ""


def _needed_nodes(
    graph: Graph, given: Mapping[Tensor, Value], wanted: Sequence[Tensor]
) -> list[Node]:
    """Returns what the tensors need, in order. Control inputs count only for their side effects."""

    def producers(node: Node) -> list[Node]:
        return [tensor.node for tensor in node.inputs if tensor not in given]

    ends = [tensor.node for tensor in wanted if tensor not in given]
    inputs = {tensor.node for tensor in given}
    computed = [node for node in graph.operations() if node not in inputs]
    with_effects = [node for node in computed if _changes_state(node)]
    needed = walks.reach([*ends, *with_effects], producers)
    return [node for node in walks.topological(needed) if node in needed]


def _changes_state(node: Node) -> bool:
    """Returns whether leaving out a node that nothing reads could change what others compute."""
    if node.op in kinds.REPORTS or not node.graph.analyses.effects.matters(node.header):
        return False
    if node.op not in calls.CALLERS:
        return True
    bodies = node.graph.library.bodies([node])
    inner_nodes = [inner for body in bodies for inner in body.operations()]
    return any(_changes_state(inner) for inner in inner_nodes if inner.op not in calls.CALLERS)


def _apply_mapping(onnx: Builder, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Applies the first mapping that takes the node. What the others began is dead code.

    A node needs none if its outputs follow from static shapes.
    """
    refusal = UnmappableError("has no counterpart in ONNX")
    for mapping in MAPPINGS.get(node.op, ()):
        try:
            results = mapping(onnx, node, *inputs)
        except UnmappableError as error:
            refusal = error
        else:
            return [results] if isinstance(results, Value) else results
    known = [_known_integers(tensor) for tensor in node.outputs]
    if not known or any(array is None for array in known):
        raise refusal
    return [_stand_in(tensor) for tensor in node.outputs]


def _stand_in(tensor: Tensor) -> Value:
    """Returns a value that is like a tensor's, without translating its producer."""
    dtype = (tensor.dtype or DType.of("float32")).base
    constant = None if dtype.is_opaque else constants.value_of(tensor)
    if constant is None:
        constant = _known_integers(tensor)
    return Value(dtype, tensor.shape, constant, name=tensor.reference)


def _trial_input(tensor: Tensor) -> Value:
    """Returns a stand-in, in which large weights are zeros so that they need not be decoded."""
    dtype = tensor.dtype
    is_large = (shapes.size(tensor.shape) or 0) > _MAX_FLOATS_TO_DECODE
    if not (is_large and dtype and dtype.is_float and constants.known(tensor)):
        return _stand_in(tensor)
    shape = cast("tuple[int, ...]", tensor.shape)
    return Value(dtype, shape, np.broadcast_to(np.zeros((), dtype.numpy), shape))


def _with_facts_of(onnx: Builder, tensor: Tensor, value: Value) -> Value:
    """Adds what is known about a tensor to the value that its node's mapping has just made."""
    if not value.producer or value.producer.source != onnx.source:
        return value
    if value.dtype.is_integer and (known := _known_integers(tensor)) is not None:
        return onnx.constant(known, value.dtype)
    if tensor.shape is not None and tensor.dtype == value.dtype:
        value.shape = tensor.shape
    return value


def _known_integers(tensor: Tensor) -> Array | None:
    """Returns the value of a tensor that follows from static shapes."""
    integers = tensor.node.graph.analyses.shapes.integers_in(tensor)
    if integers is None or None in integers or shapes.size(tensor.shape) != len(integers):
        return None
    assert tensor.dtype is not None
    return np.array(integers, tensor.dtype.numpy).reshape(cast("tuple[int, ...]", tensor.shape))
