"""A node's attrs as Python values."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.registry import Op
from protosurgeon.runtime.schemas import AttrValue, NameAttrList, NodeDef
from protosurgeon.support.arguments import require
from protosurgeon.support.deferred import STAND_IN
from protosurgeon.support.wording import not_found

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
"""The field of AttrValue for each kind of attr, where it has another name than the kind."""

_ANNOTATION_KINDS = {"_output_shapes": "list(shape)", "_class": "list(string)"}
_ITEMS_SHOWN = 8
_CHARACTERS_SHOWN = 60


class FunctionName(str):
    """The value of an attr that names a function."""


_KINDS_OF_TYPES = {
    FunctionName: "func",
    str: "string",
    bytes: "string",
    bool: "bool",
    Integral: "int",
    Real: "float",
}


def has_stand_in(header: NodeDef) -> bool:
    """Tells whether a NodeDef has a stand-in for the bytes of its value."""
    return "value" in header.attr and header.attr["value"].tensor.tensor_content == STAND_IN


class Attrs(MutableMapping[str, Any]):
    """An absent attr reads as its default. Iterating gives only the attrs that are written out."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def raw(self, name: str) -> AttrValue | None:
        """Returns the attr, or its default, as a protobuf."""
        node = self._node
        attr = node.proto.attr if name == "value" else node.header.attr
        return attr[name] if name in attr else self._default(name)

    def _default(self, name: str) -> AttrValue | None:
        facts = self._node.facts
        return facts.defaults.get(name) if facts else None

    def __getitem__(self, name: str) -> Any:
        require("name", name, str)
        value = self.raw(name)
        if value is None:
            raise not_found("attr", name, self, f"node '{self._node.name}'")
        return decode(value)

    def get(self, name: str, default: Any = None) -> Any:
        value = self.raw(name)
        return default if value is None else decode(value)

    def __contains__(self, name: object) -> bool:
        return self.raw(str(name)) is not None

    def __setitem__(self, name: str, value: Any) -> None:
        require("name", name, str)
        node = self._node
        encoded = encode_for(node.header, node.facts, name, value)
        is_change = encoded != self.raw(name)
        with node.unchecked.editing_header() as proto:
            proto.attr[name].CopyFrom(encoded)
        if is_change:
            self._forget_stale_shapes(name)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise not_found("attr", name, self, f"node '{self._node.name}'")
        self.discard(name)

    def discard(self, *attr_names: str) -> None:
        """Deletes those of the attrs that are written out."""
        for name in attr_names:
            if name in self._node.header.attr:
                is_change = self.raw(name) != self._default(name)
                with self._node.unchecked.editing_header() as proto:
                    del proto.attr[name]
                if is_change:
                    self._forget_stale_shapes(name)

    def of_op(self, **changes: Any) -> dict[str, Any]:
        """Returns the attrs to hand to a new node: as protobufs, and without annotations."""
        attr = self._node.proto.attr
        return {name: attr[name] for name in attr if not names.is_annotation(name)} | changes

    def _forget_stale_shapes(self, changed: str) -> None:
        node = self._node
        if not names.is_annotation(changed) and node in node.graph:
            node.graph.analyses.recorded_shapes.forget_downstream([node])

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._node.header.attr))

    def __len__(self) -> int:
        return len(self._node.header.attr)

    def __repr__(self) -> str:
        shown = [f"{name}={show(self._node.header.attr[name])}" for name in self]
        return "{" + ", ".join(shown) + "}"


def decode(value: AttrValue) -> Any:
    """Returns an attr as a Python value."""
    field = value.WhichOneof("value")
    if field is None:
        return []  # early graphs leave an empty list unset
    if field == "list":
        return [_decode_item(*item) for item in _list_items(value)]
    return _decode_item(field, getattr(value, field))


def _list_items(value: AttrValue) -> list[tuple[str, Any]]:
    """Returns each item of a list attr, with the name of the field that holds it."""
    return [(field.name, item) for field, items in value.list.ListFields() for item in items]


def _decode_item(field: str, item: Any) -> Any:
    match field:
        case "s":
            return item.decode(errors="surrogateescape")
        case "type":
            return DType.of(item)
        case "shape":
            return shapes.from_proto(item)
        case "func":
            return FunctionName(item.name)
        case "tensor":
            from protosurgeon.graph import tensor_protos

            return tensor_protos.decode(item)
    return item


def is_of_kind(value: AttrValue, kind: str) -> bool:
    """Tells whether an attr has a kind, as an OpDef spells it: `int`, `list(type)` and so on."""
    item_kind = _item_kind(kind)
    wanted = _FIELDS.get(item_kind, item_kind)
    field = value.WhichOneof("value")
    if item_kind == kind:
        return field == wanted
    held = [held_field.name for held_field, _ in value.list.ListFields()]
    return field in (None, "list") and held in ([], [wanted])


def _item_kind(kind: str) -> str:
    return kind.removeprefix("list(").removesuffix(")")


def encode_for(proto: NodeDef, facts: Op | None, name: str, value: Any) -> AttrValue:
    """Returns a value as one attr of a node, of the kind that the node's op declares."""
    kind = facts.attrs[name].type if facts and name in facts.attrs else _ANNOTATION_KINDS.get(name)
    try:
        return encode(value, kind)
    except (TypeError, ValueError) as error:
        takes = f"takes {kind}, not" if kind else "cannot hold"
        raise SurgeryError(f"Attr '{name}' of node '{proto.name}' {takes} {value!r}.") from error


def encode(value: Any, kind: str | None = None) -> AttrValue:
    """Returns a value as an attr of a kind. Without a kind, the Python type decides."""
    if isinstance(value, AttrValue):
        return value
    kind = kind or _kind_of(value)
    item_kind = _item_kind(kind)
    field = _FIELDS.get(item_kind, item_kind)
    if item_kind == kind:
        return AttrValue(**{field: _encode_item(kind, value)})
    if isinstance(value, str | bytes):
        raise TypeError(value)
    items: dict[str, Any] = {field: [_encode_item(item_kind, item) for item in value]}
    return AttrValue(list=AttrValue.ListValue(**items))


def _kind_of(value: Any) -> str:
    if not isinstance(value, list | tuple):
        return _kind_of_item(value)
    item_kinds = {_kind_of_item(item) for item in value}
    item_kind = "float" if "float" in item_kinds else min(item_kinds, default="int")
    return f"list({item_kind})"


def _kind_of_item(value: Any) -> str:
    is_tensorflow_dtype = hasattr(value, "as_datatype_enum")
    is_numpy_dtype = hasattr(value, "isbuiltin")
    if isinstance(value, DType | type) or is_tensorflow_dtype or is_numpy_dtype:
        return "type"
    for python_type, kind in _KINDS_OF_TYPES.items():
        if isinstance(value, python_type):
            return kind
    return "tensor"


def _encode_item(kind: str, item: Any) -> Any:
    match kind:
        case "string":
            return item.encode(errors="surrogateescape") if isinstance(item, str) else item
        case "type":
            return DType.of(item).enum
        case "shape":
            return shapes.to_proto(shapes.parse(item))
        case "func":
            return NameAttrList(name=item)
        case "tensor":
            from protosurgeon.graph import tensor_protos

            return tensor_protos.encode(item)
    return item


def show(value: AttrValue) -> str:
    """Returns a short form of an attr for people. Tensors are described, not decoded."""
    field = value.WhichOneof("value")
    if field is not None and field != "list":
        return _show_item(field, getattr(value, field))
    items = _list_items(value)
    shown = [_show_item(*item) for item in items[:_ITEMS_SHOWN]]
    if len(items) > _ITEMS_SHOWN:
        shown.append("...")
    return f"[{', '.join(shown)}]"


def _show_item(field: str, item: Any) -> str:
    match field:
        case "tensor":
            return DType.of(item.dtype) + shapes.show(shapes.from_proto(item.tensor_shape))
        case "shape":
            return shapes.show(shapes.from_proto(item))
        case "s":
            beginning = repr(_decode_item(field, item[:_CHARACTERS_SHOWN]))
            return f"{beginning}..." if len(item) > _CHARACTERS_SHOWN else beginning
        case "f":
            return f"{item:.7g}"
    return str(_decode_item(field, item))
