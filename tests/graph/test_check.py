import pytest
from support import (
    TESTDATA,
    build,
    function,
    imported,
    is_runnable_graph,
    parse,
    placeholder,
    shared,
    tf,
    variable,
)

import protosurgeon as ps

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
X = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def node(name, op, inputs, attrs=FLOAT):
    return f'node {{ name: "{name}" op: "{op}" input: {inputs} {attrs} }}'


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("duplicate name", X),
        ("illegal name", node("a b", "Neg", ["x"])),
        ("dangling input", node("y", "Neg", ["gone"])),
        ("dangling input", node("y", "Neg", ["x", "^gone"])),
        ("dangling port", node("y", "Neg", ["x:1"])),
        (
            "dangling colocation",
            node("y", "Neg", ["x"], FLOAT + 'attr {key: "_class" value {list {s: "loc:@z"}}}'),
        ),
        ("input count", node("y", "Add", ["x"])),
        ("input count", node("y", "AddN", ["x"], FLOAT + 'attr { key: "N" value { i: 2 } }')),
        ("input order", node("y", "Neg", ["^x", "x"])),
        ("dtype mismatch", node("y", "Neg", ["x"], FLOAT.replace("FLOAT", "INT32"))),
        ("dtype mismatch", node("y", "Assign", ["x", "x"])),
        ("unsupported dtype", node("y", "Invert", ["x"])),
        (
            "malformed attr",
            node("y", "LeakyRelu", ["x"], FLOAT + 'attr { key: "alpha" value { s: "1" } }'),
        ),
        ("missing attr", node("y", "Neg", ["x"], "")),
        ("cycle", node("y", "Add", ["x", "z"]) + node("z", "Neg", ["y"])),
        ("cycle", node("y", "Neg", ["x", "^y"])),
        ("retired op", node("y", "BatchMatrixInverse", ["x"]) + "versions { producer: 30 }"),
    ],
)
def test_each_fault_is_found_and_tensorflow_agrees(kind, text):
    graph_def = parse(X + text)
    assert [fault.kind for fault in ps.check(graph_def)] == [kind]
    with pytest.raises((ValueError, NotImplementedError, tf.errors.OpError)):
        imported(graph_def)


@pytest.mark.parametrize(
    ("attr", "value", "advice"),
    [
        ("padding", "same", "takes 'SAME', 'VALID' or 'EXPLICIT'"),
        ("data_format", "channels_last", "takes 'NHWC' or 'NCHW'"),
    ],
)
def test_a_string_that_the_op_does_not_take(attr, value, advice):
    model = ps.load(TESTDATA / "a.pb")
    model.graph["conv/Conv2D"].attrs[attr] = value
    (fault,) = ps.check(model)
    assert fault.node == "conv/Conv2D"
    assert advice in fault.message
    with pytest.raises((ValueError, tf.errors.OpError)):
        imported(model)


def test_a_list_that_is_too_short():
    model = ps.load(build(lambda: tf.nn.max_pool(placeholder(shape=[1, 4, 4, 1]), 2, 2, "SAME")))
    model.graph["MaxPool"].attrs["ksize"] = [2, 2]
    (fault,) = ps.check(model)
    assert "at least 4 items" in fault.message
    with pytest.raises((ValueError, tf.errors.OpError)):
        imported(model)


def test_a_misspelled_attr_which_tensorflow_would_ignore():
    model = ps.load(TESTDATA / "a.pb")
    model.graph["conv/Conv2D"].attrs["stride"] = [1, 1, 1, 1]
    (fault,) = ps.check(model)
    assert fault.kind == "unknown attr"
    assert "Did you mean 'strides'" in fault.message


def test_an_attr_that_a_newer_tensorflow_declared_in_the_file_is_no_fault():
    meta = tf.MetaGraphDef(graph_def=parse(X + node("y", "Neg", ["x"])))
    meta.graph_def.node[1].attr["novel"].b = False
    assert [fault.kind for fault in ps.check(meta)] == ["unknown attr"]
    declared = meta.meta_info_def.stripped_op_list.op.add(name="Neg")
    declared.attr.add(name="novel", type="bool")
    assert ps.check(meta) == []


def test_loops_refs_read_as_values_and_custom_ops_are_no_faults():
    assert ps.check(TESTDATA / "dec.pb") == []
    assert ps.check(build(lambda: -tf.Variable(1.0, use_resource=False)._ref())) == []
    assert ps.check(parse(X + node("c", "Mine", ["x"]) + node("y", "Neg", ["c:3"]))) == []


def calling():
    return ps.load(build(lambda: function(lambda x: -x)(placeholder())))


def test_a_missing_function():
    model = calling()
    model.graph.library.keep([])
    assert [fault.kind for fault in ps.check(model)] == ["missing function"]


def test_a_fault_in_a_body_names_its_function():
    model = calling()
    (called,) = model.graph.library.values()
    called.proto.node_def[0].input[0] = "gone:y:0"
    assert [(fault.kind, fault.function) for fault in ps.check(model)] == [
        ("dangling input", called.name)
    ]


def test_a_call_that_does_not_fit_its_function():
    model = calling()
    model.graph["PartitionedCall"].attrs["Tout"] = ["int32"]
    assert [fault.kind for fault in ps.check(model)] == ["dtype mismatch"]


def test_a_saver_may_leave_a_variable_out(tmp_path):
    def save():
        saved = variable("saved", 1.0)
        tf.add(saved, variable("left_out", 2.0), name="y")
        with tf.Session() as session:
            session.run(saved.initializer)
            tf.train.Saver([saved]).save(session, str(tmp_path / "model"))

    build(save)
    assert ps.check(tmp_path) == []


@pytest.mark.parametrize("attr", ["strides", "dilations"])
def test_a_window_needs_a_number_for_each_axis(attr):
    model = ps.load(TESTDATA / "a.pb")
    model.graph["conv/Conv2D"].attrs[attr] = [2, 2]
    (fault,) = ps.check(model)
    assert fault.kind == "malformed attr"
    assert f"{attr}=[2, 2]" in fault.message


def test_shapes_that_another_tool_left_stale_are_one_fault_with_a_remedy():
    graph_def = ps.infer_shapes(TESTDATA / "a.pb").graph.to_graph_def()
    assert ps.check(graph_def) == []
    (image,) = [node for node in graph_def.node if node.name == "image"]
    image.attr["shape"].shape.dim[1].size = 16
    with pytest.raises(ValueError, match="_output_shapes"):
        imported(graph_def)
    assert [(fault.kind, fault.node) for fault in ps.check(graph_def)] == [("stale shape", "image")]

    mended = ps.convert(graph_def, add_shapes=True)
    assert ps.check(mended) == []
    imported(mended.graph.to_graph_def())


def test_a_node_records_a_shape_for_each_output():
    model = ps.load(TESTDATA / "a.pb")
    model.graph["logits"].attrs["_output_shapes"] = []
    with pytest.raises(ValueError, match="_output_shapes"):
        imported(model.graph.to_graph_def())
    assert [fault.kind for fault in ps.check(model)] == ["stale shape"]


@shared("corpus", is_runnable_graph)
def test_real_graphs_have_no_faults(case):
    assert ps.check(case.model) == []
