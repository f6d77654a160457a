"""The parts of a merge can feed each other, share inputs and have their outputs combined."""

import numpy as np
import pytest
from support import TESTDATA, assert_close, build, function, normal, placeholder, run, tf

import protosurgeon as ps

A = TESTDATA / "a.pb"
B = TESTDATA / "b.pb"
DEC = TESTDATA / "dec.pb"
IMAGE = normal(2, 8, 8, 3)
X = normal(2, 3)


def unary(op, name="x", shape=(None, 3), dtype="float32"):
    """Returns a graph whose `y` is a function of one placeholder."""
    return build(lambda: tf.identity(op(placeholder(name, shape, dtype)), name="y"))


def with_recorded_shapes(make):
    with tf.Graph().as_default() as graph:
        make()
    return graph.as_graph_def(add_shapes=True)


def placeholders(model):
    return [node.name for node in model.graph.find(op="Placeholder")]


def test_connect_chains_two_graphs():
    merged = ps.merge([A, DEC], connect={"dec/z": "a/logits"}, verify=True)
    expected = run(DEC, "probs", {"z": run(A, "logits", {"image": IMAGE})})
    assert_close(run(merged, "dec/probs", {"a/image": IMAGE}), expected)
    assert placeholders(merged) == ["a/image"]


def test_connecting_an_inner_tensor_drops_what_fed_it_and_nothing_else():
    def make():
        x = placeholder()
        kept = placeholder("kept")
        _, looped = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h + kept), (0, x))
        tf.multiply(tf.identity(looped, name="inner"), tf.constant(3.0, name="three"), name="y")
        tf.negative(kept, name="other")

    merged = ps.merge({"a": unary(tf.exp), "b": build(make)}, connect="b/inner=a/y", verify=True)
    remaining = [node.name for node in merged.graph.find(scope="b")]
    assert remaining == ["b/kept", "b/inner", "b/three", "b/y", "b/other"]
    assert_close(run(merged, "b/y", {"a/x": X}), np.exp(X) * 3)


def test_connecting_one_port_leaves_the_others():
    halves = unary(lambda x: tf.subtract(*tf.split(x, 2, name="halves")), shape=(4, 3))
    merged = ps.merge({"a": unary(tf.exp), "b": halves}, connect={"b/halves:1": "a/y"}, verify=True)
    whole = normal(4, 3)
    assert_close(run(merged, "b/y", {"a/x": X, "b/x": whole}), whole[:2] - np.exp(X))


def test_a_tensor_connected_inside_a_branch_counts_only_when_the_branch_is_taken():
    def make():
        x = placeholder()
        flag = placeholder("flag", (), "bool")
        tf.identity(tf.cond(flag, lambda: tf.negative(x, name="inner"), lambda: x * 2), name="y")

    parts = {"a": unary(tf.exp), "b": build(make)}
    merged = ps.merge(parts, connect={"b/cond/inner": "a/y"}, verify=True)
    feeds = {"a/x": X, "b/x": X}
    assert_close(run(merged, "b/y", feeds | {"b/flag": True}), np.exp(X))
    assert_close(run(merged, "b/y", feeds | {"b/flag": False}), X * 2)


def test_connections_may_go_both_ways():
    def make():
        tf.exp(placeholder(), name="y")
        tf.negative(placeholder("x2"), name="y2")

    parts = {"a": build(make), "b": unary(tf.sin)}
    merged = ps.merge(parts, connect=["b/x=a/y", "a/x2=b/y"], verify=True)
    assert_close(run(merged, "a/y2", {"a/x": X}), -np.sin(np.exp(X)))


def test_stale_shape_annotations_go_in_functions_too():
    def make():
        tf.identity(function(tf.negative)(placeholder(shape=(1, 3))), name="y")

    annotated = with_recorded_shapes(make)
    merged = ps.merge({"a": unary(tf.exp), "b": annotated}, connect={"b/x": "a/y"}, verify=True)
    assert "_output_shapes" not in str(merged.graph.to_graph_def())
    assert_close(run(merged, "b/y", {"a/x": X}), -np.exp(X))

    fitting = ps.merge({"a": unary(tf.exp, shape=(1, 3)), "b": annotated}, connect={"b/x": "a/y"})
    assert "_output_shapes" in fitting.graph["b/y"].attrs


def test_shapes_that_came_from_the_value_of_a_connected_tensor_go():
    def make():
        tf.reshape(placeholder(shape=(2, 3)), tf.constant([3, 2], name="sizes"), name="y")

    other_sizes = build(lambda: tf.constant([1, 6], name="sizes"))
    parts = {"a": other_sizes, "b": with_recorded_shapes(make)}
    merged = ps.merge(parts, connect={"b/sizes": "a/sizes"})
    assert_close(run(merged, "b/y", {"b/x": X}), X.reshape(1, 6))


@pytest.mark.parametrize(
    ("b", "connect", "message"),
    [
        (
            unary(tf.abs, dtype="int32"),
            ["b/x=a/logits"],
            r"'b/x:0' \(int32\) and 'a/logits:0' \(float32\)",
        ),
        (unary(tf.abs), ["b/x=a/logits"], r"'b/x:0' \[\?,3\] and 'a/logits:0' \[\?,4\]"),
        (
            unary(tf.abs, shape=None),
            ["b/x=a/logits", "a/image=b/y"],
            "'b/x:0' to 'a/logits:0' and 'a/image:0' to 'b/y",
        ),
        (unary(tf.abs), ["b/x=b/x"], "cycle"),
        (DEC, ["b/while/Tanh=a/logits"], "inside the while loop"),
        (DEC, ["b/z=a/logit"], "Did you mean 'a/logits'"),
        (DEC, ["z=a/logits"], "Did you mean 'b/z'"),
        (DEC, ["b/z=a/logits:1"], "1 output"),
        (DEC, ["b/z=a/logits", "b/z:0=a/logits"], "twice"),
        (DEC, ["b/z"], "--connect dec/z=enc/logits"),
    ],
)
def test_bad_connections_are_refused(b, connect, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.merge({"a": A, "b": b}, connect=connect)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("sum", np.add),
        ("mean", lambda a, b: (a + b) / 2),
        ("max", np.maximum),
        ("concat", lambda a, b: np.hstack([a, b])),
    ],
)
def test_share_and_combine(how, expected):
    merged = ps.merge([A, B], share="image", combine=how, verify=True)
    assert placeholders(merged) == ["image"]
    parts = [run(path, "logits", {"image": IMAGE}) for path in (A, B)]
    assert_close(run(merged, "combined", {"image": IMAGE}), expected(*parts))


def test_share_under_a_new_name_takes_all_that_is_known_of_the_shape():
    parts = {"a": unary(tf.exp, shape=(2, None)), "b": unary(tf.sin, "input")}
    merged = ps.merge(parts, share=["image=a/x, b/input:0"], verify=True)
    assert merged.tensor("image").shape == (2, 3)
    assert_close(run(merged, ["a/y", "b/y"], {"image": X}), [np.exp(X), np.sin(X)])


def test_a_shared_flag_keeps_a_common_default():
    def make():
        tf.cast(tf.placeholder_with_default(True, (), name="flag"), tf.int32, name="y")

    merged = ps.merge({"a": build(make), "b": build(make)}, share="flag", combine="sum")
    assert run(merged, "combined") == 2
    assert run(merged, "combined", {"flag": False}) == 0


def test_outputs_pick_what_is_combined():
    def make():
        x = placeholder()
        tf.exp(x, name="y")
        tf.sin(x, name="z")

    parts = {"a": build(make), "b": build(make)}
    with pytest.raises(ps.SurgeryError, match="Pick the ones to combine with --outputs"):
        ps.merge(parts, combine="sum")
    merged = ps.merge(parts, share="x", combine="sum", outputs="a/y, b/z")
    assert_close(run(merged, "combined", {"x": X}), np.exp(X) + np.sin(X))


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ([A, DEC], {"share": "image"}, "Fewer than two"),
        ([A, DEC], {"share": "x=a/image,dec/z"}, "shapes differ"),
        ([A, DEC], {"combine": "sum"}, r"'a/logits:0' \[\?,4\] and 'dec/probs:0' \[\?,2\]"),
        ([A, B], {"combine": "average"}, "'mean'"),
        ([A, B], {"combine": "concat", "outputs": "a/image,b/logits"}, "shapes differ"),
        (
            [unary(tf.abs, dtype="int32")] * 2,
            {"combine": "mean"},
            "--combine mean does not support",
        ),
        ([A], {}, "two or more"),
    ],
)
def test_bad_joins_are_refused(parts, options, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.merge(parts, **options)


def test_set_and_input_shape_apply_to_the_result_and_to_its_proof():
    def make():
        tf.multiply(placeholder(shape=(1, 3)), placeholder("gain", ()), name="y")

    parts = {"a": build(make), "b": build(make)}
    merged = ps.merge(parts, set=["a/gain=3"], input_shape=["a/x=2,3"], verify=True)
    assert_close(run(merged, "a/y", {"a/x": X}), X * 3)
