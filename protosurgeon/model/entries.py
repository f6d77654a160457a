"""The protobufs that collections hold: VariableDef, SaverDef, the contexts of conds and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from google.protobuf.message import Message

from protosurgeon.graph.renaming import Renaming
from protosurgeon.runtime.schemas import CondContextDef, VariableDef, WhileContextDef

Context: TypeAlias = CondContextDef | WhileContextDef
"""The record of a TensorFlow 1 cond's branch or loop, by which tf.gradients goes."""

_WITHOUT_NAMES = ("tensor_shape", "type_spec")


def with_nested(context: Context) -> Iterator[Context]:
    """Yields a context, and those inside it at any depth."""
    yield context
    for nested in context.nested_contexts:
        yield from with_nested(unwrap(nested))


def unwrap(nested: Any) -> Context:
    """Returns the context, of either kind, in an item of `nested_contexts`."""
    context: Context = nested.while_ctxt if nested.HasField("while_ctxt") else nested.cond_ctxt
    return context


def rename_entry(entry: Any, renaming: Renaming) -> Any:
    """Renames in place, and returns the entry. Every string in it is a name, at any depth."""
    for field, value in entry.ListFields():
        if field.name == "external_values":
            renamed = {
                renaming.reference(outer): renaming.reference(inner)
                for outer, inner in value.items()
            }
            value.clear()
            value.update(renamed)
        elif field.name == "context_name":
            entry.context_name = renaming.frame(value)
        elif field.name == "full_name":
            entry.full_name = renaming.resource(value)
        elif isinstance(value, str):
            setattr(entry, field.name, renaming.reference(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [renaming.reference(name) for name in value]
        elif field.type == field.TYPE_MESSAGE and field.name not in _WITHOUT_NAMES:
            parts = [value] if isinstance(value, Message) else value
            for part in parts:
                rename_entry(part, renaming)
    return entry


def trim_entry(entry: Any, is_present: Callable[[str], bool]) -> bool:
    """Drops the missing names that an entry can do without. Tells whether it has all it needs."""
    if isinstance(entry, VariableDef) and not is_present(entry.initial_value_name):
        entry.ClearField("initial_value_name")
    if isinstance(entry, Context):
        _trim_context(entry, is_present)
    return all(map(is_present, _own_names(entry)))


def _trim_context(context: Context, is_present: Callable[[str], bool]) -> None:
    values = context.values_def
    unused = {
        outer
        for outer, inner in values.external_values.items()
        if not (is_present(outer) and is_present(inner))
    }
    # TensorFlow takes a value that is not listed as external for one of the context's own.
    values.values[:] = [name for name in values.values if is_present(name) and name not in unused]
    for outer in unused:
        del values.external_values[outer]
    whole = [one for one in context.nested_contexts if trim_entry(unwrap(one), is_present)]
    context.ClearField("nested_contexts")
    context.nested_contexts.extend(whole)
    if isinstance(context, WhileContextDef):
        for listed in (context.loop_exit_names, context.loop_enter_names):
            listed[:] = [name for name in listed if is_present(name)]


def _own_names(entry: Message) -> Iterator[str]:
    """Yields the names of nodes in an entry's own fields."""
    for field, value in entry.ListFields():
        if field.type == field.TYPE_STRING and field.name != "context_name":
            yield from [value] if isinstance(value, str) else value
