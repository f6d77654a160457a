"""Defines a NodeDef from an op, inputs and attrs, and infers `T`, `N` and the like from the inputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.attrs import decode
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.registry import Op
from protosurgeon.runtime.schemas import AttrValue, NodeDef, OpDef
from protosurgeon.support.wording import count, listing

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Operand


def redefine(node: Node, op: str, inputs: Iterable[Operand], attrs: Mapping[str, Any]) -> None:
    """Changes a node of a graph. A refusal leaves it as it was."""
    graph, draft = node.graph, Node(node.graph, NodeDef())
    draft.proto.CopyFrom(node.proto)
    draft.attrs.discard("_output_shapes")
    define(draft, op, inputs, attrs, node)
    if not draft.proto.input and node.proto.input and graph.frames.of(node):
        draft.proto.input.append(
            f"^{node.producers[0].name}"
        )  # with no input, it would leave its loop
    with node.editing() as proto:
        proto.CopyFrom(draft.proto)


def define(
    draft: Node,
    op: str,
    inputs: Iterable[Operand],
    attrs: Mapping[str, Any],
    old: Node | None = None,
) -> None:
    """Sets the op, inputs and attrs of a node that is not in its graph yet. Control inputs stay."""
    graph, proto = draft.graph, draft.proto
    operands = [
        graph.tensor(item) if isinstance(item, str | Node | Tensor) else item for item in inputs
    ]
    proto.ClearField("experimental_type")
    recipe = _recipe(draft, op, operands, attrs)
    if recipe in graph.recipes:
        typed, dtypes = graph.recipes[recipe]
        proto.MergeFromString(typed)
    else:
        _set_op(draft, op, operands, attrs)
        dtypes = _input_dtypes(draft, operands)
        if recipe:
            graph.recipes[recipe] = NodeDef(op=op, attr=proto.attr).SerializeToString(), dtypes
    if old:
        _require_outputs(draft, old)

    size = len(graph)
    try:
        tensors = [
            item
            if isinstance(item, Tensor)
            else graph.constant(item, dtype, graph.unique_name(f"{proto.name}/c")).output
            for item, dtype in zip(operands, dtypes, strict=True)
        ]
        tensors = tensors if op in kinds.ENTERS else graph.frames.align(tensors, old)
    except SurgeryError:
        graph.remove(*list(graph)[size:])
        raise
    proto.input[:] = [tensor.reference for tensor in tensors] + [
        edge for edge in proto.input if edge[:1] == "^"
    ]


def _recipe(
    draft: Node, op: str, operands: Sequence[Operand], attrs: Mapping[str, Any]
) -> Hashable:
    """All that decides the attrs of a plain node, so that they are worked out once for thousands of its like."""
    facts = draft.graph.library.facts(op)
    is_plain = all(
        name[:1] != "_" and isinstance(value, str | bool) for name, value in attrs.items()
    )
    if (
        facts
        and is_plain
        and not draft.proto.attr
        and all(isinstance(operand, Tensor) for operand in operands)
    ):
        return facts, *[operand.dtype for operand in operands], *attrs.items()
    return None


def _set_op(draft: Node, op: str, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> None:
    proto, old_facts = draft.proto, draft.facts
    proto.op = op
    if facts := draft.facts:
        if unknown := [name for name in attrs if name not in facts.attrs and name[:1] != "_"]:
            raise SurgeryError(
                f"{op} has no attr {listing(unknown)}. Its attrs are {listing(facts.attrs, most=20)}."
            )
        for name in [name for name in proto.attr if name[:1] != "_"]:
            declared = facts.attrs.get(name)
            if declared is None or (
                old_facts and old_facts.attrs.get(name, declared).type != declared.type
            ):
                del proto.attr[name]
        attrs = {**_inferred(facts, operands, attrs), **attrs}
    draft.attrs.update(attrs)
    if missing := [name for name in (facts.required if facts else ()) if name not in proto.attr]:
        raise SurgeryError(f"Node '{proto.name}' ({op}) needs a value for attr {listing(missing)}.")


def _inferred(facts: Op, operands: Sequence[Operand], given: Mapping[str, Any]) -> dict[str, Any]:
    """Tensors decide a type. A plain number takes theirs, else the op's default, else its own."""
    inferred: dict[str, Any] = {}
    from_literals: dict[str, Any] = {}
    for argument, own in _by_argument(facts, operands, given):
        if argument.number_attr:
            inferred[argument.number_attr] = len(own)
        if argument.type_list_attr and all(dtypes := list(map(_dtype_of, own))):
            inferred[argument.type_list_attr] = dtypes
        for operand in own if argument.type_attr else ():
            is_typed = isinstance(operand, Tensor)
            if (dtype := _dtype_of(operand)) and (
                is_typed or hasattr(operand, "dtype") or argument.type_attr in facts.required
            ):
                (inferred if is_typed else from_literals).setdefault(argument.type_attr, dtype)
    return from_literals | inferred


def _by_argument(
    facts: Op, operands: Sequence[Operand], given: Mapping[str, Any]
) -> Iterable[tuple[OpDef.ArgDef, Sequence[Operand]]]:
    """Lists of a length that is not given share the operands that the other arguments leave."""
    arguments = facts.proto.input_arg
    lists = [argument.number_attr or argument.type_list_attr for argument in arguments]
    stated = {
        name: decode(n) if isinstance(n := given[name], AttrValue) else n
        for name in lists
        if name in given
    }
    lengths = {name: n if isinstance(n, int) else len(n) for name, n in stated.items()}
    spare = len(operands) - sum(lengths.get(name, 0) if name else 1 for name in lists)
    share = max(spare, 0) // max(sum(bool(name) and name not in lengths for name in lists), 1)
    position = 0
    for argument, name in zip(arguments, lists, strict=True):
        yield (
            argument,
            operands[position : (position := position + (lengths.get(name, share) if name else 1))],
        )


def _dtype_of(operand: Operand) -> DType | None:
    if isinstance(operand, Tensor):
        return dtype.base if (dtype := operand.dtype) else None
    from protosurgeon.graph import arrays

    return DType.of(arrays.as_array(operand).dtype)


def _input_dtypes(draft: Node, operands: Sequence[Operand]) -> Sequence[DType | None]:
    ports = draft.ports
    if ports is None:
        return [None] * len(operands)
    if len(operands) != len(ports.inputs):
        takes = count(len(ports.inputs), "input")
        raise SurgeryError(f"Node '{draft.name}' ({draft.op}) takes {takes}, not {len(operands)}.")
    dtypes = list(map(DType.of, ports.inputs))
    for operand, wanted in zip(operands, dtypes, strict=True):
        if isinstance(operand, Tensor):
            require_dtype(draft, wanted, operand)
    return dtypes


def require_dtype(reader: Node, wanted: DType, tensor: Tensor) -> None:
    if (actual := tensor.dtype) and wanted not in (actual, actual.base):
        raise SurgeryError(
            f"Node '{reader.name}' ({reader.op}) takes {wanted}, but '{tensor}' is {actual}."
        )


def _require_outputs(draft: Node, old: Node) -> None:
    """No reader may be left with a port that is gone."""
    before, after = old.ports, draft.ports
    for tensor in (
        old.outputs[len(after.outputs) :] if after and (not before or before.outputs) else ()
    ):
        if readers := tensor.consumers:
            raise SurgeryError(
                f"As a {draft.op}, '{old.name}' would lack '{tensor}', which {listing(readers)} reads."
            )
