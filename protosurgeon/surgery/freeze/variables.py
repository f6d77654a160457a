"""Rewrites every use of a variable to work on plain values, or refuses where that would lose state."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.control_flow import Place, place_of
from protosurgeon.graph.edit.branches import pivot
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declare_shape, declared_shape
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.passes.inputs import behind
from protosurgeon.support.wording import listing
from protosurgeon.surgery.freeze.conditions import Conditions, can_coincide
from protosurgeon.surgery.freeze.handles import Handles, Use, gives_ref
from protosurgeon.surgery.freeze.idle import changing_choices
from protosurgeon.surgery.freeze.ordering import ARITHMETIC, Ordering, Seen

_QUESTIONS = {"VarIsInitializedOp", "IsVariableInitialized", "DisableCopyOnRead"}
_SHAPE_QUESTIONS = {"VariableShape", "Shape"}
_ONLY_FOR_ADD_V2 = ("uint16", "uint32", "uint64")
_HANDLE_ANNOTATIONS = (
    "_output_shapes",
    "_handle_dtypes",
    "_handle_shapes",
    "_read_only_resource_inputs",
    "_class",
)


@dataclass
class _Variable:
    node: Node
    dtype: DType
    uses: list[Use]
    writes: list[Node] = field(default_factory=list)
    exact: list[Node] = field(default_factory=list)
    """Those of the writes whose result a plain op gives."""
    unclear: list[Use] = field(default_factory=list)
    """The reads of which it is not certain what they see."""
    final: Node | None = None


def dissolve(
    graph: Graph, nodes: Sequence[Node], outputs: Sequence[Tensor], expose_state: bool
) -> dict[Node, Node]:
    """Leaves each variable as a placeholder for its stored value, and no ref, handle or write behind it.

    Returns, for each variable that carries state from run to run, the node that computes its next value.
    """
    handles = Handles(graph)
    variables = [
        _Variable(node, node.attrs["dtype"].base, handles.follow(node, [node.output]))
        for node in nodes
    ]
    conditions = Conditions(handles)
    forwarded = _order_accesses(variables, handles, conditions, outputs)
    forwarded = {_once_plain(use): write for use, write in forwarded.items()}
    for variable in variables:
        variable.unclear = list(map(_once_plain, variable.unclear))
    _retype(variables, handles)
    for variable in variables:
        for use in variable.uses:
            _rewrite(use, variable.dtype)
    for (reader, index), write in forwarded.items():
        if index >= len(reader.inputs):
            continue  # an operand of a write that is gone
        gates = [
            gate
            for gate in place_of(reader.inputs[index]).gates
            if gate not in place_of(write).gates
        ]
        reader.set_input(index, behind(write.output, Place(gates=tuple(gates))))

    written = [variable for variable in variables if variable.writes]
    state: dict[Node, Node] = {}
    results = [*outputs, *conditions.remembered([graph, *handles.sites])] if written else []
    while carriers := _carriers(written, results, conditions, known=state):
        for variable in carriers:
            state[variable.node] = _next_value(variable, carriers, expose_state)
            results.append(state[variable.node].output)
    return state


def _is_write(use: Use) -> bool:
    return kinds.writes_variable(use.node.op) and _takes_handle(use)


def _takes_handle(use: Use) -> bool:
    ports = use.node.ports
    taken = DType.of(ports.inputs[use.input]) if ports and use.input < len(ports.inputs) else None
    return taken is not None and (taken.is_ref or taken == "resource")


def _order_accesses(
    variables: Iterable[_Variable],
    handles: Handles,
    conditions: Conditions,
    outputs: Collection[Tensor],
) -> dict[Use, Node]:
    """Fills in each variable's writes and unclear reads. Returns the reads that must be fed a written value."""
    accesses: dict[Graph, list[tuple[_Variable, list[Use], list[Node]]]] = {}
    for variable in variables:
        writes = (use.node for use in variable.uses if _is_write(use))
        variable.writes = [
            write
            for write in dict.fromkeys(writes)
            if can_coincide(conditions.of(write), frozenset())
        ]
        variable.exact = [write for write in variable.writes if write.op in ARITHMETIC]
        if not variable.writes:
            continue
        # A call that holds a write counts as one, and a fetched ref as a read.
        writers = [
            *variable.writes,
            *(site.call for write in variable.writes for site in handles.callers(write)),
        ]
        questions = _QUESTIONS | _SHAPE_QUESTIONS if _keeps_shape(variable) else _QUESTIONS
        reads = [
            use for use in variable.uses if use.node.op not in questions and not _overwrites(use)
        ]
        fetched = (
            tensor.node for tensor in outputs if variable.node in handles.carried.get(tensor, ())
        )
        reads += [Use(node, 0) for node in fetched if node.op in kinds.IDENTITIES]
        for graph in dict.fromkeys(node.graph for node in writers):
            own_writers = [node for node in dict.fromkeys(writers) if node.graph is graph]
            own_reads = [use for use in reads if use.node.graph is graph]
            accesses.setdefault(graph, []).append((variable, own_reads, own_writers))

    forwarded = {}
    for graph, listed in accesses.items():
        involved = [
            node
            for _, reads, writers in listed
            for node in (*writers, *(use.node for use in reads))
        ]
        ordering = Ordering(dict.fromkeys(involved), conditions)
        for variable, reads, writers in listed:
            is_shared = any(
                len(handles.carried[use.node.inputs[use.input]]) > 1 for use in variable.uses
            )
            if graph is variable.node.graph and not is_shared:
                variable.final = ordering.final(writers)
            for read in reads:
                seen = ordering.seen_by(read, writers)
                is_opaque = (
                    read.node in writers
                    and read.node.op not in ARITHMETIC
                    and not _is_branching(read.node)
                )
                if is_shared or is_opaque or seen is Seen.UNCLEAR:
                    variable.unclear.append(read)
                elif (
                    isinstance(seen, Node)
                    and walks.origin(read.node.inputs[read.input]).node is not seen
                ):
                    forwarded[read] = seen
    return forwarded


def _keeps_shape(variable: _Variable) -> bool:
    is_checked = all(
        write.op != "Assign" or write.attrs["validate_shape"] for write in variable.writes
    )
    return is_checked and shapes.size(declared_shape(variable.node)) is not None


def _once_plain(use: Use) -> Use:
    """An assignment is about to lose its first input, so the value that it assigns moves up."""
    return Use(use.node, 0) if use.node.op in kinds.ASSIGNMENTS else use


def _overwrites(use: Use) -> bool:
    return use.node.op in kinds.ASSIGNMENTS and use.input == 0


def _is_branching(node: Node) -> bool:
    """A call that runs its body at most once, so that the body can be judged by itself."""
    return bool(calls.callees(node)) and node.op not in kinds.WHILES


def _retype(variables: Sequence[_Variable], handles: Handles) -> None:
    by_node = {variable.node: variable for variable in variables}
    for tensor, sources in handles.carried.items():
        node, dtype = tensor.node, by_node[next(iter(sources))].dtype
        if node in by_node or kinds.writes_variable(node.op):
            continue
        with node.unchecked.editing() as proto:
            proto.op = node.op if node.op in node.graph.library else node.op.removeprefix("Ref")
        _set_type(node, "Tout" if "Tout" in node.proto.attr else "T", tensor.port, dtype)
    for tensor, sources in handles.carried.items():
        for reader, index in tensor.uses:
            dtype = by_node[next(iter(sources))].dtype
            if reader.op == "_Retval" or reader.op in kinds.WHILES:
                _set_type(reader, "T", index, dtype)
            elif callees := calls.callees(reader):
                _set_type(reader, "Tin", index - callees[0].first_input, dtype)
    for site in handles.sites.values():
        site.callee.function.attr.pop("_input_shapes", None)
    for variable in variables:
        if variable.node.op in kinds.VARIABLES:
            shape = declared_shape(variable.node)
            declare_shape(
                variable.node.unchecked.reset().become("Placeholder", dtype=variable.dtype), shape
            )


def _set_type(node: Node, key: str, position: int, dtype: DType) -> None:
    attr = node.proto.attr
    if key in attr and attr[key].HasField("list"):
        if position < 0 or attr[key].list.type[position] == dtype.enum:
            return
        attr[key].list.type[position] = dtype.enum
        if (
            key != "Tin"
            and "output_shapes" in attr
            and position < len(attr["output_shapes"].list.shape)
        ):
            attr["output_shapes"].list.shape[position].CopyFrom(shapes.to_proto(None))
    elif key in attr:
        attr[key].type = dtype.enum
    node.attrs.discard(*_HANDLE_ANNOTATIONS)
    with node.unchecked.editing() as proto:
        proto.ClearField("experimental_type")


def _rewrite(use: Use, dtype: DType) -> None:
    node = use.node
    if not _takes_handle(use):
        return
    graph, (handle, *operands) = node.graph, node.inputs
    node.attrs.discard("_class")
    match node.op:
        case "ReadVariableOp":
            node.unchecked.become("Identity")
        case "ResourceGather":
            axis = graph.constant(_batch_dims(node), name=graph.unique_name(f"{node.name}/axis"))
            node.unchecked.become(
                "GatherV2", [handle, *operands, axis], batch_dims=_batch_dims(node)
            )
        case "ResourceGatherNd":
            node.unchecked.become("GatherNd")
        case "VariableShape":
            node.unchecked.become("Shape")
        case "VarIsInitializedOp" | "IsVariableInitialized":
            _wait_for(node, [handle]).unchecked.become_constant(True)
        case "DisableCopyOnRead":
            node.unchecked.become("Identity")
        case op if op in ARITHMETIC:
            _make_plain(
                _wait_for(node, [handle]),
                ARITHMETIC[op],
                [*[handle] * (op not in kinds.ASSIGNMENTS), *operands],
                dtype,
            )
        case op if kinds.writes_variable(op) and (not node.outputs or gives_ref(node)):
            _make_plain(
                _wait_for(node, operands), "Identity", [handle], dtype
            )  # whoever reads this is refused
        case _:
            raise SurgeryError(
                f"Node '{node.name}' ({node.op}) needs a real variable. "
                "Cut it off with --inputs or --outputs, or leave its variable with `freeze --keep`."
            )


def _make_plain(node: Node, op: str, inputs: Sequence[Tensor], dtype: DType) -> None:
    """Without checking the inputs, some of which may be writes that are still to be rewritten."""
    controls = [edge for edge in node.proto.input if names.split(edge)[1] == names.CONTROL]
    with node.unchecked.reset().editing() as proto:
        proto.op = "AddV2" if op == "Add" and dtype in _ONLY_FOR_ADD_V2 else op
        proto.attr["T"].type = dtype.enum
        proto.input.extend([*(tensor.reference for tensor in inputs), *controls])


def _wait_for(node: Node, tensors: Iterable[Tensor]) -> Node:
    """Keeps a node after, and in the branch of, inputs that it is about to lose."""
    node.controls = [*node.controls, *map(pivot, tensors)]
    return node


def _batch_dims(gather: Node) -> int:
    batch_dims: int = gather.attrs["batch_dims"]
    if batch_dims >= 0:
        return batch_dims
    if (shape := gather.inputs[1].shape) is None:
        raise SurgeryError(
            f"Node '{gather.name}' counts its batch_dims from an unknown rank. Give --input-shape."
        )
    return batch_dims + len(shape)


def _carriers(
    written: Sequence[_Variable],
    results: Sequence[Tensor],
    conditions: Conditions,
    known: Collection[Node],
) -> list[_Variable]:
    """The variables that some run both writes and, for an output, reads as they were."""
    by_choices: dict[frozenset[tuple[Tensor, int]], dict[Node, _Variable]] = {}
    for variable in written:
        for write in variable.writes:
            choices = (
                changing_choices(write, variable.node, conditions)
                if write in variable.exact
                else conditions.of(write)
            )
            if can_coincide(choices, frozenset()):
                by_choices.setdefault(choices, {})[variable.node] = variable
    carriers = {}
    for choices, variables in by_choices.items():
        used = conditions.dependence(results, choices)
        read = {use.node.inputs[use.input].node for use in used} | {
            tensor.node for tensor in results
        }
        for node, variable in variables.items():
            if unclear := [use for use in variable.unclear if use in used]:
                raise SurgeryError(
                    f"Variable '{node.name}' is written by {listing(variable.writes, 2)} and read by "
                    f"'{unclear[0].node.name}', and what that read sees cannot be computed without a variable. "
                    "Pin the training flag with --set, or leave the variable with `freeze --keep`."
                )
            if node in read and node not in known:
                carriers[node] = variable
    return list(carriers.values())


def _next_value(variable: _Variable, carriers: Sequence[_Variable], expose_state: bool) -> Node:
    if not expose_state:
        raise SurgeryError(
            f"The model carries state from call to call in {listing(carrier.node for carrier in carriers)}, which "
            "freezing would lose. Make it an input and an output with `freeze --expose-state`, or leave it "
            "with `freeze --keep`."
        )
    if variable.final is None:
        raise SurgeryError(
            f"The state in '{variable.node.name}' cannot be exposed: {listing(variable.writes, 2)} writes it in a "
            "branch, in a loop, or other than by assigning, adding or subtracting. Leave it with `freeze --keep`."
        )
    return variable.final


def mistaken_for_constants(graph: Graph) -> list[Node]:
    """Constants and inputs that were variables, and are still used as such. Other freezers leave them."""
    graphs = [graph, *graph.library.bodies(graph)]
    if not any(map(_takes_value_for_handle, (node for nodes in graphs for node in nodes))):
        return []
    handles, found = Handles(graph), []
    for node in graph.find(
        op=("Const", "Placeholder"), where=lambda node: node.attrs["dtype"] != "resource"
    ):
        uses = handles.follow(node, [node.output])
        found += [node] * any(map(_takes_handle, uses))
    passing = (
        sources for tensor, sources in handles.carried.items() if _takes_handle(Use(tensor.node, 0))
    )
    return list(dict.fromkeys([*found, *(node for sources in passing for node in sources)]))


def _takes_value_for_handle(node: Node) -> bool:
    ports = node.ports
    if not ports or not ports.takes_handle:
        return False
    given = [tensor.dtype or DType("resource") for tensor in node.inputs]
    return any(
        _takes_handle(Use(node, i)) and not (dtype.is_ref or dtype == "resource")
        for i, dtype in enumerate(given)
    )
