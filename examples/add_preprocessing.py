"""Puts preprocessing in front of a model, so that it takes bytes from a camera."""

import protosurgeon as ps

model = ps.load("testdata/a.pb")
graph = model.graph
pixels = graph.add("Placeholder", name="pixels", dtype="uint8", shape=[None, 8, 8, 3])
floats = graph.add("Cast", pixels, DstT="float32")
scaled = graph.add("Mul", floats, 2 / 255)
centered = graph.add("Sub", scaled, 1)
graph.replace("image", centered)
graph.remove("image")
ps.save(model, "camera.pb")
