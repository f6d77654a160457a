"""Whatever protosurgeon did before or after, TensorFlow and Keras behave as they do without it."""

import json
from functools import cache

import pytest
from fresh_process import run_fresh
from support import TESTDATA

PRELUDE = """
import json, logging, os, sys, tempfile
testdata = sys.argv[1]
folder = tempfile.TemporaryDirectory()
"""

USE_PROTOSURGEON = """
import protosurgeon as ps
environment = dict(os.environ)
had_tensorflow = "tensorflow" in sys.modules
frozen = ps.freeze(testdata + "/run1", outputs="logits", verify=True)
ps.unfreeze(frozen, output=folder.name + "/unfrozen", verify=True)
assert ("tensorflow" in sys.modules) == had_tensorflow
assert os.environ == environment
"""

EXPORT = """
ps.export(frozen, target="onnx", output=folder.name + "/m.onnx", verify=True)
ps.export(frozen, target="litert", output=folder.name + "/m.tflite", verify=True)
"""

IMPORT = "import tensorflow as tf\n"
IMPORT_KERAS = "import keras, tf_keras\n"
IMPORT_SUBMODULE = "from tensorflow.python.tools import freeze_graph\n"
DISABLE_V2 = "tf.compat.v1.disable_v2_behavior()\n"

REPORT_STATE = """
v1 = tf.compat.v1
tf.config.threading.set_intra_op_parallelism_threads(1)  # This fails once eager ops have run.
state = {
    "eager": tf.executing_eagerly(),
    "resource variables": v1.resource_variables_enabled(),
    "control flow v2": v1.control_flow_v2_enabled(),
    "default graph": len(v1.get_default_graph().get_operations()),
    "dimension": type(tf.TensorShape([1])[0]).__name__,
    "equality": type(tf.constant([1]) == 1).__name__,
    "dataset": type(tf.data.experimental.Counter()).__name__,
    "device spec": sys.modules["tensorflow.python.framework.device"].DeviceSpec.__name__,
    "attributes": dir(tf),
    "environment": sorted(os.environ),
    "log handlers": len(logging.root.handlers),
    "finders": [type(finder).__name__ for finder in sys.meta_path],
}
print(json.dumps(state))
"""

TRAIN = """
import keras, numpy as np, tf_keras
assert type(frozen.graph.to_graph_def()) is tf.compat.v1.GraphDef
x = np.ones((4, 3), np.float32)
for library in (tf_keras, keras):
    network = library.Sequential([library.Input((3,)), library.layers.Dense(3)])
    network.compile("sgd", "mse")
    losses = network.fit(tf.data.Dataset.from_tensors((x, x)), epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
network.export(folder.name + "/saved", verbose=False)
loaded = tf.saved_model.load(folder.name + "/saved")
np.testing.assert_allclose(loaded.serve(x), network(x), atol=1e-6)
assert tf.reduce_sum(tf.ragged.constant([[1], [2, 3]]) * 2) == 12
"""


@cache
def state_after(code, and_then=""):
    printed = run_fresh(PRELUDE + code + REPORT_STATE + and_then, TESTDATA).stdout
    return json.loads(printed.splitlines()[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [("", IMPORT), ("", IMPORT_KERAS + IMPORT), ("", IMPORT_SUBMODULE + IMPORT), (IMPORT, EXPORT)],
    ids=["tensorflow after", "keras after", "a submodule after", "tensorflow before"],
)
def test_tensorflow_is_as_without_us_and_trains(before, after):
    alone = state_after(before + after.replace(EXPORT, ""))
    assert alone["eager"]
    assert state_after(before + USE_PROTOSURGEON + after, and_then=TRAIN) == alone


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [IMPORT + DISABLE_V2 + USE_PROTOSURGEON + EXPORT, USE_PROTOSURGEON + IMPORT + DISABLE_V2],
    ids=["before", "after"],
)
def test_version_2_stays_disabled_where_the_user_disables_it(code):
    alone = state_after(IMPORT + DISABLE_V2)
    assert not alone["eager"]
    assert state_after(code) == alone


@pytest.mark.slow
def test_a_thread_that_imports_tensorflow_meanwhile_gets_all_of_it():
    code = """
import threading
from protosurgeon.runtime.standin import standing_in

def use_tensorflow():
    import tensorflow as tf
    import tensorflow.compat.v1 as v1
    print(int(tf.constant(2) * 3), v1.resource_variables_enabled())

thread = threading.Thread(target=use_tensorflow)
with standing_in():
    thread.start()
    thread.join(0.5)
thread.join()
"""
    assert run_fresh(code).stdout == "6 True\n"


def test_graph_commands_do_not_start_tensorflow(tmp_path):
    code = """
import sys
from protosurgeon.cli.parser import make_app
a, dec, out = sys.argv[1:]
for line in (
    ["merge", a, a, "--share", "image", "--combine", "mean", "-o", out + "/m.pb"],
    ["merge", a, dec, "--connect", "dec/z=a/logits", "-o", out + "/c.pb"],
    ["inspect", a],
    ["check", a],
    ["convert", a, "-o", out + "/a.pbtxt"],
):
    try:
        make_app(line)(line)
    except SystemExit as done:
        assert not done.code
assert "tensorflow" not in sys.modules
assert "tensorflow.python" not in sys.modules
"""
    run_fresh(code, TESTDATA / "a.pb", TESTDATA / "dec.pb", tmp_path)
