"""A node's attrs as Python values."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import AttrValue, NameAttrList
from protosurgeon.support.wording import not_found

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_WELL_KNOWN = {"_output_shapes": "list(shape)", "_class": "list(string)"}


class FunctionName(str):
    """The value of an attr that names a function."""


class Attrs(MutableMapping[str, Any]):
    """Looking up an absent attr gives its default; iterating gives only those that are written out."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def raw(self, name: str) -> AttrValue | None:
        """The attr, or its default, as a protobuf."""
        attr, facts = self._node.proto.attr, self._node.facts
        return attr[name] if name in attr else facts.defaults.get(name) if facts else None

    def __getitem__(self, name: str) -> Any:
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
        facts = self._node.facts
        declared = (
            facts.attrs[name].type if facts and name in facts.attrs else _WELL_KNOWN.get(name)
        )
        try:
            encoded = encode(value, declared)
        except (TypeError, ValueError) as error:
            takes = f"takes {declared}, not" if declared else "cannot hold"
            raise SurgeryError(
                f"Attr '{name}' of node '{self._node.name}' {takes} {value!r}."
            ) from error
        with self._node.editing() as proto:
            proto.attr[name].CopyFrom(encoded)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise not_found("attr", name, self, f"node '{self._node.name}'")
        self.discard(name)

    def of_op(self, **changes: Any) -> dict[str, Any]:
        """The attrs as protobufs, less annotations such as `_class`, to hand to a new node."""
        return {
            name: value for name, value in self._node.proto.attr.items() if name[:1] != "_"
        } | changes

    def discard(self, *names: str) -> None:
        """Deletes those of the attrs that are written out."""
        for name in names:
            if name in self._node.proto.attr:
                with self._node.editing() as proto:
                    del proto.attr[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._node.proto.attr))

    def __len__(self) -> int:
        return len(self._node.proto.attr)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{name}={show(self._node.proto.attr[name])}" for name in self) + "}"


def decode(value: AttrValue) -> Any:
    field = value.WhichOneof("value")
    if field == "list":
        return [
            _decode(kind.name, item) for kind, items in value.list.ListFields() for item in items
        ]
    return (
        _decode(field, getattr(value, field)) if field else []
    )  # early graphs leave an empty list unset


def is_of_kind(value: AttrValue, kind: str) -> bool:
    """`kind` is an attr's type as an OpDef spells it."""
    field = value.WhichOneof("value")
    if not kind.startswith("list("):
        return field == _FIELDS.get(kind, kind)
    own = _FIELDS.get(kind[5:-1], kind[5:-1])
    return field in (None, "list") and all(held.name == own for held, _ in value.list.ListFields())


def _decode(field: str, item: Any) -> Any:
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
            from protosurgeon.graph import arrays

            return arrays.decode(item)
    return item


def encode(value: Any, kind: str | None = None) -> AttrValue:
    """`kind` is the attr's type as an OpDef spells it. Without it, the Python type decides."""
    if isinstance(value, AttrValue):
        return value
    if kind is None and isinstance(value, list | tuple):
        kinds = {_kind_of(item) for item in value}
        kind = f"list({'float' if 'float' in kinds else min(kinds, default='int')})"
    kind = kind or _kind_of(value)
    item_kind = kind.removeprefix("list(").removesuffix(")")
    field = _FIELDS.get(item_kind, item_kind)
    if item_kind == kind:
        return AttrValue(**{field: _encode(kind, value)})
    if isinstance(value, str | bytes):
        raise TypeError(value)
    items: dict[str, Any] = {field: [_encode(item_kind, item) for item in value]}
    return AttrValue(list=AttrValue.ListValue(**items))


def _kind_of(value: Any) -> str:
    if (
        isinstance(value, DType | type)
        or hasattr(value, "as_datatype_enum")
        or hasattr(value, "isbuiltin")
    ):
        return "type"
    plain = {
        FunctionName: "func",
        str: "string",
        bytes: "string",
        bool: "bool",
        Integral: "int",
        Real: "float",
    }
    return next(
        (kind for python_type, kind in plain.items() if isinstance(value, python_type)), "tensor"
    )


def _encode(kind: str, item: Any) -> Any:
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
            from protosurgeon.graph import arrays

            return arrays.encode(item)
    return item


def show(value: AttrValue) -> str:
    """A short form for people. Tensors are described, not decoded."""
    field = value.WhichOneof("value")
    if field == "list":
        items = [
            _show(kind.name, item) for kind, items in value.list.ListFields() for item in items
        ]
        return f"[{', '.join(items[:8])}{', ...' if len(items) > 8 else ''}]"
    return _show(field, getattr(value, field)) if field else "[]"


def _show(field: str, item: Any) -> str:
    match field:
        case "tensor":
            return DType.of(item.dtype) + shapes.show(shapes.from_proto(item.tensor_shape))
        case "shape":
            return shapes.show(shapes.from_proto(item))
        case "s":
            return repr(_decode(field, item[:60])) + ("..." if len(item) > 60 else "")
        case "f":
            return f"{item:.7g}"
    return str(_decode(field, item))
