"""Appends TensorFlow code to a classifier, so that it gives its two best classes and their odds.

Run it as `python add_postprocessing.py [MODEL]`, on a GraphDef, a checkpoint or a SavedModel.
"""

import sys

import tensorflow as tf

import protosurgeon as ps

TEMPERATURE = 2

model = ps.load(sys.argv[1] if len(sys.argv) > 1 else "testdata/a.pb")
(logits,) = map(model.tensor, model.likely_outputs())
best = model.graph.call(lambda x: tf.math.top_k(tf.nn.softmax(x), 2), logits / TEMPERATURE)
model.outputs = {"classes": best.indices, "percent": best.values * 100}
ps.save(model, "classifier", format="saved-model")
