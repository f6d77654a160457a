"""Lists the traced functions of an object graph, with their arguments and results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from protosurgeon.formats import restores
from protosurgeon.formats.objects.wrappers import traces_of
from protosurgeon.runtime.schemas import FunctionSpec, SavedObjectGraph, StructuredValue

TRAINING_FLAGS = ("training", "is_training")

_CONTAINERS = ("tuple_value", "list_value", "named_tuple_value", "dict_value")
_SPECS = ("tensor_spec_value", "type_spec_value")
_SCALARS = ("bool_value", "int64_value", "float64_value", "string_value")


class Leaf(NamedTuple):
    """Holds one tensor's spec, or one Python value, from a nest of lists and dicts."""

    path: tuple[str | int, ...]
    """The keys and indexes that lead to it. An argument's path begins with its parameter."""
    value: StructuredValue

    @property
    def is_tensor(self) -> bool:
        return self.value.WhichOneof("kind") in _SPECS


class Traced(NamedTuple):
    """Describes one trace of a Python function."""

    name: str
    """The name of its FunctionDef."""
    arguments: list[Leaf]
    results: list[Leaf]
    captures: list[int]
    """The objects whose tensors follow the arguments."""
    defaults: Mapping[str, Any]
    """The default of each parameter, where that is a plain scalar."""

    @property
    def takes_tensors(self) -> bool:
        return any(leaf.is_tensor for leaf in self.arguments)

    @property
    def is_training(self) -> bool:
        flags = [leaf for leaf in self.arguments if leaf.path[-1] in TRAINING_FLAGS]
        return any(_scalar(flag.value) for flag in flags)

    @property
    def has_default_values(self) -> bool:
        """Tells whether each Python argument has its default, if it has one."""
        values = {leaf.path: _scalar(leaf.value) for leaf in self.arguments if not leaf.is_tensor}
        return all(values.get((name,), value) == value for name, value in self.defaults.items())

    @property
    def call_form(self) -> tuple[object, ...]:
        """Returns a value that is equal for traces which differ only in their tensors' names."""
        parts = []
        for path, value in self.arguments:
            if value.HasField("tensor_spec_value"):
                spec = value.tensor_spec_value
                parts.append((path, str(spec.dtype), str(spec.shape)))
            elif path[-1] not in TRAINING_FLAGS:
                parts.append((path, str(value), ""))
        return tuple(parts)


def traces_by_path(objects: SavedObjectGraph) -> dict[str, list[Traced]]:
    """Returns the traces of each function, by a path such as `encoder/__call__`."""
    found = {}
    for index, path in restores.object_paths(objects.nodes).items():
        parent = objects.nodes[index]
        if parent.WhichOneof("kind") in ("function", "resource") or path == "signatures/":
            continue
        for child in parent.children:
            if child.node_id not in range(len(objects.nodes)):
                continue
            if traces := _describe_all(objects, child.node_id):
                found[path + child.local_name] = traces
    return found


def for_inference(traces: list[Traced]) -> list[Traced]:
    """Returns the traces with training off, and with default values if there are such."""
    inferring = [trace for trace in traces if not trace.is_training]
    preferred = [trace for trace in inferring if trace.has_default_values] or inferring
    distinct: dict[object, Traced] = {}
    for trace in preferred:
        distinct.setdefault(trace.call_form, trace)
    return list(distinct.values())


def _describe_all(objects: SavedObjectGraph, index: int) -> list[Traced]:
    saved = objects.nodes[index]
    function = saved.function if saved.HasField("function") else saved.bare_concrete_function
    spec = function.function_spec
    known = [name for name in traces_of(saved) if name in objects.concrete_functions]
    return [_describe(name, objects.concrete_functions[name], spec) for name in known]


def _describe(name: str, concrete: Any, spec: FunctionSpec) -> Traced:
    fields = dict(_items(spec.fullargspec))
    parameters = [value.string_value for _, value in _items(fields.get("args"))]
    if spec.is_method:
        parameters = parameters[1:]
    trailing = [value for _, value in _items(fields.get("defaults"))]
    defaults = dict(zip(reversed(parameters), reversed(trailing), strict=False))
    defaults |= {str(key): value for key, value in _items(fields.get("kwonlydefaults"))}

    call = dict(_items(concrete.canonicalized_input_signature))
    given = [
        (parameters[position] if position < len(parameters) else f"args_{position}", value)
        for position, (_, value) in enumerate(_items(call.get(0)))
    ]
    passed = [*given, *_items(call.get(1))]
    return Traced(
        name=name,
        arguments=[leaf for key, value in passed for leaf in _leaves(value, (key,))],
        results=[leaf for leaf in _leaves(concrete.output_signature, ()) if leaf.is_tensor],
        captures=list(concrete.bound_inputs),
        defaults={key: _scalar(one) for key, one in defaults.items() if _scalar(one) is not None},
    )


def _items(nest: StructuredValue | None) -> list[tuple[str | int, StructuredValue]]:
    """Returns the keys or indexes of a container with their values, as tf.nest orders them."""
    if nest is None:
        return []
    if nest.HasField("dict_value"):
        return [(key, nest.dict_value.fields[key]) for key in sorted(nest.dict_value.fields)]
    if nest.HasField("named_tuple_value"):
        return [(pair.key, pair.value) for pair in nest.named_tuple_value.values]
    return list(enumerate([*nest.tuple_value.values, *nest.list_value.values]))


def _leaves(nest: StructuredValue, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if nest.WhichOneof("kind") not in _CONTAINERS:
        yield Leaf(path, nest)
    for key, value in _items(nest):
        yield from _leaves(value, (*path, key))


def _scalar(value: StructuredValue) -> Any:
    kind = value.WhichOneof("kind")
    return getattr(value, kind) if kind in _SCALARS else None
