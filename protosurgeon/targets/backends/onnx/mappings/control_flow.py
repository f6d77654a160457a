"""Maps conds and loops onto If and Loop, whose subgraphs read outer values directly."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Subgraph, Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps, translate_body
from protosurgeon.targets.lowerings.lists.stacked import begins_a_stack, is_stacked, readers

_NOT_STACKED = "is a list that is not just filled by a loop and then stacked"


@maps(*sorted(kinds.IFS))
def if_(onnx: Builder, node: Node, predicate: Value, *arguments: Value) -> list[Value]:
    _require_one_flag(predicate)
    outputs = [Value(dtype) for dtype in node.attrs["Tout"]]
    ports = [port for port, output in enumerate(outputs) if not output.dtype.is_opaque]
    if any(tensor.uses for tensor in node.outputs if tensor.port not in ports):
        raise UnmappableError("returns a list or a handle")

    branches = []
    for callee in calls.callees(node):
        inner = onnx.nested()
        results = translate_body(inner, callee.function.body, arguments, ports)
        branches.append(Subgraph([], inner.operations, results))
    else_branch, then_branch = branches
    dtypes = [outputs[port].dtype for port in ports]
    results = onnx.add("If", [predicate], dtypes, then_branch=then_branch, else_branch=else_branch)
    for port, result in zip(ports, results, strict=True):
        outputs[port] = result
    return outputs


def _require_one_flag(predicate: Value) -> None:
    if predicate.dtype != "bool" or predicate.rank not in (0, None):
        raise UnmappableError("has a condition that is not a scalar bool")


@maps(*sorted(kinds.WHILES))
def while_(onnx: Builder, node: Node, *initial: Value) -> list[Value]:
    onnx.dialect.require("Loop")
    cond, body = (callee.function.body for callee in calls.callees(node))
    changing = [index for index in range(len(initial)) if not calls.is_invariant(node, index)]
    carried = [index for index in changing if not initial[index].dtype.is_opaque]
    stacked = [index for index in changing if index not in carried]
    if not all(is_stacked(node, index) for index in stacked):
        raise UnmappableError("uses a TensorList for more than appending to it")

    arguments = list(initial)
    for index in carried:
        arguments[index] = Value(initial[index].dtype, Tensor(node, index).shape)
    inner = onnx.nested()
    results = translate_body(inner, body, arguments, carried + stacked)
    following = _updated(arguments, carried, results[: len(carried)])
    # A Loop is told whether to begin, and each iteration says whether another follows.
    (goes_on,) = translate_body(inner, cond, following, [0])
    (begins,) = translate_body(onnx, cond, initial, [0])
    _require_one_flag(begins)

    iteration = Value(DType.of("int64"), ())
    is_running = Value(DType.of("bool"), ())
    inputs = [iteration, is_running, *(arguments[index] for index in carried)]
    outputs = onnx.add(
        "Loop",
        [None, begins, *(initial[index] for index in carried)],
        [result.dtype for result in results],
        body=Subgraph(inputs, inner.operations, [goes_on, *results]),
    )
    return _updated(initial, carried + stacked, outputs)


def _updated(values: Sequence[Value], indices: Sequence[int], new: Sequence[Value]) -> list[Value]:
    changes = dict(zip(indices, new, strict=True))
    return [changes.get(index, value) for index, value in enumerate(values)]


# A stacked list is a scan output of its Loop. So in the body it stands for the element that is
# appended, and behind the loop for the stack.


@maps("EmptyTensorList")
def empty_list(onnx: Builder, node: Node, *inputs: Value) -> Value:
    if not begins_a_stack(node):
        raise UnmappableError(_NOT_STACKED)
    return Value(DType.of("variant"))


@maps("TensorListPushBack")
def append(onnx: Builder, node: Node, handle: Value, element: Value) -> Value:
    is_on_argument = walks.origin(node.input(0)).node.op == "_Arg"
    if not is_on_argument or [reader.op for reader in readers(node.output)] != ["_Retval"]:
        raise UnmappableError(_NOT_STACKED)
    return element


@maps("TensorListStack")
def stack(onnx: Builder, node: Node, handle: Value, element_shape: Value) -> Value:
    if not is_stacked(*walks.origin(node.input(0))):
        raise UnmappableError(_NOT_STACKED)
    shape = node.output.shape
    if handle.dtype.is_opaque:  # The loop has no mapping, for which its consumers are not to blame.
        return Value(node.attrs["element_dtype"], shape)
    has_open_element_size = shape is None or None in shape[1:]
    if not has_open_element_size or element_shape.constant is not None or element_shape.rank != 1:
        return handle
    # A Loop without iterations gives every open size as 0.
    asked = onnx.op("Concat", onnx.constant([0]), onnx.cast(element_shape, "int64"), axis=0)
    return onnx.op("Reshape", handle, onnx.op("Max", onnx.op("Shape", handle), asked))
