"""Builds a NodeDef from an op, inputs and attrs, and infers `T`, `N` and the like from the inputs.

An operand here is a Tensor, or a number or an array that becomes a constant.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import attrs as attr_values
from protosurgeon.graph import names
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.edit import loops, preconditions
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.registry import Op
from protosurgeon.runtime.schemas import AttrValue, NodeDef, OpDef
from protosurgeon.support.wording import count, listing

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node, Operand

_MAX_TEMPLATE_INPUTS = 8


class _Typed(NamedTuple):
    """All that an operand contributes to the attrs of its consumer."""

    dtype: DType | None
    is_tensor: bool
    is_array: bool = False


def add(
    graph: Graph, name: str, op: str, operands: Sequence[Operand], attrs: Mapping[str, Any]
) -> Node:
    """Adds a node under a name that is free."""
    proto = NodeDef(name=name)
    typed = tuple(map(_typed, operands))
    _set_op(graph, proto, op, typed, attrs)
    _set_inputs(graph, proto, typed, operands)
    return graph.unchecked.adopt(proto)


def add_constant(graph: Graph, name: str, value: Any, dtype: Any) -> Node:
    """Adds a Const under a name that is free."""
    from protosurgeon.graph import tensor_protos

    proto = NodeDef(name=name, op="Const")
    tensor = proto.attr["value"].tensor
    deferred = tensor_protos.encode_deferring(value, dtype, into=tensor)
    proto.attr["dtype"].type = tensor.dtype
    constant = graph.unchecked.adopt(proto)
    constant.deferred = deferred
    return constant


def store_value(constant: Node, value: Any, dtype: Any) -> None:
    """Overwrites the value of a Const that is being edited."""
    from protosurgeon.graph import tensor_protos

    tensor = constant.header.attr["value"].tensor
    constant.deferred = tensor_protos.encode_deferring(value, dtype, into=tensor)


def redefine(node: Node, op: str, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> None:
    """Changes a node's op, inputs and attrs. Control inputs stay, and a refusal changes nothing."""
    graph = node.graph
    draft = NodeDef()
    draft.CopyFrom(node.header)
    draft.attr.pop(recorded_shapes.ATTR, None)
    draft.ClearField("experimental_type")
    typed = tuple(map(_typed, operands))
    _set_op(graph, draft, op, typed, attrs)
    _require_outputs(draft, node)
    _set_inputs(graph, draft, typed, operands, node)
    if not draft.input and node.header.input and frames_of(node):
        draft.input.append(f"^{node.producers[0].name}")  # with no input, it would leave its loop
    with graph.unchecked.editing_header(node) as header:
        header.CopyFrom(draft)


def redefine_as_constant(node: Node, value: Any, dtype: Any) -> None:
    from protosurgeon.graph import tensor_protos

    array = tensor_protos.as_array(value, dtype)
    dtype = tensor_protos.dtype_of(value, array, dtype)
    # The value goes in last, since the draft of the node would be one more copy of it.
    redefine(node, "Const", [], {"dtype": dtype, "value": AttrValue()})
    store_value(node, array, dtype)


@contextmanager
def removing_additions_if_refused(graph: Graph) -> Iterator[None]:
    """Removes the nodes that were added in this block, where it ends in a refusal."""
    mark = graph.index.mark()
    try:
        yield
    except SurgeryError:
        graph.remove(*graph.index.added_since(mark))
        raise


def _set_op(
    graph: Graph, proto: NodeDef, op: str, typed: tuple[_Typed, ...], attrs: Mapping[str, Any]
) -> None:
    """Sets the op and the attrs of a NodeDef that is not in the graph."""
    former = graph.library.facts(proto.op) if proto.attr else None
    facts = graph.library.facts(op)
    proto.op = op
    if facts is None:
        _store_attrs(proto, None, attrs)
        return
    if unknown := [name for name in attrs if not _may_have_attr(facts, name)]:
        known = listing(facts.attrs, most=20)
        raise SurgeryError(f"{op} has no attr {listing(unknown)}. Its attrs are {known}.")
    _drop_foreign_attrs(proto, facts, former)
    if attrs.keys().isdisjoint(_list_attrs(facts)) and len(typed) <= _MAX_TEMPLATE_INPUTS:
        inferred = _inferred_template(facts, typed)
    else:
        inferred = _inferred_attrs(facts, typed, attrs)
    for name, value in inferred.items():
        if name not in attrs:
            proto.attr[name].CopyFrom(value)
    _store_attrs(proto, facts, attrs)
    if missing := [name for name in facts.required if name not in proto.attr]:
        raise SurgeryError(f"Node '{proto.name}' ({op}) needs a value for attr {listing(missing)}.")


def _may_have_attr(facts: Op, name: str) -> bool:
    return name in facts.attrs or names.is_annotation(name)


def _store_attrs(proto: NodeDef, facts: Op | None, attrs: Mapping[str, Any]) -> None:
    for name, value in attrs.items():
        proto.attr[name].CopyFrom(attr_values.encode_for(proto, facts, name, value))


def _drop_foreign_attrs(proto: NodeDef, facts: Op, former: Op | None) -> None:
    """Drops the attrs that the new op lacks, or has with another type than the former op."""
    for name in list(proto.attr):
        if names.is_annotation(name):
            continue
        declared = facts.attrs.get(name)
        if declared is None or (former and former.attrs.get(name, declared).type != declared.type):
            del proto.attr[name]


def _typed(operand: Operand) -> _Typed:
    if isinstance(operand, Tensor):
        dtype = operand.dtype
        return _Typed(dtype.base if dtype else None, is_tensor=True)
    from protosurgeon.graph import tensor_protos

    dtype = DType.of(tensor_protos.as_array(operand).dtype)
    return _Typed(dtype, is_tensor=False, is_array=hasattr(operand, "dtype"))


@lru_cache(maxsize=4096)
def _inferred_template(facts: Op, operands: tuple[_Typed, ...]) -> dict[str, AttrValue]:
    """Infers the attrs once for thousands of nodes of the same op and dtypes."""
    return _inferred_attrs(facts, operands, {})


def _inferred_attrs(
    facts: Op, operands: Sequence[_Typed], given: Mapping[str, Any]
) -> dict[str, AttrValue]:
    """A tensor decides a dtype. A plain number takes that, else the op's default, else its own."""
    from_tensors: dict[str, Any] = {}
    from_literals: dict[str, Any] = {}
    for argument, own in _by_argument(facts, operands, given):
        dtypes = [operand.dtype for operand in own]
        if argument.number_attr:
            from_tensors[argument.number_attr] = len(own)
        if argument.type_list_attr and None not in dtypes:
            from_tensors[argument.type_list_attr] = dtypes
        if not argument.type_attr:
            continue
        for operand in own:
            if operand.is_tensor and operand.dtype:
                from_tensors.setdefault(argument.type_attr, operand.dtype)
            elif operand.dtype and (operand.is_array or argument.type_attr in facts.required):
                from_literals.setdefault(argument.type_attr, operand.dtype)
    inferred = from_literals | from_tensors
    return {
        name: attr_values.encode(value, facts.attrs[name].type) for name, value in inferred.items()
    }


@lru_cache(maxsize=4096)
def _list_attrs(facts: Op) -> list[str]:
    """Returns, for each argument of an op, the attr that gives its length, or else ''."""
    return [argument.number_attr or argument.type_list_attr for argument in facts.proto.input_arg]


def _by_argument(
    facts: Op, operands: Sequence[_Typed], given: Mapping[str, Any]
) -> Iterator[tuple[OpDef.ArgDef, Sequence[_Typed]]]:
    """Yields each argument of an op with its operands."""
    list_attrs = _list_attrs(facts)
    lengths = {"": 1} | {name: _length(given[name]) for name in list_attrs if name in given}
    # The lists whose length is not given share the operands that the other arguments leave.
    open_lists = [name for name in list_attrs if name not in lengths]
    left_over = len(operands) - sum(lengths.get(name, 0) for name in list_attrs)
    share = max(left_over, 0) // max(len(open_lists), 1)
    start = 0
    for argument, name in zip(facts.proto.input_arg, list_attrs, strict=True):
        end = start + lengths.get(name, share)
        yield argument, operands[start:end]
        start = end


def _length(attr: Any) -> int:
    """Returns the length that an attr gives a list argument, as a number or as its dtypes."""
    value = attr_values.decode(attr) if isinstance(attr, AttrValue) else attr
    return value if isinstance(value, int) else len(value)


def _set_inputs(
    graph: Graph,
    proto: NodeDef,
    typed: Sequence[_Typed],
    operands: Sequence[Operand],
    old: Node | None = None,
) -> None:
    """Sets the data inputs of a NodeDef that is not in the graph, and adds the nodes they need."""
    dtypes = _input_dtypes(graph, proto, len(operands))
    for operand, own, wanted in zip(operands, typed, dtypes, strict=True):
        if wanted and own.is_tensor and own.dtype != wanted:
            preconditions.require_dtype(proto, wanted, operand)
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if len(tensors) < len(operands) or graph.analyses.places.has_loops:
        tensors = _as_tensors_in_one_frame(graph, proto, operands, dtypes, old)
    proto.input[:] = [tensor.reference for tensor in tensors] + names.control_edges(proto)


def _as_tensors_in_one_frame(
    graph: Graph,
    proto: NodeDef,
    operands: Sequence[Operand],
    dtypes: Sequence[DType | None],
    old: Node | None,
) -> list[Tensor]:
    """Adds a Const for each number or array, and an Enter for each tensor from outside the loop."""
    tensors = []
    with removing_additions_if_refused(graph):
        for operand, dtype in zip(operands, dtypes, strict=True):
            if not isinstance(operand, Tensor):
                name = graph.unique_name(f"{proto.name}/c")
                operand = graph.constant(operand, dtype, name).output
            tensors.append(operand)
        return tensors if proto.op in kinds.ENTERS else loops.align(tensors, old)


def _input_dtypes(graph: Graph, proto: NodeDef, given: int) -> Sequence[DType | None]:
    """Returns the dtype that the node takes at each input, once it is sure to take that many."""
    ports = graph.library.ports(proto)
    if ports is None:
        return [None] * given
    if given != len(ports.inputs):
        takes = count(len(ports.inputs), "input")
        raise SurgeryError(f"Node '{proto.name}' ({proto.op}) takes {takes}, not {given}.")
    return [DType.of(enum) for enum in ports.inputs]


def _require_outputs(draft: NodeDef, old: Node) -> None:
    """Refuses to leave a consumer with a port that is gone."""
    ports = old.graph.library.ports(draft)
    if ports is None:
        return
    for tensor in old.outputs[len(ports.outputs) :]:
        if consumers := tensor.consumers:
            raise SurgeryError(
                f"As a {draft.op}, '{old.name}' would lack the output '{tensor}', "
                f"which {listing(consumers)} reads."
            )
