import json

import numpy as np
import pytest
import three_formats
from support import (
    TESTDATA,
    assert_close,
    build,
    checkpoint,
    cli,
    function,
    normal,
    placeholder,
    run,
    tf,
    variable,
)
from three_formats import IMAGES, each_format, saved

import protosurgeon as ps

A = TESTDATA / "a.pb"
X = np.array([[1, -2, 3]], np.float32)


@each_format
def test_outputs_and_inner_tensors(format):
    path, output = saved(format)
    values = ps.run(path, feeds={"image": IMAGES})
    assert list(values) == [output]
    assert_close(values[output], three_formats.logits(IMAGES))
    assert values.first_nan is None

    ((name, features),) = ps.run(path, feeds={"image": IMAGES}, outputs="*/Relu").items()
    assert_close(features, three_formats.features(IMAGES))
    assert_close(ps.run(path, feeds={"image": IMAGES}, outputs=name)[name], features)
    assert_close(ps.run(path, inputs=name, feeds={name: features})[output], values[output])
    assert {name, output} < set(ps.run(path, outputs="*"))


def test_every_tensor_is_what_tensorflow_gives():
    values = ps.run(A, outputs="*", batch_size=3)
    assert values.inputs["image"].shape == (3, 8, 8, 3)
    names = [name for name in values if "FusedBatchNormV3:" not in name]
    assert len(names) == len(ps.load(A).graph)
    for name, expected in zip(names, run(A, names, values.inputs), strict=True):
        assert_close(values[name], expected)
    assert values["logits:0"] is values["logits"]


def test_a_node_gives_all_its_outputs():
    graph_def = build(lambda: tf.math.top_k(placeholder(), 1, name="top"))
    values = ps.run(graph_def, feeds={"x": X}, outputs="top")
    assert {name: value.tolist() for name, value in values.items()} == {
        "top": [[3]],
        "top:1": [[2]],
    }
    assert list(ps.run(graph_def, outputs="best=top:1")) == ["best"]


@pytest.mark.parametrize("outputs", ["y", "*"])
def test_a_later_output_can_be_fed(outputs):
    graph_def = build(lambda: tf.negative(tf.split(placeholder(), 3, 1, name="s")[2], name="y"))
    values = ps.run(graph_def, inputs="s:2", feeds={"s:2": [[4]]}, outputs=outputs)
    assert values["y"] == -4
    assert ps.profile(graph_def, inputs="s:2").seconds > 0


def test_a_glob_trains_nothing(tmp_path):
    def make():
        y = tf.multiply(placeholder(), variable("w", 2.0), name="y")
        tf.train.GradientDescentOptimizer(1).minimize(tf.reduce_sum(y))

    values = ps.run(checkpoint(tmp_path, make), feeds={"x": X}, outputs="y,*")
    assert list(values) == ["x", "w", "w/read", "y"]
    assert values["w"] == 2


def test_a_glob_leaves_out_loops_and_the_branch_that_is_not_taken():
    def make():
        x = placeholder()
        _, looped = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h * 2), (0, x))
        tf.identity(tf.cond(x[0, 0] > 0, lambda: -looped, lambda: tf.abs(x)), name="y")

    values = ps.run(build(make), feeds={"x": X}, outputs="*")
    assert_close(values["cond/Neg"], -8 * X)
    assert "cond/Abs" not in values
    assert "while/mul" not in values


def test_an_input_keeps_its_default_unless_it_is_fed():
    def make():
        tf.multiply(placeholder(), tf.placeholder_with_default(5.0, [], name="gain"), name="y")

    assert_close(ps.run(build(make), feeds={"x": X})["y"], 5 * X)
    assert_close(ps.run(build(make), feeds={"x": X, "gain": 2})["y"], 2 * X)
    assert_close(ps.run(build(make), feeds={"x": X}, set={"gain": 3})["y"], 3 * X)


def test_a_feed_that_the_named_tensor_does_not_need_is_passed_over():
    graph_def = build(lambda: tf.add(tf.negative(placeholder(), name="h"), placeholder("z"), "y"))
    model = ps.extract(graph_def)
    assert_close(ps.run(model, feeds={"x": X, "z": X}, outputs="h")["h"], -X)
    assert_close(ps.run(model, feeds={"x": X, "z": X}, outputs="h*")["h"], -X)


def test_feeds_beyond_a_fixed_batch_take_several_runs():
    rows = np.array([[1, 1, 1], [1, -1, 1]], np.float32)
    graph_def = build(lambda: tf.sqrt(placeholder("x", (1, 3)), name="y"))
    values = ps.run(graph_def, feeds={"x": rows})
    assert values["y"].shape == (2, 1, 3)
    assert values.first_nan == "y"


def root(x):
    with tf.name_scope(None):
        return -tf.sqrt(x, name="root")


def branching(x):
    return tf.cond(x[0, 0] > 0, lambda: root(x), lambda: tf.log(x))


def growing(x):
    def step(i, h):
        shifted = tf.subtract(tf.tanh(h), 0, name="early")
        return i + 1, shifted + root(2.5 - tf.cast(i, tf.float32))

    return tf.while_loop(lambda i, _: i < 6, step, (0, x))[1]


def masked(x):
    return tf.nn.softmax(x + tf.constant([0, -np.inf, 0], name="mask"))


CULPRITS = {
    "nan": (lambda x: tf.exp(tf.log(x, name="log")), "log"),
    "hidden by argmax": (lambda x: tf.argmax(tf.sqrt(x, name="root"), 1), "root"),
    "infinity first": (lambda x: tf.exp(x * 100, name="exp") * 0, "exp"),
    "weights": (lambda x: x * tf.constant([1, np.nan, 1], name="w"), "w"),
    "half": (lambda x: tf.cast(x * 1e5, tf.float16, name="half"), "half"),
    "call": (function(lambda x: tf.sqrt(x, name="layer/root") + 1), "layer/root"),
    "branch": (branching, "root"),
    "loop": (growing, "root"),
    "list": (lambda x: tf.map_fn(root, x[0]), "root"),
    "mask": (masked, None),
    "after a mask": (lambda x: tf.sqrt(masked(x) - 0.5, name="root"), "root"),
    "mask in the output": (lambda x: x + tf.constant(-np.inf, name="mask"), "mask"),
    "none": (tf.tanh, None),
}


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize(("compute", "culprit"), CULPRITS.values(), ids=CULPRITS)
def test_the_first_nan_or_infinity_is_named(compute, culprit, v1_flow):
    graph_def = build(lambda: tf.identity(compute(placeholder()), name="y"), v1_flow=v1_flow)
    assert ps.run(graph_def, feeds={"x": X}, outputs="y").first_nan == culprit


def test_a_feed_may_be_the_culprit():
    graph_def = build(lambda: tf.tanh(placeholder(), name="y"))
    assert ps.run(graph_def, feeds={"x": X * np.nan}).first_nan == "x"


def test_the_command_prints_ranges_and_saves(tmp_path):
    def make():
        tf.as_string(tf.sqrt(placeholder(), name="root"), precision=1, name="text")

    model = tmp_path / "model.pb"
    model.write_bytes(build(make).SerializeToString())
    np.savez(tmp_path / "feeds.npz", x=[[4, -1, 16]])
    arguments = ["--feeds", "feeds.npz", "--outputs", "root,text", "-o", "values.npz", "--json"]
    report = json.loads(cli("run", model, *arguments, cwd=tmp_path).stdout)
    assert report["first_nan"] == "root"
    assert report["tensors"]["root"] == {
        "dtype": "float32",
        "shape": [1, 3],
        "min": 2,
        "max": 4,
        "mean": 3,
        "nans": 1,
        "infinities": 0,
    }
    with np.load(tmp_path / "values.npz") as written:
        assert_close(written["root"], [[2, np.nan, 4]])
        assert written["text"][0, 0] == b"2.0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "cnov/*"}, "no tensor like 'cnov/\\*'"),
        ({"outputs": "logit"}, "Did you mean 'logits'"),
        ({"feeds": {"imag": 0}}, "no input 'imag'"),
        ({"feeds": {"image": normal(1, 9, 9, 3)}}, "'image:0' has shape"),
        ({"output": "values.txt"}, "does not end in .npz"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.run(A, **options)


def test_a_graph_that_writes_files_is_not_run(tmp_path):
    def make():
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "file"), "text")]):
            tf.identity(placeholder(), name="y")

    with pytest.raises(ps.SurgeryError, match="--allow-side-effects"):
        ps.run(build(make))
    assert "--allow-side-effects" in ps.profile(build(make)).notes[-1]
    assert not (tmp_path / "file").exists()
