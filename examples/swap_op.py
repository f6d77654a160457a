"""Swaps an op that a runtime lacks for ops that it has."""

import protosurgeon as ps

model = ps.load("testdata/a.pb")
for node in model.graph.find(op="Relu6"):
    rectified = model.graph.add("Relu", node.inputs[0])
    node.become("Minimum", [rectified, 6])
ps.save(model, "swapped.pb")
