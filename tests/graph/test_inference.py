from support import imported, is_runnable_graph, run, shared

import protosurgeon as ps
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE
from protosurgeon.ops import shapes


@shared("corpus", is_runnable_graph)
def test_dtypes_are_tensorflows_and_shapes_hold_when_run(case):
    model, known, places = ps.load(case.model), None, None
    known = model.graph.analyses.shapes
    places = model.graph.analyses.places
    reference = imported(model)
    tensors = [tensor for node in model.graph for tensor in node.outputs]
    assert [t.dtype.enum for t in tensors] == [
        reference.get_tensor_by_name(t.name).dtype for t in tensors
    ]
    needed = walks.upstream(model.graph[name] for name in case.outputs)
    claims = [
        t for t in tensors if t.node in needed and known[t] is not None and places[t] == OUTSIDE
    ]
    claims = [tensor for tensor in claims if not tensor.dtype.is_opaque]
    assert claims
    for tensor, value in zip(
        claims, run(model, [tensor.name for tensor in claims], case.feeds()), strict=True
    ):
        assert shapes.implies(getattr(value, "shape", ()), known[tensor]), tensor
