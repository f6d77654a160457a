"""A model can be cut at any tensor that is named as an input or an output."""

import numpy as np
import pytest
from support import (
    TESTDATA,
    assert_close,
    build,
    checkpoint,
    function,
    normal,
    ops_of,
    placeholder,
    run,
    saved_module,
    tf,
    tf2,
    variable,
)

import protosurgeon as ps

X = normal(2, 3)
W = normal(3, 3)


def test_a_cut_gets_a_typed_placeholder():
    part = ps.extract(TESTDATA / "a.pb", inputs="conv/Relu6:0", outputs="dense/MatMul", verify=True)
    assert ops_of(part) == ["Placeholder", "Const", "Reshape", "Const", "MatMul"]
    cut = part.graph["conv/Relu6"]
    assert cut.attrs["dtype"] == "float32"
    assert cut.attrs["shape"] == (None, 4, 4, 4)


def top_k():
    values, indices = tf.math.top_k(placeholder(), 2, name="top")
    tf.add(values, tf.cast(indices, tf.float32), name="y")


@pytest.mark.parametrize(
    ("cut", "other", "value"),
    [("top:0", "top:1", [[10.0, 20.0]] * 2), ("top:1", "top:0", [[10, 20]] * 2)],
)
@pytest.mark.parametrize("outputs", ["y", "y,top"])
def test_one_port_is_cut_while_the_other_is_still_computed(cut, other, value, outputs):
    part = ps.extract(build(top_k), inputs=cut, outputs=outputs, verify=True)
    computed = run(build(top_k), other, {"x": X})
    assert_close(run(part, "y", {"x": X, cut: value}), computed + value)


def test_a_node_that_is_named_as_an_output_keeps_all_its_ports():
    part = ps.extract(build(top_k), outputs="top")
    assert run(part, "top:1", {"x": X}).tolist() == np.argsort(-X)[:, :2].tolist()


def test_a_cut_inside_a_branch_counts_only_when_the_branch_is_taken():
    def make():
        x = placeholder()
        flag = placeholder("flag", (), "bool")
        tf.identity(tf.cond(flag, lambda: tf.exp(x), lambda: -x), name="y")

    part = ps.extract(build(make), inputs="cond/Exp", outputs="y")
    feeds = {"x": X, "cond/Exp": X * 5}
    assert_close(run(part, "y", feeds | {"flag": True}), X * 5)
    assert_close(run(part, "y", feeds | {"flag": False}), -X)


def test_a_cut_inside_a_loop_is_refused():
    with pytest.raises(ps.SurgeryError, match="inside the while loop"):
        ps.extract(TESTDATA / "dec.pb", inputs="while/Tanh")


def test_variables_stay_variables(tmp_path):
    def make():
        scaled = tf.multiply(placeholder(), variable("a", 2.0), name="scaled")
        tf.multiply(scaled, variable("b", 3.0))

    saved = checkpoint(tmp_path / "in", make)
    with pytest.raises(ps.SurgeryError, match="freeze"):
        ps.extract(saved, outputs="scaled", output=tmp_path / "part.pb")
    ps.extract(saved, outputs="scaled", output=tmp_path / "part", format="checkpoint", verify=True)
    assert tf.train.list_variables(str(tmp_path / "part")) == [("a", [])]


@pytest.fixture
def two_signatures(tmp_path):
    """A SavedModel whose two signatures call one function, which holds a dense layer."""
    module = tf2.Module()
    module.w = tf2.Variable(W)

    @function
    def layer(x):
        return tf.tanh(tf.matmul(x, module.w, name="dense/product"), name="dense/tanh")

    spec = tf.TensorSpec([None, 3], name="x")
    serve = function(lambda x: {"y": layer(x)}).get_concrete_function(spec)
    tf2.saved_model.save(module, str(tmp_path), {"first": serve, "serving_default": serve})
    return tmp_path


def test_a_cut_inside_a_function(two_signatures):
    head = ps.freeze(two_signatures, outputs="dense/product", verify=True)
    assert_close(run(head, "dense/product", {"x": X}), X @ W)
    tail = ps.export(two_signatures, inputs="dense/product", target="tf1.15")
    assert list(tail.inputs) == ["dense/product"]
    assert_close(run(tail, "y", {"dense/product": X}), np.tanh(X))

    assert "dense/tanh = Tanh" in str(ps.inspect(two_signatures, nodes="dense/*"))
    with pytest.raises(ps.SurgeryError, match="is inside a function"):
        ps.verify(two_signatures, head, outputs="dense/product")
    with pytest.raises(ps.SurgeryError, match="There is no node 'densee/Identity'"):
        ps.freeze(two_signatures, outputs="densee/Identity")


@pytest.mark.parametrize("signature", ["first", "serving_default"])
def test_the_chosen_signature_gets_the_short_names(signature, two_signatures):
    model = ps.inline(two_signatures, signature=signature)
    model.graph["dense/tanh"].op = "Neg"
    assert_close(run(ps.freeze(model), "y", {"x": X}), -X @ W)


A = TESTDATA / "a.pb"
IMAGE = normal(2, 8, 8, 3)


@pytest.mark.parametrize("verb", [ps.extract, ps.freeze, ps.optimize])
def test_a_cut_and_an_output_take_new_names(verb):
    result = verb(A, inputs="features=conv/Relu6", outputs="raw=dense/MatMul,logits", verify=True)
    assert list(result.inputs) == ["features"]
    assert list(result.outputs) == ["raw", "logits"]
    features, *expected = run(A, ["conv/Relu6", "dense/MatMul", "logits"], {"image": IMAGE})
    assert_close(run(result, ["raw", "logits"], {"features": features}), expected)


def test_new_names_may_be_those_of_other_nodes():
    result = ps.extract(A, inputs="x=image", outputs="logits=flat,flat=logits", verify=True)
    assert_close(run(result, "logits", {"x": IMAGE}), run(A, "flat", {"image": IMAGE}))
    assert_close(run(result, "flat", {"x": IMAGE}), run(A, "logits", {"image": IMAGE}))


def test_a_merge_and_an_ensemble_take_new_names():
    expected = run(A, "flat", {"image": IMAGE})
    merged = ps.merge({"a": A, "b": A}, outputs="vector=b/flat", verify=True)
    assert_close(run(merged, "vector", {"b/image": IMAGE}), expected)
    both = ps.ensemble([A, A], inputs="x=image", outputs="vector=flat", verify=True)
    assert_close(run(both, "vector", {"x": IMAGE}), expected)


def test_the_other_inputs_stay_where_one_takes_a_new_name():
    source = build(lambda: tf.subtract(placeholder("a"), placeholder("b"), name="y"))
    result = ps.extract(source, inputs="left=a", input_shape={"left": (2, 3)}, verify=True)
    assert_close(run(result, "y", {"left": X, "b": X * 3}), X * -2)


def test_a_node_inside_a_function_becomes_a_named_output_of_the_signature(tmp_path):
    kernel = tf2.Variable(W)

    def serve(x):
        with tf2.name_scope("net/embed"):
            hidden = tf2.nn.relu(x @ kernel)
        return tf2.tanh(hidden)

    source = saved_module(tmp_path / "in", serve, tf2.TensorSpec([None, 3]), kernel=kernel)
    options = {"output": tmp_path / "out", "format": "saved-model", "verify": True}
    ps.extract(source, inputs="row=x", outputs="vector=net/embed/Relu", **options)
    loaded = tf2.saved_model.load(str(tmp_path / "out"))
    result = loaded.signatures["serving_default"](row=tf2.constant(X))
    assert list(result) == ["vector"]
    assert_close(result["vector"].numpy(), np.maximum(X @ W, 0))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ("y=", "cannot use 'y='"),
        ("=logits", "cannot use '=logits'"),
        ("a b=logits", "legal node name"),
        ("y=logit", "Did you mean 'logits'"),
        ("y=flat,y=logits", "'y' to two tensors"),
        ("logits=flat,logits", "'logits' to two tensors"),
        ("image=logits", "an input and an output"),
    ],
)
def test_a_new_name_that_cannot_work_is_refused(outputs, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.extract(A, outputs=outputs)
