"""Lowers conds, loops and lists, and runs the graph before and after in TensorFlow."""

from dataclasses import replace

import pytest
from support import assert_close, ops_of, run
from targets.control_flow_examples import EXAMPLES, SEQUENCES, SHAPE
from targets.exports import graph_of

import protosurgeon as ps
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.targets import catalog, obstacles
from protosurgeon.targets.limits import control_flow
from protosurgeon.targets.lowering import lower

RAISED = (*control_flow.TENSORFLOW_1, *control_flow.RECURRENT_OPS)

with_both_kinds_of_control_flow = pytest.mark.parametrize("v1_flow", [True, False])


def lowered(source, *limits):
    """Returns a model that is lowered for a target with only these limits, and is within them."""
    model = ps.optimize(source, outputs="y")
    target = replace(
        catalog.TARGETS["tf1.15"], limits=limits, backend=catalog.TARGETS["litert"].backend
    )
    lower(model, target, PassManager(model.graph, prune))
    assert obstacles.find(model.graph, limits) == []
    return model


def assert_same_results(result, source, sequences=SEQUENCES):
    for x in sequences:
        assert_close(run(result, "y", {"x": x}), run(source, "y", {"x": x}))


@with_both_kinds_of_control_flow
@pytest.mark.parametrize("compute", EXAMPLES)
def test_only_if_while_and_plain_tensors_remain(compute, v1_flow):
    source = graph_of(compute, SHAPE, v1_flow=v1_flow)
    result = lowered(source, *RAISED, control_flow.LISTS)
    gone = ("Switch", "Merge", "Enter", "Case", "TensorArray", "TensorList", "LSTM")
    assert [op for op in ops_of(result) if any(part in op for part in gone)] == []
    assert_same_results(result, source)


@with_both_kinds_of_control_flow
@pytest.mark.parametrize("compute", EXAMPLES)
def test_lists_may_stay_where_a_loop_appends_to_them(compute, v1_flow):
    source = graph_of(compute, SHAPE, v1_flow=v1_flow)
    assert_same_results(lowered(source, *RAISED, control_flow.UNSTACKED_LISTS), source)
