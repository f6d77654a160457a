"""Tells whether a model is whole: its values can be read, and an edit gave it no new fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.check import Fault, find_faults
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.support.wording import count


def require_inherited(result: Model, faults: Sequence[Fault], sources: Iterable[Model]) -> None:
    """Refuses those of a result's faults that its sources lack, and notes the others.

    Names change on the way, so faults are matched by their kind and op.
    """
    inherited = Counter(
        (fault.kind, fault.op) for source in sources for fault in find_faults(source.graph)
    )
    new = Counter((fault.kind, fault.op) for fault in faults) - inherited
    for fault in faults:
        if (fault.kind, fault.op) in new:
            raise SurgeryError(f"The result would be broken, so nothing was written. {fault}")
    kept = count(len(faults), "fault")
    result.notes.append(f"The source has {kept} that the result has too. {faults[0]}")


def signature_faults(model: Model) -> list[Fault]:
    """Returns the tensors that a signature lists in vain, or needs and does not list."""
    graph = model.graph
    faults = []
    for key, signature in model.interface.distinct().items():
        listed = [*signature.inputs.values(), *signature.outputs.values()]
        missing = [names.node_of(name) for name in listed if names.node_of(name) not in graph]
        for name in dict.fromkeys(missing):
            message = f"is listed by the signature '{key}', and is not in the graph."
            faults.append(Fault("missing tensor", name, "?", message))
        if not missing:
            message = f"is needed by the signature '{key}', which does not list it."
            for node in _unlisted_inputs(model, signature):
                faults.append(Fault("unlisted input", node.name, node.op, message))
    return faults


def _unlisted_inputs(model: Model, signature: Signature) -> list[Node]:
    graph = model.graph
    fed = [graph.tensor(name) for name in signature.inputs.values()]
    needed = walks.upstream([graph[name] for name in signature.outputs.values()], stop=fed)
    supplied = {*signature.inputs.keys_by_node, *model.assets}
    placeholders = [node for node in needed if node.op in ("Placeholder", "PlaceholderV2")]
    return [node for node in placeholders if node.name not in supplied]


def require_values(model: Model) -> None:
    """Reads the values that the outputs need, since only reading shows damage."""
    variables = model.store.variables
    if not variables:
        return
    from protosurgeon.model.values import Declaration, Stored, fitting

    has_some = any(value.found() for value in variables.values())
    needed = walks.upstream(model.graph[name] for name in model.likely_outputs().values())
    for node in model.variables:
        value = variables.get(node.name)
        if value is None or node not in needed:
            continue
        # A saver may leave variables out on purpose.
        has_no_restore_op = isinstance(value, Stored) and value.is_guess
        is_left_out = has_some and has_no_restore_op and not value.found()
        if not is_left_out:
            fitting(Declaration.of(node), value).read()
