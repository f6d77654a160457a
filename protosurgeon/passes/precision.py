"""Changes the floats that a graph computes in. Its inputs, outputs and variables keep theirs."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import model_of
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.registry import is_random
from protosurgeon.passes.inputs import pass_on_ports
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.support.wording import listing

_DOUBLE = DType("float64")
_SINGLE = DType("float32")
_HALF = DType("float16")
_HALVES = (_HALF, DType("bfloat16"))

_PRODUCTS = frozenset(
    {
        *("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput"),
        *("MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"),
    }
)
"""These take most of the time and of the weights, so they gain most from float16."""

_HARMLESS = frozenset(
    {
        *("Add", "AddV2", "BiasAdd", "Sub", "Mul", "Maximum", "Minimum"),
        *("Relu", "Relu6", "LeakyRelu", "Elu", "Tanh", "Sigmoid", "MaxPool"),
        *("Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "DepthToSpace"),
        *("ConcatV2", "Pack", "Pad", "Split", "Slice", "StridedSlice"),
    }
)
"""These lose no more than one rounding, so they stay in float16 where an input already is.

Sums, norms, quotients and exponentials are not among them."""

_CONTAINER_OPS = ("TensorArray", "TensorList", "EmptyTensorList", "Stack")


def computes_in_doubles(node: Node) -> bool:
    """Tells whether a node does more with float64 than to pass it on."""
    return _computes_in(node, [_DOUBLE])


def computes_in_halves(node: Node) -> bool:
    """Tells whether a node does more with float16 or bfloat16 than to pass it on."""
    return _computes_in(node, _HALVES)


def _computes_in(node: Node, dtypes: Collection[DType]) -> bool:
    return node.attrs.get("T") in dtypes and node.op not in ("Identity", "IdentityN")


@graph_pass()
def narrow_doubles(graph: Graph) -> int:
    """Computes in float32 between the inputs and outputs, which keep their dtype.

    A graph with a constant that float32 cannot hold is left alone.
    """
    model = model_of(graph)
    nodes = _retypable(graph, [_DOUBLE]) if model else []
    if model is None or not any(computes_in_doubles(node) for node in nodes):
        return 0
    if not all(_fits(node, _SINGLE) for node in nodes if node.op == "Const"):
        return 0
    inputs = graph.find(op=kinds.PLACEHOLDERS, where=lambda node: node.attrs["dtype"] == _DOUBLE)
    if inputs:
        model.notes.append(
            f"{listing(inputs)} will be rounded to float32, which has about 7 digits. "
            "Verify with real --feeds."
        )
    return _retype(nodes, [_DOUBLE], _SINGLE)


@graph_pass()
def widen_halves(graph: Graph) -> int:
    """Converts float16 and bfloat16 computations to float32, in functions too."""
    nodes = _retypable(graph, _HALVES) if model_of(graph) else []
    rounds = [node for node in nodes if node.op == "Cast" and _is_rounding_inside(node)]
    if not rounds and not any(computes_in_halves(node) for node in nodes):
        return 0
    return _retype(nodes, _HALVES, _SINGLE)


def _is_rounding_inside(cast: Node) -> bool:
    """Tells whether a Cast makes halves that go on to more than an output or a variable."""
    consumers = cast.output.consumers
    is_read = any(not _keeps_its_dtypes(node) for node in consumers)
    return cast.attrs["DstT"] in _HALVES and is_read and not cast.is_exposed


@graph_pass()
def halve(graph: Graph, is_in_range: Callable[[Tensor], bool] = lambda _: True) -> int:
    """Computes matrix products, convolutions and safe ops after them in float16, if weights fit.

    `optimize --precision float16` also runs the model, and spares the values that do not fit.
    """
    if model_of(graph) is None:
        return 0

    def can_be_half(tensor: Tensor) -> bool:
        constant = constants.known(tensor)
        return _fits(constant.constant, _HALF) if constant else is_in_range(tensor)

    chosen: dict[Node, None] = {}
    for node in candidates_for_half(graph):
        follows = any(producer in chosen for producer in node.producers)
        is_worthwhile = node.op in _PRODUCTS or follows
        if is_worthwhile and all(can_be_half(tensor) for tensor in float_ends(node)):
            chosen[node] = None
    weights = _constants_only_for(chosen)
    _retype([*weights, *chosen], [_SINGLE], _HALF)
    return len(chosen)


def candidates_for_half(graph: Graph) -> list[Node]:
    """Returns the nodes that `halve` may choose, each after its producers."""
    nodes = [node for one in _graphs_of(graph) for node in one.topological()]
    ops = _PRODUCTS | _HARMLESS
    return [node for node in nodes if node.op in ops and node.attrs["T"] == _SINGLE]


def float_ends(node: Node) -> list[Tensor]:
    """Returns the inputs and outputs of a node that are float32."""
    return [tensor for tensor in (*node.inputs, *node.outputs) if tensor.dtype == _SINGLE]


def _constants_only_for(chosen: Collection[Node]) -> list[Node]:
    """Returns the float32 constants that only these nodes read, with the nodes on the way."""
    found: dict[Node, None] = {}
    for node in chosen:
        for operand in float_ends(node):
            constant = constants.known(operand)
            if constant is None or constant.constant in found:
                continue
            passed_on = walks.unchanged([constant.constant.output])
            path = dict.fromkeys(tensor.node for tensor in passed_on)
            consumers = [consumer for tensor in passed_on for consumer in tensor.consumers]
            is_private = all(one in chosen or one in path for one in consumers)
            if is_private and not any(one.op == "IdentityN" or one.is_exposed for one in path):
                found |= path
    return [node for node in found if node not in chosen]


def _fits(constant: Node, dtype: DType) -> bool:
    """Tells whether no epsilon would become zero, and no large number infinite."""
    value = constant.value
    peak = np.max(np.abs(value), where=np.isfinite(value), initial=0)
    limits = np.finfo(dtype.numpy)
    return bool(peak == 0 or limits.tiny <= peak <= limits.max)


def _graphs_of(graph: Graph) -> list[Graph]:
    """Returns a graph, and the bodies of its calls, loops and branches at any depth."""

    def bodies(one: Graph) -> list[Graph]:
        callers = [node for node in one if not _keeps_its_dtypes(node)]
        return [callee.function.body for node in callers for callee in calls.callees(node)]

    return list(walks.reach([graph], bodies))


def _retypable(graph: Graph, dtypes: Collection[DType]) -> list[Node]:
    """Returns the nodes that have one of some dtypes, and that can have another."""
    nodes = [node for one in _graphs_of(graph) for node in one if _has_dtype(node, dtypes)]
    return [node for node in nodes if not _keeps_its_dtypes(node)]


def _has_dtype(node: Node, dtypes: Collection[DType]) -> bool:
    """Tells whether a node's attrs name one of some dtypes, or its function may."""
    enums = {dtype.enum for dtype in dtypes}
    attrs = node.header.attr.values()
    in_attrs = any(attr.type in enums or not enums.isdisjoint(attr.list.type) for attr in attrs)
    is_direct_call = node.op in node.graph.library
    return in_attrs or is_direct_call


def _keeps_its_dtypes(node: Node) -> bool:
    """Tells whether a node's dtypes are fixed by a feed, by stored state or by unknown code."""
    op = node.op
    if functions := [callee.function for callee in calls.callees(node)]:
        return any(one.is_template or not one.body.has_known_ports() for one in functions)
    facts = node.facts
    if facts is None or facts.function_attrs or node.is_fed:
        return True
    if op in ("_Arg", "_Retval") or is_random(op) or op.startswith(_CONTAINER_OPS):
        return False
    is_state = facts.proto.is_stateful or op in kinds.VARIABLES or kinds.writes_variable(op)
    has_ref = any(tensor.dtype is not None and tensor.dtype.is_ref for tensor in node.outputs)
    return is_state or has_ref or op in kinds.PLACEHOLDERS or op in ("Bitcast", "DecodeRaw")


def _retype(nodes: Collection[Node], old: Collection[DType], new: DType) -> int:
    """Gives nodes another dtype, and casts wherever they meet one that has kept its own."""
    outputs = [node for node in nodes if node.is_exposed]
    dtypes = {node: [tensor.dtype for tensor in node.outputs] for node in outputs}
    for node in nodes:
        _set_dtypes(node, old, new)
    computing = [_keep_outputs(node, dtypes[node]) if node in dtypes else node for node in nodes]
    neighbors = [consumer for node in computing for consumer in node.consumers]
    casts: dict[tuple[Tensor, DType], Tensor] = {}
    for node in dict.fromkeys([*computing, *neighbors]):
        _cast_inputs(node, casts)
    return len(nodes)


def _set_dtypes(node: Node, old: Collection[DType], new: DType) -> None:
    if node.op == "Const":
        node.unchecked.become_constant(node.value.astype(new.numpy), new)
        return
    enums = {dtype.enum for dtype in old}
    with node.unchecked.editing_header() as proto:
        proto.ClearField("experimental_type")
        for attr in proto.attr.values():
            if attr.type in enums:
                attr.type = new.enum
            for index, enum in enumerate(attr.list.type):
                if enum in enums:
                    attr.list.type[index] = new.enum


def _keep_outputs(output: Node, dtypes: list[DType | None]) -> Node:
    """Makes an output give its former dtypes under its name. Returns the node that computes it."""
    if dtypes == [tensor.dtype for tensor in output.outputs]:
        return output
    graph = output.graph
    computed = graph.unchecked.duplicate(output, f"{output.name}/computed")
    graph.unchecked.redirect(dict(zip(output.outputs, computed.outputs, strict=True)))
    if len(dtypes) == 1:
        output.unchecked.reset().become("Cast", [computed], DstT=dtypes[0])
    else:
        pairs = zip(computed.outputs, dtypes, strict=True)
        pass_on_ports(output, {tensor.port: _cast(tensor, dtype) for tensor, dtype in pairs})
    return computed


def _cast_inputs(node: Node, casts: dict[tuple[Tensor, DType], Tensor]) -> None:
    """Casts each input of a node that has another dtype than the node takes."""
    ports = node.ports
    if ports is None:
        return
    for index, tensor in enumerate(node.inputs):
        wanted = DType.of(ports.inputs[index])
        given = tensor.dtype
        if given is None or given.base == wanted.base:
            continue
        if node.op == "Cast":
            node.unchecked.become("Cast", DstT=node.attrs["DstT"])
            continue
        if (tensor, wanted) not in casts:
            casts[tensor, wanted] = _cast(tensor, wanted)
        with node.unchecked.editing_header() as proto:
            proto.input[index] = casts[tensor, wanted].reference


def _cast(tensor: Tensor, dtype: DType | None) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    node = tensor.node
    return node.graph.add_under(node, "Cast", tensor, DstT=dtype, name=str(dtype)).output
