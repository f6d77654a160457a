import pytest
from support import TESTDATA, python

USE_TENSORFLOW = """
import numpy as np, keras
assert type(model.graph.to_graph_def()) is tf.compat.v1.GraphDef
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.import_graph_def(model.graph.to_graph_def(), name="")
    assert session.run("logits:0", {"image:0": np.ones((1, 8, 8, 3))}).shape == (1, 4)
network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
network.export(sys.argv[2], verbose=False)
x = np.ones((1, 3), np.float32)
loaded = tf.saved_model.load(sys.argv[2])
np.testing.assert_allclose(loaded.serve(x), network(x), atol=1e-6)
assert tf.executing_eagerly() and tf.compat.v1.control_flow_v2_enabled() and tf.compat.v1.resource_variables_enabled()
assert type(tf.TensorShape([1])[0]) is int and (tf.constant([1]) == 1).numpy().tolist() == [True]
assert tf.reduce_sum(tf.ragged.constant([[1], [2, 3]]) * 2) == 12
assert [int(item) for item in tf.data.Dataset.range(2).map(lambda i: i + 1)] == [1, 2]
print("works")
"""
OURS = "import protosurgeon as ps; model = ps.load(sys.argv[1])\n"
RUNNING = "ps.unfreeze(model, output=sys.argv[2] + '/run', verify=True); assert 'tensorflow' not in sys.modules\n"
THEIRS = "import tensorflow as tf\n"


@pytest.mark.parametrize(
    "imports",
    [OURS + THEIRS, OURS + RUNNING + THEIRS, THEIRS + OURS],
    ids=["ours", "a run", "theirs"],
)
def test_tensorflow_works_in_either_import_order(imports, tmp_path):
    assert "works" in python("import sys\n" + imports + USE_TENSORFLOW, TESTDATA / "a.pb", tmp_path)


def test_graph_commands_do_not_start_tensorflow(tmp_path):
    code = """
import sys
from protosurgeon.cli.app import app
a, dec, out = sys.argv[1:]
for line in (
    ["merge", a, a, "--share", "image", "--combine", "mean", "-o", out + "/m.pb"],
    ["merge", a, dec, "--connect", "dec/z=a/logits", "-o", out + "/c.pb"],
    ["inspect", a], ["check", a], ["convert", a, "-o", out + "/a.pbtxt"],
):
    try:
        app(line)
    except SystemExit as done:
        assert not done.code
print("loaded:", [name for name in sys.modules if name == "tensorflow" or name.startswith("tensorflow.python")])
"""
    assert "loaded: []" in python(code, TESTDATA / "a.pb", TESTDATA / "dec.pb", tmp_path)
