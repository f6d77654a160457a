"""Makes a siamese network, which runs two images through the same weights and compares them."""

import protosurgeon as ps

model = ps.load("testdata/a.pb")
graph = model.graph
other = graph.add("Placeholder", name="other_image", dtype="float32", shape=[None, 8, 8, 3])
twin = ps.clone(model, "logits", "twin", replace={"image": other})
squares = graph.add("SquaredDifference", "logits", twin)
graph.add("Sum", squares, 1, name="distance")
ps.save(model, "siamese.pb")
