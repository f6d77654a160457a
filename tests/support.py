"""Builds and runs graphs with plain TensorFlow, independently of protosurgeon's own runner."""

import copy
import json
import os
import pickle
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf2
from google.protobuf import text_format

import protosurgeon as ps

tf = tf2.compat.v1
function = partial(tf2.function, autograph=False)

ROOT = Path(__file__).parent.parent
TESTDATA = ROOT / "testdata"
SHARED = ROOT.parent / "shared"


def build(make, *, v1_flow=True, producer=None):
    """The GraphDef of the ops that a function makes."""
    (tf.disable_control_flow_v2 if v1_flow else tf.enable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            make()
    finally:
        tf.enable_control_flow_v2()
    graph_def = graph.as_graph_def()
    if producer is not None:
        graph_def.versions.producer = producer
    return graph_def


def checkpoint(folder, make, *, prefix="model", v1_flow=True, prepare=None, **saver_options):
    """Saves the graph that a function makes with its initial values, and returns the prefix."""
    Path(folder).mkdir(parents=True, exist_ok=True)

    def save():
        make()
        saver = tf.train.Saver(**saver_options)
        with tf.Session(
            config=tf.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=True)
        ) as session:
            session.run(tf.global_variables_initializer())
            if prepare:
                session.run(prepare)
            saver.save(session, str(Path(folder, prefix)))

    build(save, v1_flow=v1_flow)
    return Path(folder, prefix)


def variable(name, value, resource=False, **options):
    return tf.Variable(value, name=name, use_resource=resource, **options)


def saved_module(folder, serve, *specs, **tracked):
    """A TensorFlow 2 SavedModel of one function and the objects that it uses."""
    module = tf.Module()
    for name, item in tracked.items():
        setattr(module, name, item)
    tf2.saved_model.save(module, str(folder), function(serve).get_concrete_function(*specs))
    return folder


def warnings_of_saving(model, folder):
    """Writes a SavedModel, and returns what that warns of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ps.save(model, folder, format="saved-model")
    return [str(one.message) for one in caught if one.filename == __file__]


def parse(text):
    return text_format.Parse(text, tf.GraphDef())


def placeholder(name="x", shape=(None, 3), dtype="float32"):
    return tf.placeholder(dtype, shape, name=name)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def graph_def_of(source):
    if isinstance(source, ps.Model):
        return source.graph.to_graph_def()
    return (
        tf.GraphDef.FromString(Path(source).read_bytes())
        if isinstance(source, str | Path)
        else source
    )


def config():
    settings = tf.ConfigProto(operation_timeout_in_ms=120_000)
    settings.graph_options.rewrite_options.disable_meta_optimizer = True
    return settings


def with_port(name):
    return name if ":" in name else f"{name}:0"


def imported(source):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def_of(source), name="")
    return graph


def run(source, outputs, feeds=None):
    """One array for one name, a list for a list."""
    return run_each(source, outputs, [feeds or {}])[0]


def run_each(source, outputs, samples):
    """Does as `run` does for each sample of feeds, in one session."""
    fetches = with_port(outputs) if isinstance(outputs, str) else list(map(with_port, outputs))
    feed_dicts = [{with_port(name): value for name, value in one.items()} for one in samples]
    with tf.Session(graph=imported(source), config=config()) as session:
        return [session.run(fetches, feed_dict) for feed_dict in feed_dicts]


def seeded(source):
    """Seeds dropout, which in eight bits drops a value now and then even where it keeps all."""
    graph_def = copy.deepcopy(graph_def_of(source))
    for node in graph_def.node:
        if node.op == "RandomUniform" and not (node.attr["seed"].i or node.attr["seed2"].i):
            node.attr["seed"].i = 1
    return graph_def


def run_as_recorded(source, outputs, feeds):
    """Runs a shared model as its expected outputs were made.

    On some processors, oneDNN's eight-bit kernels round otherwise than TensorFlow's own.
    """
    graph_def = seeded(source)
    if not any(node.op.startswith("Quantized") for node in graph_def.node):
        return run(graph_def, outputs, feeds)
    return run_without_onednn(graph_def, outputs, [feeds])[0]


def run_without_onednn(graph_def, outputs, samples):
    """Runs each sample of feeds. oneDNN can be turned off only in a process that is starting."""
    code = "import pickle, sys, support\n"
    code += "graph_def, outputs, samples = pickle.load(sys.stdin.buffer)\n"
    code += "pickle.dump(support.run_each(graph_def, outputs, samples), sys.stdout.buffer)"
    done = subprocess.run(
        [sys.executable, "-c", code],
        input=pickle.dumps((graph_def, outputs, samples)),
        env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": "0"},
        cwd=ROOT / "tests",
        capture_output=True,
        check=True,
    )
    return pickle.loads(done.stdout)


def assert_close(actual, expected, atol=1e-4):
    actual = np.asarray(actual)
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind in "SO":
        assert actual.tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(
            actual.astype(np.float64), expected.astype(np.float64), rtol=1e-4, atol=atol
        )


def ops_of(model):
    """The ops of a model and of its functions."""
    graph_def = graph_def_of(model)
    return [
        node.op
        for nodes in (graph_def.node, *(f.node_def for f in graph_def.library.function))
        for node in nodes
    ]


def cli(*arguments, cwd=None):
    command = [sys.executable, "-m", "protosurgeon.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


def python(code, *arguments):
    """Runs code in a fresh process, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Case:
    """A model from the shared collection, with its feeds and TensorFlow's outputs."""

    def __init__(self, folder):
        self.folder = folder
        self.facts = json.loads((folder / "case.json").read_text())
        self.inputs = self.facts["inputs"]
        self.outputs = self.facts["outputs"]

    @property
    def model(self):
        return self.folder / self.facts["model"]

    @property
    def loading(self):
        """The keywords that say how to load it, and where its inputs and outputs are."""
        options = {"signature": self.facts.get("signature")}
        if self.facts.get("checkpoint") and self.model.suffix != ".meta":
            options["checkpoint"] = self.folder / self.facts["checkpoint"]
        return options | (
            {"inputs": self.inputs, "outputs": self.outputs} if ":" in self.outputs[0] else {}
        )

    def feeds(self, prefix=""):
        arrays = np.load(self.folder / "feeds.npz") if self.inputs else {}
        values = (arrays[f"in{index}"] for index in range(len(self.inputs)))
        return {
            prefix + name: value.astype(object) if value.dtype.kind == "S" else value
            for name, value in zip(self.inputs, values, strict=True)
        }

    def expected(self):
        arrays = np.load(self.folder / "expected.npz")
        return [arrays[f"out{index}"] for index in range(len(self.outputs))]

    def assert_outputs(self, values):
        for actual, expected in zip(values, self.expected(), strict=True):
            actual = (
                actual[actual.dtype.names[0]]
                if getattr(actual, "dtype", np.dtype(int)).names
                else actual
            )
            assert_close(actual, expected, self.facts.get("atol", 1e-4))

    def assert_computed_by(self, result):
        self.assert_outputs(run_as_recorded(result, self.outputs, self.feeds()))
        assert not set(self.facts.get("forbid_ops", ())) & set(ops_of(result))


def shared(collection, where):
    """Runs a test on each `case` that meets a condition. An absent collection is skipped."""
    cases = [Case(path.parent) for path in sorted((SHARED / collection).glob("*/case.json"))]
    chosen = [pytest.param(case, id=case.folder.name) for case in cases if where(case.facts)]
    assert chosen or not cases
    absent = pytest.param(None, marks=pytest.mark.skip(reason=f"../shared/{collection} is absent"))
    return pytest.mark.parametrize("case", chosen or [absent])


def is_trained(facts):
    return facts["runs"] and facts["kind"] in ("checkpoint", "saved_model")


def is_graph(facts):
    return facts["kind"] == "graph"


def is_runnable_graph(facts):
    return is_graph(facts) and facts["runs"]
