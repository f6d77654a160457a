"""Nodes that belong together in ways that no edge shows."""

import numpy as np
import pytest
from support import (
    assert_close,
    build,
    checkpoint,
    function,
    ops_of,
    placeholder,
    run,
    tf,
    variable,
)
from tensorflow.python.compiler.xla import xla
from tensorflow.python.framework.function import Defun
from tensorflow.python.ops import sparse_ops

import protosurgeon as ps

X = np.float32([1, 2, 3])


def graph_of(compute, **options):
    return build(lambda: tf.identity(compute(placeholder(shape=[3])), name="y"), **options)


def test_what_a_pruned_loop_no_longer_reads_stays_outside_it(tmp_path):
    def make():
        x = placeholder(shape=())
        square = tf.square(x)
        _, doubled, _ = tf.while_loop(
            lambda i, *_: i < 3, lambda i, a, b: (i + 1, a * 2, b + square), [0, x, x]
        )
        tf.add(doubled, square, name="y")
        tf.train.export_meta_graph(str(tmp_path / "whole.meta"))

    build(make)
    ps.extract(tmp_path / "whole.meta", outputs="y", output=tmp_path / "part.meta")
    with tf.Graph().as_default() as graph, tf.Session() as session:
        tf.train.import_meta_graph(str(tmp_path / "part.meta"))
        y, x = map(graph.get_tensor_by_name, ["y:0", "x:0"])
        assert session.run(tf.gradients(y, x), {x: 1}) == [10]


def test_merged_models_do_not_share_a_batcher():
    def scaling_by(factor):
        def batched(x):
            inner = function(lambda x: x * factor).get_concrete_function(tf.TensorSpec([None]))
            sizes = {"num_batch_threads": 1, "max_batch_size": 8, "batch_timeout_micros": 1000}
            return tf.raw_ops.BatchFunction(
                in_tensors=[x], captured_tensors=[], f=inner, Tout=[tf.float32], **sizes
            )[0]

        return graph_of(function(batched))

    merged = ps.merge({"a": scaling_by(2), "b": scaling_by(10)})
    assert_close(run(merged, ["a/y", "b/y"], {"a/x": X, "b/x": X}), [X * 2, X * 10])


def test_a_sparse_tensor_is_found_again_after_a_rename():
    def compute(x):
        with tf.name_scope("old"):
            handle = sparse_ops._add_sparse_to_tensors_map(tf.SparseTensor([[0], [1], [2]], x, [3]))
        return sparse_ops._take_many_sparse_from_tensors_map(
            handle.op, tf.stack([handle]), rank=2
        ).values

    model = ps.load(graph_of(compute))
    model.graph.move_scope("old", "new")
    assert_close(run(model, "y", {"x": X}), X)


def compiled(x):
    return xla.compile(lambda x: tf.identity(x) * (tf.constant(1.0) + 1) + 1, [x])[0]


def test_merged_models_are_compiled_apart():
    merged = ps.merge({"a": graph_of(compiled), "b": graph_of(compiled)}, connect={"b/x": "a/y"})
    assert "XlaClusterOutput" in ops_of(merged)
    assert_close(run(merged, "b/y", {"a/x": X}), X * 4 + 3)


def test_merged_models_keep_their_tpu_clusters_apart():
    source = graph_of(lambda x: tf.tpu.replicate(lambda x: x * 2, [[x]])[0][0])
    marks = [
        (node.name, value)
        for node in ps.merge({"a": source, "b": source}).graph
        for name, value in node.attrs.items()
        if name in ("_tpu_replicate", "_pivot_for_cluster", "_tpu_compilation_status")
    ]
    assert {(name[0], value) for name, value in marks} == {("a", "a/cluster"), ("b", "b/cluster")}


@pytest.mark.parametrize(
    "rewrite", [ps.optimize, lambda graph: ps.transform(graph, "remove_nodes(op=Identity)")]
)
def test_a_compiled_part_runs_after_a_rewrite(rewrite):
    assert_close(run(rewrite(graph_of(compiled)), "y", {"x": X}), X * 2 + 1)


def test_a_compiled_part_runs_after_a_freeze(tmp_path):
    def make():
        weights = variable("w", X * 5, resource=True)
        tf.identity(xla.compile(lambda x: x * weights, [placeholder(shape=[3])])[0], name="y")

    assert_close(run(ps.freeze(checkpoint(tmp_path, make), outputs="y"), "y", {"x": X}), X * X * 5)


def test_a_result_still_waits_after_a_bypass():
    @Defun(tf.float32)
    def checked(x):
        doubled = x * 2
        with tf.control_dependencies([tf.raw_ops.Assert(condition=x[0] > 0, data=[x])]):
            return tf.identity(doubled)

    model = ps.load(graph_of(checked))
    (only,) = model.graph.library.values()
    only.body.bypass(*only.body.find(op="Identity"))
    assert_close(run(model, "y", {"x": X}), X * 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        run(model, "y", {"x": -X})


def test_a_custom_op_gets_no_made_up_output_name(tmp_path):
    source = graph_of(function(tf.nn.relu))
    recipe = "rename_op(old_op_name=Relu, new_op_name=MyOp)"
    with pytest.raises(ps.SurgeryError, match="Inline the function first"):
        ps.transform(source, recipe, output=tmp_path / "out.pb")
    assert "MyOp" in ops_of(ps.transform(source, f"inline_partitionedcall {recipe}"))


def test_an_edit_reaches_a_function_that_is_stored_twice():
    source = graph_of(function(tf.nn.relu))
    source.library.function.append(source.library.function[0])
    edited = ps.transform(source, "rename_op(old_op_name=Relu, new_op_name=Neg)")
    assert_close(run(edited, "y", {"x": X}), -X)


def test_loops_that_draw_are_not_taken_for_duplicates():
    noisy = Defun(tf.int32, tf.float32)(lambda iteration, x: x + tf.random.uniform([]))

    def loop(x):
        return tf.raw_ops.For(start=0, limit=3, delta=1, input=[x], body=noisy)[0]

    assert ops_of(ps.optimize(graph_of(lambda x: loop(x) - loop(x)))).count("For") == 2


def test_variables_from_before_the_flag_stay_trainable_in_a_merge(tmp_path):
    def make():
        tf.multiply(
            placeholder(shape=[3]) + variable("fixed", X, trainable=False),
            variable("w", X),
            name="y",
        )

    old = ps.load(checkpoint(tmp_path / "old", make))
    old.collections.proto.meta_info_def.tensorflow_version = "1.8.0"
    for key in ("variables", "trainable_variables"):
        entries = old.collections.entries(key)
        for entry in entries:
            entry.ClearField("trainable")
        old.collections.set_entries(key, entries)
    ps.merge({"old": old, "new": checkpoint(tmp_path / "new", make)}, output=tmp_path / "both.meta")
    with tf.Graph().as_default():
        tf.train.import_meta_graph(str(tmp_path / "both.meta"))
        assert {one.op.name for one in tf.global_variables() if one.trainable} == {"old/w", "new/w"}
