"""Tells whether a model is whole: its values can be read, and an edit gave it no new fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.check import Fault, find_faults
from protosurgeon.model.model import Model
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
    result.notes.append(f"The source has {kept} that the result keeps. {faults[0]}")


def require_values(model: Model) -> None:
    """Reads the values that the outputs need, since only reading shows damage."""
    variables = model.weights.variables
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
