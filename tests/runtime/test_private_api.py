"""Each private API is taken away in a fresh process, and the public way has to do its job."""

import ast
import re

import pytest
from fresh_process import run_fresh
from support import ROOT, TESTDATA

REFUSE_IMPORTS = """
import sys

class Refusal:
    '''Lets the modules be imported only as a part of the whole package.'''

    @staticmethod
    def find_spec(name, path, target=None):
        is_whole = type(sys.modules.get("tensorflow")) is type(sys)
        if name.startswith(sys.argv[3]) and not is_whole:
            raise ImportError(name)

sys.meta_path.insert(0, Refusal)
"""

WORK = """
import sys
import numpy as np
import protosurgeon as ps
from protosurgeon.runtime.session import session

testdata, folder = sys.argv[1:3]
frozen = ps.freeze(testdata + "/run1", outputs="logits", verify=True)
ps.unfreeze(frozen, output=folder + "/unfrozen", verify=True)
with session(ps.load(testdata + "/a.pb").graph.to_graph_def(), "it") as run:
    feeds = {"image:0": np.ones((1, 8, 8, 3), np.float32)}
    assert np.array_equal(run(["logits:0"] * 1000, feeds)[-1], run(["logits:0"], feeds)[0])
"""


@pytest.mark.parametrize(
    "module",
    [
        "tensorflow.core",
        "tensorflow.python.tf2",
        "tensorflow.python.training.py_checkpoint_reader",
        "tensorflow.python.client.session",
        "tensorflow.python.ops.script_ops",
    ],
)
def test_a_module_that_cannot_be_imported_alone(module, tmp_path):
    check = "assert sys.modules['tensorflow'].executing_eagerly()"
    done = run_fresh(REFUSE_IMPORTS + WORK + check, TESTDATA, tmp_path, module)
    assert done.stderr == ""


def test_the_private_ways_are_taken_where_they_work(tmp_path):
    check = """
from protosurgeon.runtime import private_api
assert private_api.graph_class() is not private_api.session_api().Graph
assert "tensorflow" not in sys.modules
"""
    run_fresh(WORK + check, TESTDATA, tmp_path)


def test_a_graph_class_that_looks_its_ops_up_in_another_way(tmp_path):
    change = """
import tensorflow as tf
look_up = tf.Graph._get_operation_by_name
tf.Graph.get_operation_by_name = lambda graph, name: look_up(graph, name)
"""
    check = """
from protosurgeon.runtime import private_api
assert private_api.graph_class() is tf.Graph
"""
    run_fresh(change + WORK + check, TESTDATA, tmp_path)


def test_a_litert_converter_without_its_batch_size_method():
    code = """
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from protosurgeon.runtime import litert_files

for base in tf.compat.v1.lite.TFLiteConverter.__mro__:
    if "_set_batch_size" in vars(base):
        del base._set_batch_size

with tf.Graph().as_default() as graph:
    z = tf.compat.v1.placeholder("float32", (None, 2), name="z")
    a = tf.compat.v1.placeholder("float32", (None, 2), name="a")
    tf.subtract(z, a, name="y")
    tf.multiply(z, a, name="b")
inputs = {"first": "z:0", "second": "a:0"}
outputs = {"difference": "y:0", "product": "b:0"}
data = litert_files.to_litert(graph.as_graph_def(), inputs, outputs)

details = Interpreter(model_content=data).get_input_details()
assert [detail["shape_signature"].tolist() for detail in details] == [[-1, 2], [-1, 2]]
feeds = {"first": np.full((3, 2), 5, np.float32), "second": np.full((3, 2), 2, np.float32)}
results = litert_files.open_litert(data, inputs, outputs)(feeds)
assert results["difference"].tolist() == [[3, 3]] * 3
assert results["product"].tolist() == [[10, 10]] * 3
"""
    run_fresh(code)


def test_no_other_module_imports_a_private_part_of_tensorflow():
    private = re.compile(r"(tensorflow\.(python|lite|compiler)|(tf_)?keras\.src)(\.\w+)*")
    users = set()
    for path in (ROOT / "protosurgeon").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            name = getattr(node, "module", None) or getattr(node, "value", None)
            if isinstance(name, str) and private.fullmatch(name):
                users.add(path.name)
    assert users == {"standin.py"}
