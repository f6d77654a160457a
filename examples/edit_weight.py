"""Edits a weight, so that the first class becomes more likely."""

import protosurgeon as ps

model = ps.load("testdata/a.pb")
bias = model.graph["dense/bias"]
bias.value = bias.value + [1, 0, 0, 0]
ps.save(model, "biased.pb")
