from collections import Counter

import pytest
from support import (
    assert_close,
    build,
    function,
    graph_def_of,
    imported,
    normal,
    ops_of,
    placeholder,
    run,
    tf,
)

import protosurgeon as ps
from protosurgeon.transforms import classic

IMAGE = normal(1, 8, 8, 4)
KERNEL = normal(3, 3, 4, 32)
VECTOR = normal(32)
LOGGING = (
    "insert_logging(op=Relu, op=Conv2D, prefix=fi, show_name=true, show_op=true, message=hi, "
    "first_n=0)"
)


def convolve(x, **options):
    return tf.nn.conv2d(x, tf.constant(KERNEL, name="kernel"), 1, "VALID", **options)


def mirror(x):
    return tf.pad(x, [[0, 0], [1, 1], [2, 2], [0, 0]], "REFLECT")


def resize(x, **options):
    return tf.image.resize_bilinear(x, [11, 13], **options)


def norm(x):
    arguments = {"scale": VECTOR, "offset": -VECTOR, "mean": VECTOR * 2, "variance": VECTOR**2 + 1}
    return tf.raw_ops.FusedBatchNorm(x=x, is_training=False, **arguments)[0]


def norm_of_shared_layer(x):
    layer = convolve(x)
    return norm(layer) + layer


def ordinary(x):
    """Returns a result with a device, identities, a control edge, duplicates and constants."""
    with tf.device("/cpu:0"):
        inner = tf.check_numerics(tf.identity(tf.nn.relu(x, name="first"), name="inner"), "finite")
    with tf.control_dependencies([tf.no_op()]):
        return tf.concat([convolve(inner), convolve(inner)], 3) * tf.exp(tf.constant(0.5))


def graph_of(compute, shape=IMAGE.shape):
    return build(lambda: tf.identity(compute(placeholder(shape=shape)), name="y"))


def original(graph_def, recipe, inputs):
    """Returns what the Graph Transform Tool makes of a graph."""
    engine = pytest.importorskip("tensorflow.python.util._pywrap_transform_graph")
    serialized = engine.TransformGraphWithStringInputs(
        graph_def.SerializeToString(), inputs.encode(), b"y", recipe.encode()
    )
    return tf.GraphDef.FromString(serialized)


def op_counts(graph):
    return Counter(node.op for node in graph_def_of(graph).node if node.op != "Identity")


IDENTICAL = {
    "add_default_attributes": ordinary,
    "backport_concatv2": lambda x: tf.concat([x, -x], 2),
    LOGGING: ordinary,
    "merge_duplicate_nodes": ordinary,
    "remove_attribute(attribute_name=use_cudnn_on_gpu, op_name=Conv2D)": ordinary,
    "remove_control_dependencies": ordinary,
    "remove_device": ordinary,
    "remove_nodes(op=Identity, op=CheckNumerics)": ordinary,
    "rename_attribute(old_attribute_name=use_cudnn_on_gpu, new_attribute_name=_cudnn)": ordinary,
    "rename_node(old_node_name=first, new_node_name=second)": ordinary,
    "rename_op(old_op_name=Relu, new_op_name=Relu6)": ordinary,
    'set_device(device="/device:CPU:0", if_default=true)': ordinary,
    "sort_by_execution_order": ordinary,
    'strip_unused_nodes(type=float, shape="1,8,8,4")': ordinary,
    'strip_unused_nodes(name=first, type_for_name=float, shape_for_name="1,8,8,4")': ordinary,
}
SAME_OPS = {
    "flatten_atrous_conv": lambda x: tf.nn.atrous_conv2d(x, KERNEL, 2, "SAME"),
    "fold_batch_norms": lambda x: convolve(x) * VECTOR,
    "fold_constants": lambda x: (
        x * tf.exp(tf.identity(tf.constant(0.5))) + tf.cast(tf.raw_ops.Size(input=x), tf.float32)
    ),
    "fold_old_batch_norms": lambda x: norm(convolve(x)),
    "fuse_pad_and_conv": lambda x: convolve(mirror(x)),
    "fuse_resize_and_conv": lambda x: convolve(resize(x, align_corners=True)),
    "fuse_resize_pad_and_conv": lambda x: convolve(mirror(resize(x))),
    "inline_partitionedcall": function(tf.exp),
    "obfuscate_names": ordinary,
    "quantize_weights": convolve,
    "round_weights(num_steps=16)": convolve,
}


def test_every_transform_is_compared():
    compared = {recipe.partition("(")[0] for recipe in IDENTICAL | SAME_OPS}
    assert compared == set(classic.TRANSFORMS)


@pytest.mark.parametrize("recipe", IDENTICAL | SAME_OPS)
def test_against_the_original_engine(recipe):
    source = graph_of((IDENTICAL | SAME_OPS)[recipe])
    fed = "first" if "strip" in recipe else "x"
    if recipe == "add_default_attributes":
        convolution = next(node for node in source.node if node.op == "Conv2D")
        del convolution.attr["dilations"]
    if recipe == "sort_by_execution_order":
        source.node.reverse()
    ours = ps.transform(source, recipe, inputs=fed, outputs="y")
    theirs = original(source, recipe, fed)
    assert graph_def_of(ours) != source
    assert ours.graph.versions == source.versions
    assert_close(run(ours, "y", {fed: IMAGE}), run(theirs, "y", {fed: IMAGE}))
    if recipe in IDENTICAL:
        changes = ps.diff(theirs, ours).changes
        assert [change for change in changes if change.kind != "versions"] == []
    else:
        assert op_counts(ours) == op_counts(theirs)


@pytest.mark.parametrize(
    ("recipe", "compute"),
    [
        ("fuse_resize_and_conv", lambda x: convolve(resize(x, half_pixel_centers=True))),
        ("fuse_pad_and_conv", lambda x: convolve(mirror(x), dilations=[1, 2, 2, 1])),
        ("fuse_pad_and_conv", lambda x: convolve(mirror(tf.concat([x, -x], 0)))),
        ("fuse_resize_and_conv", lambda x: convolve(resize(tf.concat([x, -x], 0)))),
        ("fuse_pad_and_conv", lambda x: tf.nn.conv2d(mirror(x), normal(3, 3, 4, 2), 4, "VALID")),
        ("fuse_pad_and_conv", lambda x: tf.nn.conv2d(mirror(x), normal(3, 3, 2, 2), 1, "VALID")),
        ("fuse_resize_and_conv", lambda x: tf.nn.conv2d(resize(x), normal(1, 1, 4, 2), 4, "SAME")),
        ("fuse_resize_and_conv", lambda x: convolve(tf.image.resize_bilinear(x, [4, 10**6]))),
        ("fold_old_batch_norms", norm_of_shared_layer),
        ("fold_constants(exclude_op=Exp)", lambda x: x * tf.exp(0.5)),
        ("fold_constants(max_constant_size_in_bytes=8)", lambda x: x * tf.exp(normal(4))),
    ],
)
def test_where_a_transform_must_not_fire(recipe, compute):
    assert graph_def_of(ps.transform(graph_of(compute), recipe)) == graph_of(compute)


@pytest.mark.parametrize(
    "recipe",
    [
        "remove_nodes(op=Identity)",
        "remove_control_dependencies",
        "insert_logging(first_n=0)",
        "obfuscate_names",
    ],
)
def test_loops_and_branches_survive(recipe):
    def compute(x):
        start = tf.cond(x[0, 0, 0, 0] > 0, lambda: 1.0, lambda: 2.0)
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h * 2), (0, x * start))[1]

    source = graph_of(compute)
    result = ps.transform(source, recipe, outputs="y")
    for x in (IMAGE, -IMAGE):
        assert_close(run(result, "y", {"x": x}), run(source, "y", {"x": x}))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("shape", [(1, 9, 10, 4), (None, None, None, 4)])
def test_atrous_convolutions_of_any_size(padding, shape):
    source = graph_of(lambda x: tf.nn.atrous_conv2d(x, KERNEL, 3, padding), shape)
    result = ps.transform(source, "flatten_atrous_conv", outputs="y", verify=True)
    assert "SpaceToBatchND" not in ops_of(result)


def test_a_cut_keeps_its_dtype_and_shape_by_default():
    source = graph_of(lambda x: tf.cast(tf.argmax(x, 3, name="labels"), tf.float32))
    cut = ps.transform(source, "strip_unused_nodes", inputs="labels").graph["labels"]
    assert cut.op == "Placeholder"
    assert cut.attrs["dtype"] == "int64"
    assert cut.attrs["shape"] == (1, 8, 8)


def test_the_customary_recipe_works_as_typed():
    recipe = """
        strip_unused_nodes(type=float, shape="1,299,299,3")
        remove_nodes(op=Identity, op=CheckNumerics)
        fold_constants(ignore_errors=true) fold_batch_norms fold_old_batch_norms
        merge_duplicate_nodes quantize_weights sort_by_execution_order
    """
    source = graph_of(lambda x: norm(convolve(tf.check_numerics(x, ""))))
    result = ps.transform(source, recipe, inputs="x", outputs="y", verify=True, atol=0.2)
    expected = {"Placeholder", "Const", "Dequantize", "Conv2D", "BiasAdd", "Identity"}
    assert set(ops_of(result)) == expected


def test_renamed_ends_are_verified_against_their_old_selves():
    recipe = """
        rename_node(old_node_name=y, new_node_name=z)
        rename_node(old_node_name=x, new_node_name=image)
    """
    assert ps.transform(graph_of(tf.sin), recipe, verify=True).verification


def test_a_typed_cut_at_a_default_leaves_a_bare_placeholder():
    source = graph_of(lambda x: -tf.placeholder_with_default([1.0], [None], name="fed"))
    result = ps.transform(source, "strip_unused_nodes(type=float)", inputs="fed", outputs="y")
    assert result.graph["fed"].op == "Placeholder"


def test_a_quote_inside_a_value():
    logged = ps.transform(graph_of(tf.sin), r'insert_logging(op=Sin, message="a\"b")')
    assert [node.attrs["message"] for node in logged.graph.find(op="Print")] == [r"a\"b"]


def lookup_graph():
    def make():
        rows = tf.lookup.KeyValueTensorInitializer([1, 2], [3.0, 4.0])
        table = tf.lookup.StaticHashTable(rows, 0.0)
        tf.identity(table.lookup(placeholder(shape=[3], dtype="int32")), name="y")
        tf.tables_initializer()

    return build(make)


@pytest.mark.parametrize("recipe", ["fold_constants", "prune_graph", "optimize"])
def test_what_fills_a_table_is_not_pruned(recipe):
    result = ps.transform(lookup_graph(), recipe, outputs="y", verify=True)
    assert "LookupTableImportV2" in ops_of(result)


@pytest.mark.parametrize(
    "recipe", ["strip_unused_nodes", "obfuscate_names", "fold_constants", "optimize"]
)
def test_an_output_may_be_a_node_without_tensors(recipe, tmp_path):
    result = ps.transform(
        lookup_graph(), recipe, outputs="y,init_all_tables", output=tmp_path / "out.meta"
    )
    with tf.Session(graph=imported(result)) as session:
        session.run("init_all_tables")
        assert session.run("y:0", {"x:0": [2, 1, 0]}).tolist() == [4, 3, 0]


def test_remove_nodes_takes_alternatives():
    source = build(lambda: tf.tanh(tf.stop_gradient(tf.identity(placeholder())), name="y"))
    result = ps.transform(source, 'remove_nodes(op="Identity|StopGradient")')
    assert ops_of(result) == ["Placeholder", "Tanh"]


@pytest.mark.parametrize(
    ("compute", "recipe", "shape"),
    [
        (
            lambda x: tf.raw_ops.ExpandDims(input=x, axis=0),
            "remove_nodes(op=ExpandDims, max_inputs=2)",
            (1, 8, 8, 4),
        ),
        (
            lambda x: tf.raw_ops.SpaceToDepth(input=x, block_size=2),
            "rename_op(old_op_name=SpaceToDepth, new_op_name=DepthToSpace)",
            (1, 16, 16, 1),
        ),
        (
            lambda x: tf.reduce_sum(x, 3, keepdims=True),
            "remove_attribute(attribute_name=keep_dims)",
            (1, 8, 8),
        ),
    ],
)
def test_a_transform_that_changes_a_shape_drops_those_recorded_after_it(compute, recipe, shape):
    source = ps.infer_shapes(graph_of(lambda x: -compute(x)))
    result = ps.transform(source, recipe, outputs="y")
    assert run(result, "y", {"x": IMAGE}).shape == shape


def test_a_cut_with_a_new_shape_drops_those_recorded_after_it():
    source = ps.infer_shapes(graph_of(lambda x: -tf.sin(x, name="fed")))
    result = ps.transform(source, 'strip_unused_nodes(shape="2,3")', inputs="fed", outputs="y")
    assert_close(run(result, "y", {"fed": normal(2, 3)}), -normal(2, 3))
