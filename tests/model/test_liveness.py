import numpy as np
import plain_tensorflow
import pytest
from support import assert_close, checkpoint, function, placeholder, tf, tf2, variable

import protosurgeon as ps

WORDS = np.array([b"b", b"z", b"a"], object)


def table_of(ids, name):
    initializer = tf.lookup.KeyValueTensorInitializer(["a", "b"], ids)
    return tf.lookup.StaticHashTable(initializer, -1, name=name)


def two_lookups():
    words = placeholder("words", [None], "string")
    tf.multiply(table_of([1, 2], "kept").lookup(words), variable("factor", 10), name="y")
    tf.identity(table_of([3, 4], "dropped").lookup(words), name="other")


@pytest.mark.parametrize("format", ["checkpoint", "saved-model"])
def test_pruning_keeps_the_initializers_of_the_tables_that_stay(format, tmp_path):
    model = ps.load(checkpoint(tmp_path / "source", two_lookups))
    model.graph.prune("y")
    assert [node.name for node in model.graph.find(op="HashTableV2")] == ["kept"]
    ps.save(model, tmp_path / "out", format=format)
    (y,) = plain_tensorflow.run(tmp_path / "out", ["y"], {"words": WORDS})
    assert y.tolist() == [20, -10, 10]


def test_pruning_keeps_the_init_op_of_a_tensorflow_2_model(tmp_path):
    module = tf.Module()
    module.table = table_of([1, 2], "table")
    serve = function(lambda words: {"ids": module.table.lookup(words)})
    signature = serve.get_concrete_function(tf.TensorSpec([None], "string"))
    tf2.saved_model.save(module, str(tmp_path / "source"), signature)

    model = ps.load(tmp_path / "source")
    model.graph.prune(model.outputs["ids"])
    ps.save(model, tmp_path / "out", format="saved-model")
    loaded = tf2.saved_model.load(str(tmp_path / "out"))
    ids = loaded.signatures["serving_default"](words=tf.constant(WORDS))["ids"]
    assert ids.numpy().tolist() == [2, -1, 1]


def test_a_pruned_model_can_still_be_trained(tmp_path):
    def make():
        weight = variable("w", 2.0)
        _, power = tf.while_loop(lambda i, _: i < 3, lambda i, p: (i + 1, p * weight), [0, 1.0])
        tf.identity(power, name="y")
        tf.add(variable("unused", 1.0), 1, name="other")

    model = ps.load(checkpoint(tmp_path / "source", make))
    model.graph.prune("y")
    ps.save(model, tmp_path / "out", format="checkpoint")
    with plain_tensorflow.opened(tmp_path / "out") as (session, tensor):
        (weight,) = tf.trainable_variables()
        assert_close(session.run(tf.gradients(tensor("y"), weight)), [12])


def test_pruning_needs_outputs():
    model = ps.Model(ps.Graph())
    model.inputs = {"x": model.graph.add("Placeholder", dtype="float32").name}
    with pytest.raises(ps.SurgeryError, match="Name the outputs"):
        model.graph.prune()
