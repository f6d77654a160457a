"""Makes every use of a variable work on plain values, or refuses where that would lose state."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph.analyses.control_flow import Place, place_of
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.passes.inputs import behind
from protosurgeon.surgery.freeze.accesses import Variable, order_accesses
from protosurgeon.surgery.freeze.conditions import Conditions
from protosurgeon.surgery.freeze.handles import Handles, Use
from protosurgeon.surgery.freeze.plain_ops import once_plain, replace_handles
from protosurgeon.surgery.freeze.state import find_state


def dissolve(
    graph: Graph, nodes: Sequence[Node], outputs: Sequence[Tensor], expose_state: bool
) -> dict[Node, Node]:
    """Leaves each variable a placeholder for its stored value, with no ref, handle or write.

    Returns each variable that carries state from run to run, with the node of its next value.
    """
    handles = Handles(graph)
    variables = [Variable(node, node.attrs["dtype"].base, handles.follow(node)) for node in nodes]
    conditions = Conditions(handles)
    forwarded = order_accesses(variables, handles, conditions, outputs)

    forwarded = {once_plain(read): write for read, write in forwarded.items()}
    for variable in variables:
        variable.unclear_reads = [once_plain(read) for read in variable.unclear_reads]
    replace_handles(variables, handles)
    for read, write in forwarded.items():
        _forward(write, read)
    return find_state(variables, outputs, conditions, expose_state)


def _forward(write: Node, read: Use) -> None:
    """Gives a read the result of a write, through the Switches that kept the read in its branch."""
    if read.input >= len(read.node.inputs):
        return  # it was an operand of a write that no longer has any
    gates_of_write = place_of(write).gates
    gates = [gate for gate in place_of(read.tensor).gates if gate not in gates_of_write]
    read.node.set_input(read.input, behind(write.output, Place(gates=tuple(gates))))
