"""Finds the variables that carry state from one run to the next, which a constant would lose."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.support.wording import listing
from protosurgeon.surgery.freeze.accesses import Variable
from protosurgeon.surgery.freeze.conditions import Branches, Conditions, can_coincide
from protosurgeon.surgery.freeze.handles import Use
from protosurgeon.surgery.freeze.idle_writes import choices_to_change


def find_state(
    variables: Sequence[Variable], outputs: Sequence[Tensor], conditions: Conditions, expose: bool
) -> dict[Node, Node]:
    """Returns each variable that carries state, with the node that computes its next value.

    The variables' writes are plain ops by now. State is refused unless it is to be exposed.
    """
    written = [variable for variable in variables if variable.writes]
    if not written:
        return {}
    changed_under = _variables_by_choices(written, conditions)
    results = [*outputs, *conditions.remembered_tensors()]
    state: dict[Node, Node] = {}
    # Each next value is one more result, and may depend on further variables.
    while carriers := _new_carriers(changed_under, results, conditions, known=state):
        if not expose:
            raise SurgeryError(
                "The model carries state from call to call in "
                f"{listing(carrier.node for carrier in carriers)}, which freezing would lose. "
                "Make the state an input and an output with `--expose-state`, or keep its "
                "variables with `freeze --keep`."
            )
        for variable in carriers:
            next_value = _next_value(variable)
            state[variable.node] = next_value
            results.append(next_value.output)
    return state


def _variables_by_choices(
    written: Sequence[Variable], conditions: Conditions
) -> dict[Branches, list[Variable]]:
    """Returns, for each set of branches in which a write has an effect, the variables changed."""
    found: dict[Branches, list[Variable]] = {}
    for variable in written:
        all_choices = [_choices_of(write, variable, conditions) for write in variable.writes]
        for choices in dict.fromkeys(all_choices):
            if can_coincide(choices):
                found.setdefault(choices, []).append(variable)
    return found


def _choices_of(write: Node, variable: Variable, conditions: Conditions) -> Branches:
    if write in variable.plain_writes:
        return choices_to_change(write, variable.node, conditions)
    return conditions.of(write)


def _new_carriers(
    changed_under: dict[Branches, list[Variable]],
    results: Sequence[Tensor],
    conditions: Conditions,
    known: Collection[Node],
) -> list[Variable]:
    """Returns the variables that some run both changes and, for a result, reads as they were."""
    carriers = {}
    for choices, variables in changed_under.items():
        contributing = conditions.contributing_uses(results, choices)
        read = {use.tensor.node for use in contributing}
        read.update(tensor.node for tensor in results)
        for variable in variables:
            _require_clear_reads(variable, contributing)
            if variable.node in read and variable.node not in known:
                carriers[variable.node] = variable
    return list(carriers.values())


def _require_clear_reads(variable: Variable, contributing: Collection[Use]) -> None:
    for read in variable.unclear_reads:
        if read in contributing:
            raise SurgeryError(
                f"Variable '{variable.node.name}' is written by {listing(variable.writes, most=2)} "
                f"and read by '{read.node.name}', and the value that is read cannot be computed "
                "without a variable. Set the training flag with --set, or keep the variable with "
                "`freeze --keep`."
            )


def _next_value(variable: Variable) -> Node:
    if variable.final_write is None:
        raise SurgeryError(
            f"The state in '{variable.node.name}' cannot be exposed: "
            f"{listing(variable.writes, most=2)} writes it in a branch, in a loop, or other than "
            "by assigning, adding or subtracting. Keep it as a variable with `freeze --keep`."
        )
    return variable.final_write
