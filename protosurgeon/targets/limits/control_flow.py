"""Lists the kinds of conds, loops and lists that targets lack."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow import cases
from protosurgeon.passes.control_flow.raise_conds import raise_conds
from protosurgeon.passes.control_flow.raise_loops import raise_loops
from protosurgeon.passes.control_flow.selects import run_both_branches, select_for_if
from protosurgeon.passes.control_flow.switches import functional_as_switches
from protosurgeon.passes.control_flow.unroll import unroll_loops, unroll_short_loops
from protosurgeon.passes.control_flow.unused import drop_unused_ports
from protosurgeon.passes.recurrent.block_lstm import BLOCK_LSTMS, block_lstm_as_loop
from protosurgeon.passes.recurrent.cudnn import CUDNN_RNNS, cudnn_as_loops
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import recurrences
from protosurgeon.targets.lowerings.lists import stacked
from protosurgeon.targets.lowerings.lists.dense import lists_as_tensors
from protosurgeon.targets.lowerings.lists.dissolve import dissolve_lists
from protosurgeon.targets.lowerings.lists.from_arrays import arrays_as_lists
from protosurgeon.targets.lowerings.lists.joined import concatenate_in_loops
from protosurgeon.targets.recognition.layers import read_layer

_NO_KERNEL = "has no kernel"
_RAGGED_LIST = "is a list whose elements may differ in shape"


def _is_list_op(node: Node) -> bool:
    return "TensorList" in node.op


def _is_unstacked_list_op(node: Node) -> bool:
    """Returns False for the ops of a list that a loop appends to, and that is then stacked."""
    if node.op == "EmptyTensorList":
        return not stacked.begins_a_stack(node)
    return _is_list_op(node) and node.op not in ("TensorListPushBack", "TensorListStack")


def _calls_functions(node: Node) -> bool:
    return bool(calls.callees(node))


def _is_lstm(node: Node) -> bool:
    layer = read_layer(node)
    return layer is not None and layer.cell.kind == "LSTM"


_BRANCHING = (
    Limit("is a Case", ops=kinds.CASES, lowerings=[cases.case_as_ifs]),
    Limit(
        "has a predicate that is not a scalar bool",
        ops=kinds.IFS,
        test=cases.has_loose_predicate,
        lowerings=[cases.predicate_as_bool],
    ),
)

TENSORFLOW_1 = (
    Limit(
        "is a TensorArray that is not used as a plain list",
        ops=["TensorArrayV3"],
        lowerings=[arrays_as_lists],
    ),
    Limit("is a loop that tf.while_loop did not build", ops=["LoopCond"], lowerings=[raise_loops]),
    Limit("is a branch that tf.cond did not build", ops=kinds.SWITCHES, lowerings=[raise_conds]),
    *_BRANCHING,
)
"""These leave While and If as the only control flow, and TensorLists as the only containers."""

CUDNN = Limit("runs only on a GPU", ops=CUDNN_RNNS, lowerings=[cudnn_as_loops])

RECURRENT_OPS = (
    CUDNN,
    Limit(_NO_KERNEL, ops=BLOCK_LSTMS, lowerings=[block_lstm_as_loop]),
    Limit(_NO_KERNEL, ops=["LSTMBlockCell"], lowerings=[recurrences.spell_out_lstm_cell]),
    Limit(_NO_KERNEL, ops=["GRUBlockCell"], lowerings=[recurrences.spell_out_gru_cell]),
)

LISTS = Limit(
    _RAGGED_LIST,
    test=_is_list_op,
    lowerings=[drop_unused_ports, unroll_short_loops, select_for_if, dissolve_lists],
    last_resorts=[concatenate_in_loops, lists_as_tensors],
)

UNSTACKED_LISTS = Limit(
    _RAGGED_LIST,
    test=_is_unstacked_list_op,
    lowerings=[
        drop_unused_ports,
        replace(unroll_short_loops, run=partial(unroll_short_loops.run, most=1)),
        dissolve_lists,
    ],
    last_resorts=[
        stacked.append_in_loops,
        concatenate_in_loops,
        replace(lists_as_tensors, run=partial(lists_as_tensors.run, spare_stacked=True)),
        unroll_short_loops,
    ],
)
"""This is for ONNX, whose Loop stacks what each iteration gives."""

FUNCTIONAL = Limit(
    "is functional control flow",
    test=_calls_functions,
    lowerings=[drop_unused_ports, unroll_short_loops, select_for_if],
    last_resorts=[unroll_loops, run_both_branches],
)

FUNCTIONAL_BUT_LSTM = replace(
    FUNCTIONAL, test=lambda node: _calls_functions(node) and not _is_lstm(node)
)

BEFORE_TENSORFLOW_1_15 = (
    *_BRANCHING,
    LISTS,
    replace(FUNCTIONAL, last_resorts=[functional_as_switches, arrays_as_lists]),
    *RECURRENT_OPS,
)
