"""A graph that reaches outside the process runs only with leave."""

import pytest
from networks import network
from support import function, python, tf, tf2

import protosurgeon as ps


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        (lambda path: tf.io.write_file(path, "text"), "writes files"),
        (lambda path: function(lambda: (tf.io.write_file(path, "text"), 1)[1])(), "writes files"),
        (lambda path: tf.print("text", output_stream=f"file://{path}"), "writes files"),
        (lambda path: tf.io.read_file(path), "reads files"),
        (lambda path: tf.py_func(print, [], []), "calls Python"),
    ],
)
def test_side_effects_need_leave(effect, message, tmp_path):
    def head(hidden):
        with tf.control_dependencies([effect(str(tmp_path / "file"))]):
            return tf.identity(hidden)

    with pytest.raises(ps.SurgeryError, match=f"{message}.*--allow-side-effects"):
        ps.verify(network(), network(head))
    assert not (tmp_path / "file").exists()
    if message == "writes files":
        assert ps.verify(network(), network(head), allow_side_effects=True)
        assert (tmp_path / "file").exists()


def test_an_op_that_ends_the_process_is_not_run():
    def aborting(hidden):
        with tf.control_dependencies([tf.raw_ops.Abort(exit_without_error=True)]):
            return tf.identity(hidden)

    source = network(aborting)
    assert ps.optimize(source).graph.find(op="Abort")
    done = python(
        "import sys, protosurgeon as ps\nfrom protosurgeon.runtime.schemas import GraphDef\n"
        "graph = GraphDef.FromString(bytes.fromhex(sys.argv[1]))\n"
        "try: ps.verify(graph, graph)\nexcept ps.SurgeryError as error: print(error)",
        source.SerializeToString().hex(),
    )
    assert "ends the process" in done


def test_a_graph_in_a_string_is_not_run():
    def counting(hidden):
        size = tf.raw_ops.DatasetCardinality(
            input_dataset=tf.raw_ops.DatasetFromGraph(graph_def=b"")
        )
        return hidden + tf.cast(size, tf.float32)

    with pytest.raises(ps.SurgeryError, match="held in a string"):
        ps.verify(network(counting), network(counting))


def test_a_write_is_found_in_a_function_with_attrs(tmp_path):
    def writing(hidden):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return hidden * 2

    source = network(function(writing))
    source.library.function[0].signature.attr.add(name="unused", type="int").default_value.i = 1
    with pytest.raises(ps.SurgeryError, match="writes files"):
        ps.verify(source, source)
    assert not (tmp_path / "written").exists()


def test_a_cache_is_a_side_effect_only_on_disk(tmp_path):
    def cached(filename):
        return network(lambda h: tf2.data.Dataset.from_tensors(h).cache(filename).reduce(h, tf.add))

    assert ps.verify(cached(""), cached(""))
    with pytest.raises(ps.SurgeryError, match="writes files"):
        ps.verify(cached(str(tmp_path / "cache")), cached(""))
