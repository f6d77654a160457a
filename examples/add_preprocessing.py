"""Puts preprocessing in front of a model, so that it takes bytes from a camera.

Run it as `python add_preprocessing.py [MODEL]`, on a GraphDef or a SavedModel with one input.
"""

import sys

import protosurgeon as ps

model = ps.load(sys.argv[1] if len(sys.argv) > 1 else "testdata/a.pb")
graph = model.graph
(name,) = model.likely_inputs().values()
image = graph.tensor(name)

pixels = graph.add("Placeholder", name="pixels", dtype="uint8", shape=image.shape)
floats = graph.add("Cast", pixels, DstT="float32")
scaled = graph.add("Mul", floats, 2 / 255)
centered = graph.add("Sub", scaled, 1)
graph.replace(image, centered)
model.inputs = {"pixels": pixels}
graph.remove(image)

if model.signatures:
    ps.save(model, "camera", format="saved-model")
else:
    ps.save(model, "camera.pb")
