"""`inspect`, `diff`, `draw` and `verify` look through calls, and speak in the names of layers."""

import pytest
from support import build, function, normal, placeholder, python, tf, tf2

import protosurgeon as ps

IMAGES = tf2.TensorSpec([None, 8, 8, 3])


class Net(tf2.Module):
    def __init__(self, activation, step):
        self.activation = activation
        self.step = step
        self.kernel = tf2.Variable(normal(3, 3, 3, 4), name="conv/kernel")
        self.optimizer = tf2.Module()
        self.optimizer.momentum = tf2.Variable(normal(3, 3, 3, 4), name="momentum")
        self.embed = function(self.convolve, input_signature=[IMAGES])
        self.serve = function(self.iterate, input_signature=[IMAGES])

    def convolve(self, image):
        with tf2.name_scope("net/conv"):
            return {"vector": self.activation(tf2.nn.conv2d(image, self.kernel, 2, "SAME"))}

    def iterate(self, image):
        x = tf2.nn.silu(self.embed(image)["vector"])  # Its gradient has a serial number.
        with tf2.name_scope("net/rnn"):
            _, x = tf2.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, self.step(x)), (0, x))
        return {"scores": x}


def export(folder, activation=tf2.nn.relu, step=tf2.sin):
    net = Net(activation, step)
    tf2.saved_model.save(net, str(folder), {"serving_default": net.serve, "embed": net.embed})
    return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return export(tmp_path_factory.mktemp("inside"))


def test_inspect_counts_the_layers_and_not_the_saver_or_the_optimizer(saved):
    summary = ps.inspect(saved)
    assert summary.ops["Conv2D"] == 2  # one for each signature
    assert summary.ops["Sin"] == 1
    assert not {"SaveV2", "StatefulPartitionedCall"} & summary.ops.keys()
    assert summary.scopes["conv/kernel"].parameters == 108
    assert summary.optimizer_slots.parameters == 108
    assert summary.weights.parameters < 2 * 108
    assert "Ops: Conv2D 2, " in str(summary)


def test_inspect_shows_each_signature(saved):
    embed = "  embed\n    in: image float32[?,8,8,3]\n    out: vector float32[?,4,4,4]\n"
    assert embed in str(ps.inspect(saved))
    assert ps.inspect(saved, signature="embed").outputs[0].op == "Relu"


def test_inspect_lists_nodes_inside_calls_and_loops_and_the_calls_themselves(saved):
    (conv,) = ps.inspect(saved, nodes="net/conv/Conv2D").nodes
    assert conv.inputs[0] == "serving_default_image"
    assert [node.op for node in ps.inspect(saved, nodes="*/Sin").nodes] == ["Sin"]
    (call,) = ps.inspect(saved, nodes="StatefulPartitionedCall").nodes
    assert call.op == "StatefulPartitionedCall"


def test_two_exports_do_not_differ(saved, tmp_path):
    again = export(tmp_path)
    assert ps.inspect(again).functions != ps.inspect(saved).functions
    assert ps.diff(saved, again).changes == []


def test_diff_and_verify_name_a_changed_activation(saved, tmp_path):
    other = export(tmp_path, activation=tf2.tanh)
    changes = ps.diff(saved, other).changes
    assert {change.kind for change in changes} == {"op"}
    assert changes[0].node == "net/conv/Tanh"
    assert changes[0].detail == "Relu -> Tanh, was net/conv/Relu"
    report = str(ps.verify(saved, other, signature="embed"))
    assert "'net/conv/" in report


def test_a_change_inside_a_loop_is_named_and_colors_the_loop(saved, tmp_path):
    other = export(tmp_path, step=tf2.cos)
    (change,) = ps.diff(saved, other).changes
    assert (change.kind, change.path) == ("op", "net/rnn/while(body)/Cos")
    lines = ps.draw(other, against=saved).dot.splitlines()
    (colored,) = [line for line in lines if "#fed7aa" in line]
    assert "rnn/while" in colored


@pytest.mark.filterwarnings("ignore:Left out the custom gradient")
def test_writing_an_edited_model_adds_no_changes_to_its_variables(saved, tmp_path):
    model = ps.load(saved)
    (sine,) = model.find(op="Sin")
    sine.op = "Cos"
    ps.save(model, tmp_path / "edited", format="saved-model")
    paths = [change.path for change in ps.diff(saved, tmp_path / "edited").changes]
    assert "net/rnn/while(body)/Sin" in paths
    assert not [path for path in paths if path.startswith("conv/kernel")]


def test_diff_names_changed_signatures(saved):
    model = ps.load(saved)
    model.signatures.rename({"embed": "features"})
    model.outputs = {"logits": model.outputs["scores"]}
    changes = ps.diff(saved, model).changes
    assert {change.kind for change in changes} == {"signature"}
    assert {(change.node, change.detail.partition(":")[0]) for change in changes} == {
        ("embed", "removed"),
        ("features", "added"),
        ("serving_default", "output scores"),
        ("serving_default", "output logits"),
    }


def test_diff_finds_a_change_in_a_function_that_no_signature_calls(saved):
    model = ps.load(saved)
    (save,) = [node for body in model.graph.with_bodies() for node in body.find(op="SaveV2")]
    save.device = "/cpu:7"
    (change,) = ps.diff(saved, model).changes
    assert change.node == "SaveV2"
    assert "traced_save" in change.function


def test_a_picture_shows_layers_kernels_and_keys(saved):
    dot = ps.draw(saved).dot
    assert r"conv/Conv2D\nConv2D\nkernel [3,3,3,4], strides 2x2" in dot
    assert "output 'scores'" in dot
    assert "PartitionedCall" not in dot
    assert ps.draw(saved, around="net/conv/Conv2D", radius=1).boxes == 4
    assert "StatefulPartitionedCall" in ps.draw(saved, around="StatefulPartitionedCall").dot


def test_two_calls_of_one_function_are_drawn_apart():
    def body():
        twice = function(tf.exp)
        tf.identity(twice(twice(placeholder())), name="y")

    assert ps.draw(build(body)).boxes == 4


def test_a_call_of_a_missing_function_is_shown_as_it_is():
    model = ps.load(build(lambda: function(tf.exp)(function(tf.sin)(placeholder()))))
    library = model.graph.library
    library.keep(list(library.values())[:1])
    assert ps.inspect(model).ops["PartitionedCall"] == 2


def test_calls_that_double_at_each_level_are_not_opened():
    graph_def = tf.GraphDef()
    callee = "Neg"
    for level in range(40):
        twice = graph_def.library.function.add()
        twice.signature.name = f"twice_{level}"
        twice.signature.input_arg.add(name="x", type=tf.float32.as_datatype_enum)
        twice.signature.output_arg.add(name="y", type=tf.float32.as_datatype_enum)
        twice.node_def.add(name="a", op=callee, input=["x"])
        twice.node_def.add(name="b", op=callee, input=["a:y:0"])
        twice.ret["y"] = "b:y:0"
        callee = twice.signature.name
    graph_def.node.extend(build(placeholder).node)
    graph_def.node.add(name="y", op=callee, input=["x"])
    assert ps.inspect(graph_def).ops["Neg"] == 2


def test_reports_leave_their_arguments_as_they_were(saved):
    model = ps.load(saved)
    before = model.graph.to_graph_def()
    outputs = dict(model.outputs)
    ps.inspect(model, nodes="*/Sin")
    ps.draw(model, against=model)
    ps.diff(model, saved)
    assert model.graph.to_graph_def() == before
    assert model.outputs == outputs
    assert model.notes == []


def test_reports_do_not_start_tensorflow(saved):
    code = """
import sys
import protosurgeon as ps
path = sys.argv[1]
ps.inspect(path, nodes="*"), ps.draw(path), ps.diff(path, path), ps.load(path).find(op="Sin")
assert "tensorflow" not in sys.modules
"""
    python(code, saved)
