"""What TensorFlow's op registry says about an op: arguments, attrs, state and deprecation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from protosurgeon.ops.dtypes import REF
from protosurgeon.runtime.schemas import AttrValue, DataType, NodeDef, OpDef, OpList

MAX_LIST_ARGUMENT = 1_000_000


class Ports:
    """The inputs and outputs that an op has, given the attrs that decide them."""

    def __init__(self, op: OpDef, values: Mapping[str, Any]) -> None:
        self._outputs = {argument.name: _dtypes(argument, values) for argument in op.output_arg}
        inputs = [_dtypes(argument, values) for argument in op.input_arg]
        self.inputs = tuple(chain.from_iterable(inputs))
        """The DataType enum of each input."""
        self.outputs = tuple(chain.from_iterable(self._outputs.values()))
        """The DataType enum of each output."""
        self.takes_handle = any(
            dtype > REF or dtype == DataType.DT_RESOURCE for dtype in self.inputs
        )
        """Whether an input is a resource or a ref."""
        self.refused = [attr.name for attr in op.attr if _is_refused(attr, values)]
        """The attrs that hold a dtype which the op does not take."""

    @cached_property
    def output_names(self) -> list[str]:
        """The name of each output as a function body spells it: `argument:index`."""
        return [
            f"{name}:{index}"
            for name, dtypes in self._outputs.items()
            for index in range(len(dtypes))
        ]


def _is_refused(attr: OpDef.AttrDef, values: Mapping[str, Any]) -> bool:
    if attr.type != "type" or attr.name not in values:
        return False
    allowed = attr.allowed_values.list.type
    return bool(allowed) and values[attr.name] not in allowed


def _dtypes(argument: OpDef.ArgDef, values: Mapping[str, Any]) -> list[int]:
    """Returns the dtype of each tensor that an argument stands for."""
    if argument.type_list_attr:
        dtypes = list(AttrValue.FromString(values[argument.type_list_attr]).list.type)
    else:
        dtype = values.get(argument.type_attr, argument.type)
        dtypes = [dtype] * values.get(argument.number_attr, 1)
    return [dtype % REF + REF if argument.is_ref else dtype for dtype in dtypes]


class Op:
    """The facts about one op, or about one function that is called as an op."""

    def __init__(self, proto: OpDef) -> None:
        self.proto = proto
        self.attrs = {attr.name: attr for attr in proto.attr}
        self.defaults = {
            attr.name: attr.default_value for attr in proto.attr if attr.HasField("default_value")
        }
        self.required = [name for name in self.attrs if name not in self.defaults]
        self.function_attrs = [attr.name for attr in proto.attr if "func" in attr.type]
        arguments = [*proto.input_arg, *proto.output_arg]
        self.list_lengths = {argument.number_attr for argument in arguments} - {""}
        """The attrs that give the number of tensors in an argument."""
        self.is_stateful = proto.is_stateful
        self.refused_from = proto.deprecation.version if proto.HasField("deprecation") else None
        """The producer version from which TensorFlow refuses the op."""

        # How to read each attr that decides the ports, as a value that can be a key.
        self._typing: dict[str, Callable[[AttrValue], Any]] = {}
        for argument in arguments:
            self._typing[argument.type_attr] = attrgetter("type")
            self._typing[argument.number_attr] = attrgetter("i")
            self._typing[argument.type_list_attr] = AttrValue.SerializeToString
        self._typing.pop("", None)
        self.required_beside_ports = [name for name in self.required if name not in self._typing]
        """The required attrs that a node may lack even where its ports are known."""
        self._ports: dict[tuple[Any, ...], Ports | None] = {}

    def ports(self, node: NodeDef) -> Ports | None:
        """Returns a node's ports, or None if the attrs that decide them are missing or absurd."""
        attr = node.attr
        values = []
        for name, read in self._typing.items():
            values.append(read(attr[name]) if name in attr else None)
        key = tuple(values)
        try:
            return self._ports[key]
        except KeyError:
            return self._ports.setdefault(key, self._work_out_ports(key))

    def _work_out_ports(self, key: tuple[Any, ...]) -> Ports | None:
        values = {}
        for (name, read), value in zip(self._typing.items(), key, strict=True):
            if value is None and name not in self.defaults:
                return None
            values[name] = read(self.defaults[name]) if value is None else value
            if isinstance(value, int) and not 0 <= value <= MAX_LIST_ARGUMENT:
                return None
        return Ports(self.proto, values)


class Registry(Mapping[str, Op]):
    """A text OpList with one op a line. Only the lines that are asked for get parsed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parsed: dict[str, Op] = {}

    @cached_property
    def _lines(self) -> dict[str, str]:
        """The line of each op, by the name that is the first thing quoted in it."""
        lines = self._path.read_text("ascii").splitlines()
        return {line.split('"', 2)[1]: line for line in lines if line.startswith("op")}

    def __getitem__(self, name: str) -> Op:
        if name not in self._parsed:
            self._parsed[name] = Op(text_format.Parse(self._lines[name], OpList()).op[0])
        return self._parsed[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)


registered = cache(Registry(Path(__file__).with_name("registry.pbtxt")).get)
"""Returns the facts about one of TensorFlow's ops, or None."""


def is_random(op: str) -> bool:
    """Returns whether an op draws new random numbers each time that it runs."""
    facts = registered(op)
    return bool(facts and facts.is_stateful and "seed2" in facts.attrs)
