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


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_no_other_module_imports_a_private_part_of_tensorflow():
    private = re.compile(r"(tensorflow\.(python|lite|compiler)|(tf_)?keras\.src)(\.\w+)*")
    users = set()
    for path in (ROOT / "protosurgeon").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            name = getattr(node, "module", None) or getattr(node, "value", None)
            if isinstance(name, str) and private.fullmatch(name):
                users.add(path.name)
    assert users == {"standin.py"}
