"""An edited SavedModel trains through `tf.custom_gradient` as its source does, or says why not."""

import pytest
from fresh_process import run_fresh

SETUP = """
import sys, numpy as np, tensorflow as tf, protosurgeon as ps
folder = sys.argv[1]

def save(activation):
    module = tf.Module()
    module.w = tf.Variable([1.3, 2.6])
    signature = [tf.TensorSpec([2], name="x")]
    module.f = tf.function(lambda x: {"y": activation(module.w * x)}, input_signature=signature)
    tf.saved_model.save(module, f"{folder}/source", module.f)
    return f"{folder}/source"

def gradient(path):
    loaded = tf.saved_model.load(path)
    serve = loaded.signatures["serving_default"]
    with tf.GradientTape() as tape:
        y = serve(x=tf.constant([1.0, -2.0]))["y"]
    return tape.gradient(y, serve.variables[0]).numpy()
"""


@pytest.mark.slow
def test_a_straight_through_estimator_keeps_its_gradient(tmp_path):
    script = """
@tf.custom_gradient
def rounded(x):
    return tf.round(x), lambda dy: dy * 3

source = save(rounded)
optimized = ps.optimize(source, output=f"{folder}/optimized", format="saved-model")
assert not any("gradient" in note for note in optimized.notes)
assert list(gradient(f"{folder}/optimized")) == [3, -6]

edited = ps.load(source)
edited.graph.insert_after(edited.outputs["y"], "Neg")
ps.save(edited, f"{folder}/edited", format="saved-model")
assert list(gradient(f"{folder}/edited")) == [-3, 6]
assert len(ps.freeze(source).graph.library.rest.registered_gradients) == 0
"""
    run_fresh(SETUP + script, tmp_path)


@pytest.mark.slow
def test_a_gradient_that_reads_the_forward_pass_is_named_and_never_wrong(tmp_path):
    script = """
@tf.custom_gradient
def rounded(x):
    return tf.round(x), lambda dy: dy * x

result = ps.optimize(save(rounded), output=f"{folder}/optimized", format="saved-model")
assert any("Left out the custom gradient" in note for note in result.notes), result.notes
"""
    run_fresh(SETUP + script, tmp_path)
    elsewhere = 'np.testing.assert_raises(LookupError, gradient, f"{folder}/optimized")'
    run_fresh(SETUP + elsewhere, tmp_path)
