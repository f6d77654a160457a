import pickle

import numpy as np
import pytest
from support import TESTDATA, build, graph_def_of, parse, placeholder, tf

import protosurgeon as ps
from protosurgeon.graph import names, walks


@pytest.mark.parametrize(
    ("reference", "parts"),
    [
        ("x", ("x", 0)),
        ("a/x:12", ("a/x", 12)),
        ("^x", ("x", -1)),
        ("x:out:0", ("x:out", 0)),
        ("x:", ("x:", 0)),
    ],
)
def test_references_split(reference, parts):
    assert names.split(reference) == parts


def test_attrs_are_python_values_and_absent_ones_have_their_defaults():
    graph = ps.load(TESTDATA / "a.pb").graph
    conv = graph["conv/Conv2D"]
    del conv.attrs["dilations"]
    assert conv.attrs["strides"] == [1, 2, 2, 1]
    assert conv.attrs["padding"] == "SAME"
    assert conv.attrs["T"] == "float32"
    assert conv.attrs["dilations"] == [1, 1, 1, 1]
    assert "dilations" not in list(conv.attrs)
    assert graph["image"].attrs["shape"] == (None, 8, 8, 3)
    with pytest.raises(KeyError, match="Did you mean 'strides'"):
        conv.attrs["stride"]
    assert "stride" not in conv.proto.attr


def test_attrs_take_the_type_that_the_op_declares():
    graph = ps.load(TESTDATA / "a.pb").graph
    norm = graph["conv/FusedBatchNormV3"]
    image = graph["image"]
    norm.attrs["epsilon"] = 1
    assert norm.proto.attr["epsilon"].f == 1.0
    for dtype in ("half", np.float16, tf.float16):
        image.attrs["dtype"] = dtype
        assert image.proto.attr["dtype"].type == tf.float16.as_datatype_enum
    with pytest.raises(ps.SurgeryError, match="takes float, not 'big'"):
        norm.attrs["epsilon"] = "big"


def test_custom_ops_take_attrs_by_python_type():
    node = ps.Graph().add("Mine", n=1, f=[1, 0.5], s="a", t=np.int8, flag=True, table=np.eye(2))
    assert [node.proto.attr[key].WhichOneof("value") for key in node.attrs] == [
        "list",
        "b",
        "i",
        "s",
        "type",
        "tensor",
    ]
    assert node.attrs["f"] == [1.0, 0.5]


def test_rename_follows_data_control_and_colocation():
    graph = ps.load(
        parse("""
        node { name: "x" op: "Two" }
        node { name: "y" op: "Use" input: ["x:1", "x", "xx", "^x"]
               attr { key: "_class" value { list { s: "loc:@x" } } } }
        node { name: "xx" op: "One" }
    """)
    ).graph
    graph["x"].name = "z"
    assert graph["y"].proto.input == ["z:1", "z", "xx", "^z"]
    assert graph["y"].attrs["_class"] == ["loc:@z"]
    assert graph["z"].consumers == [graph["y"]]
    with pytest.raises(ps.SurgeryError, match="taken"):
        graph["z"].name = "xx"


def test_a_graph_can_be_edited_while_it_is_iterated():
    graph = ps.Graph()
    first, second, third = (graph.constant(value) for value in range(3))
    seen = []
    for node in graph:
        seen.append(node)
        if node is first:
            graph.remove(second)
        graph.constant(9)
    assert seen == [first, third]


def test_no_walk_recurses_on_depth():
    graph = ps.Graph()
    last = graph.add("Placeholder", dtype="float32", shape=[2])
    for _ in range(5000):
        last = graph.add("Neg", last)
    assert len(walks.topological([last])) == len(walks.upstream([last])) == 5001
    assert last.output.shape == (2,)


def test_a_broken_graph_can_be_opened_and_mended():
    model = ps.load(TESTDATA / "a.pb")
    with model.graph["logits"].editing() as proto:
        proto.input[0] = "gone"
    assert [fault.kind for fault in ps.check(model)] == ["dangling input"]
    model.graph["logits"].set_input(0, "dense/BiasAdd")
    assert graph_def_of(model) == graph_def_of(TESTDATA / "a.pb")


def test_like_nodes_differ_in_all_that_they_are_given():
    graph = ps.Graph()
    floats, ints = (graph.add("Placeholder", dtype=dtype) for dtype in ("float32", "int32"))
    products = [
        graph.add("MatMul", x, x, transpose_a=flag)
        for x in (floats, ints)
        for flag in (True, False, True)
    ]
    assert [(node.attrs["T"], node.attrs["transpose_a"]) for node in products] == [
        (dtype, flag) for dtype in ("float32", "int32") for flag in (True, False, True)
    ]
    with pytest.raises(ps.SurgeryError, match="takes float32"):
        graph.add("MatMul", floats, ints, transpose_a=True)


def test_a_graph_with_functions_can_be_pickled():
    doubling = tf.function(lambda x: x * 2)
    graph = ps.load(build(lambda: doubling(placeholder("x", [2])))).graph
    restored = pickle.loads(pickle.dumps(graph))
    assert restored.to_graph_def() == graph.to_graph_def()
    (function,) = restored.library.values()
    assert function.body.library is restored.library


def test_pruning_a_graph_without_a_model_keeps_the_initializers_of_its_tables():
    def look_up():
        for name, value in (("kept", 1.5), ("dropped", 2.5)):
            rows = tf.lookup.KeyValueTensorInitializer(["a"], [value])
            table = tf.lookup.StaticHashTable(rows, -1.0)
            tf.identity(table.lookup(tf.constant("a")), name=name)

    graph = ps.load(build(look_up)).graph.copy()
    graph.prune("kept")
    (initializer,) = graph.find(op="LookupTableImportV2")
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(graph.to_graph_def(), name="")
        session.run(initializer.name)
        assert session.run("kept:0") == 1.5
