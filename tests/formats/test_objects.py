"""Models that only their object graph explains are judged by what TensorFlow computes."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_close, checkpoint, function, normal, run, shared, variable

import protosurgeon as ps

X = normal(2, 3)
SPEC = tf.TensorSpec([None, 3])


def frozen_result(source, feeds, **options):
    """Freezes a model, and returns its outputs by their keys."""
    frozen = ps.freeze(source, **options)
    assert list(frozen.inputs) == list(feeds)
    return dict(zip(frozen.outputs, run(frozen, list(frozen.outputs), feeds), strict=True))


def network(library):
    layers = library.layers
    stack = [layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(3)]
    return randomized(library.Sequential([library.Input((3,), name="inputs"), *stack]))


def randomized(model):
    model.set_weights([np.random.uniform(0.5, 2, one.shape) for one in model.get_weights()])
    return model


@pytest.fixture(scope="module", params=[keras, tf_keras], ids=["keras3", "keras2"])
def saved_network(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    model = network(request.param)
    tf.saved_model.save(model, str(folder))
    return request.param, folder, np.asarray(model(X))


def test_a_keras_model_from_saved_model_save_has_each_weight_once(saved_network):
    _, folder, expected = saved_network
    model = ps.load(folder)
    assert len([node for node in model.variables if "seed" not in node.name]) == 8
    assert all(node.name in model.store.variables for node in model.variables)
    assert_close(*frozen_result(model, {"inputs": X}, verify=True).values(), expected)


def test_an_edited_keras_model_is_written_with_its_weights(saved_network, tmp_path):
    _, folder, expected = saved_network
    ps.save(ps.inline(folder), tmp_path / "out", format="saved-model")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert_close(*loaded.signatures["serving_default"](inputs=X).values(), expected)


def test_a_module_around_a_keras_model_needs_no_signature(saved_network, tmp_path):
    module = tf.Module()
    module.net = network(saved_network[0])
    module.embed = function(lambda x: module.net(x, training=False), input_signature=[SPEC])
    tf.saved_model.save(module, str(tmp_path), signatures={})
    assert_close(frozen_result(tmp_path, {"x": X})["output_0"], module.net(X))


def test_keras_2_without_a_signature_runs_with_training_off(tmp_path):
    model = network(tf_keras)
    model.save(str(tmp_path), signatures={})
    (result,) = frozen_result(tmp_path, {"inputs": X}).values()
    assert_close(result, model(X))


def test_a_training_checkpoint_holds_the_model_beside_its_optimizer(saved_network, tmp_path):
    library, folder, old = saved_network
    trained = network(library)
    optimizer = library.optimizers.Adam()
    optimizer.build(trained.trainable_variables)
    prefix = tf.train.Checkpoint(net=trained, adam=optimizer).save(str(tmp_path / "ckpt"))
    (result,) = frozen_result(folder, {"inputs": X}, checkpoint=prefix, verify=True).values()
    assert_close(result, trained(X))
    assert not np.allclose(result, old)


def test_a_checkpoint_with_two_such_models_needs_a_choice(saved_network, tmp_path):
    library, folder, _ = saved_network
    average = network(library)
    both = tf.train.Checkpoint(model=network(library), ema=tf.train.Checkpoint(model=average))
    prefix = both.save(str(tmp_path / "ckpt"))
    with pytest.raises(
        ps.SurgeryError, match=r"matches several objects.*: 'model' and 'ema/model'.*#model"
    ):
        ps.load(folder, checkpoint=prefix)
    with pytest.raises(ps.SurgeryError, match=r"Did you mean.*'ema/model'"):
        ps.load(folder, checkpoint=f"{prefix}#ema/modl")
    result = frozen_result(folder, {"inputs": X}, checkpoint=f"{prefix}#ema/model")
    assert_close(*result.values(), average(X))


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_an_export_takes_a_training_checkpoint_by_names(library, tmp_path):
    folder = str(tmp_path / "export")
    model = network(library)
    model.export(folder)
    prefix = tf.train.Checkpoint(model=randomized(model)).save(str(tmp_path / "ckpt"))
    assert_close(*frozen_result(folder, {"inputs": X}, checkpoint=prefix).values(), model(X))

    renumbered = tf.train.Checkpoint(model=network(library)).save(str(tmp_path / "other"))
    with pytest.raises(ps.SurgeryError, match="no unique match for the variable"):
        ps.load(folder, checkpoint=renumbered)


def test_a_checkpoint_of_another_model_is_refused(saved_network, tmp_path):
    library, folder, _ = saved_network
    other = library.Sequential([library.Input((3,)), library.layers.Dense(3)])
    prefix = tf.train.Checkpoint(model=other).save(str(tmp_path / "ckpt"))
    with pytest.raises(ps.SurgeryError, match="is missing from the checkpoint"):
        ps.freeze(folder, checkpoint=prefix)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Saves a module that has no signature, and captures an object of each kind."""
    folder = tmp_path_factory.mktemp("hub")
    (folder / "words.txt").write_text("a\nb\nc\n")
    offset = tf.constant(normal(200, 3))
    module = tf.Module()
    module.first = tf.Variable(normal(3, 3, seed=1), name="w")
    module.second = tf.Variable(normal(3, 3, seed=2), name="w")
    module.file = tf.saved_model.Asset(str(folder / "words.txt"))
    module.tables = [
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], ids), -1)
        for ids in ([1, 2], [30, 40])
    ]

    def call(x, training=False, scale=2.0):
        y = (x @ module.second - x @ module.first + offset[7]) * scale
        return tf.nn.dropout(y, 0.5) if training else y

    def words(batch, *, z, a):
        ids = module.tables[1].lookup(batch["text"]) - module.tables[0].lookup(batch["text"])
        return {"ids": ids, "pair": [z - a, tf.io.read_file(module.file)]}

    module.__call__ = function(call)
    module.__call__.get_concrete_function(SPEC, training=True)
    module.__call__.get_concrete_function(SPEC, training=False, scale=5.0)
    module.__call__.get_concrete_function(SPEC, training=False)
    module.text = tf.Module()
    module.text.words = function(words)
    scalar = tf.TensorSpec([])
    module.text.words.get_concrete_function(
        {"text": tf.TensorSpec([None], tf.string)}, z=scalar, a=scalar
    )
    tf.saved_model.save(module, str(folder / "model"), signatures={})
    return folder / "model", module


def test_without_a_signature_call_is_taken_with_training_off(hub):
    folder, module = hub
    assert_close(frozen_result(folder, {"x": X}, verify=True)["output_0"], module.__call__(X))
    assert any("'__call__'" in note for note in ps.freeze(folder).notes)


def test_an_edited_model_without_a_signature_can_still_be_called(hub, tmp_path):
    folder, module = hub
    ps.save(ps.optimize(folder), tmp_path / "out", format="saved-model")
    assert_close(tf.saved_model.load(str(tmp_path / "out"))(X), module.__call__(X))


def test_signature_names_one_trace(hub):
    folder, module = hub
    result = frozen_result(folder, {"x": X}, signature="__call__/trace_1")
    assert_close(result["output_0"], module.__call__(X, scale=5.0))


@pytest.mark.parametrize("saved_again", [False, True])
def test_signature_names_a_nested_function_with_tables_and_a_file(hub, saved_again, tmp_path):
    folder, _ = hub
    if saved_again:
        tf.saved_model.save(tf.saved_model.load(str(folder)), str(tmp_path), signatures={})
        folder = tmp_path
    feeds = {"text": ["b", "a", "?"], "a": 1.0, "z": 10.0}
    result = frozen_result(folder, feeds, signature="text.words")
    assert result["ids"].tolist() == [38, 29, 0]
    assert result["pair_0"] == 9.0
    assert result["pair_1"] == b"a\nb\nc\n"


def test_a_mistyped_function_is_refused_with_the_near_ones(hub):
    with pytest.raises(ps.SurgeryError, match="Did you mean 'text/words'"):
        ps.load(hub[0], signature="words")


def save_call(folder, call, *traces):
    module = tf.Module()
    module.weight = tf.Variable(normal(3))
    module.__call__ = function(call)
    for arguments in traces:
        module.__call__.get_concrete_function(*arguments)
    tf.saved_model.save(module, str(folder), signatures={})
    return folder


def test_optional_arguments_that_were_traced_as_tensors_are_pinned(tmp_path):
    def call(x, training=True, momentum=0.75):
        return tf.where(training, -x, x * momentum)

    save_call(tmp_path, call, (SPEC, tf.TensorSpec([], tf.bool), tf.TensorSpec([])))
    assert_close(frozen_result(tmp_path, {"x": X})["output_0"], X * 0.75)


def test_traces_for_different_inputs_need_a_choice(tmp_path):
    save_call(tmp_path, lambda x: -x, (SPEC,), (tf.TensorSpec([], tf.int32),))
    with pytest.raises(ps.SurgeryError, match="'__call__/trace_0' and '__call__/trace_1'"):
        ps.freeze(tmp_path)
    assert frozen_result(tmp_path, {"x": 4}, signature="__call__/trace_1") == {"output_0": -4}


@pytest.mark.parametrize(
    ("traces", "cause"),
    [
        ([], "has no signature"),
        ([(SPEC, True)], "has no signature"),
        ([(2.0, False)], "has no signature"),
        ([(tf.RaggedTensorSpec([None, None]), False)], "other than dense tensors"),
    ],
)
def test_a_weight_is_never_taken_for_the_output(traces, cause, tmp_path):
    save_call(tmp_path, lambda x, training: -x, *traces)
    with pytest.raises(ps.SurgeryError, match=cause):
        ps.freeze(tmp_path)


def test_a_checkpoint_of_weights_alone_has_no_likely_output(tmp_path):
    prefix = checkpoint(tmp_path, lambda: variable("w", normal(3), resource=True))
    with pytest.raises(ps.SurgeryError, match="--outputs"):
        ps.freeze(prefix)


def test_the_untagged_graph_is_the_default_where_none_serves(tmp_path):
    builder = tf.compat.v1.saved_model.Builder(str(tmp_path / "m"))
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.constant(1.0, name="in_both")
        builder.add_meta_graph_and_variables(session, ["train"])
        tf.constant(2.0, name="only_untagged")
        builder.add_meta_graph([])
    builder.save()
    assert "only_untagged" in ps.load(tmp_path / "m").graph


def is_about_loading(facts):
    symptoms = ("tf.saved_model.save", "no signature", "Checkpoint(", "'serve' tag")
    return any(symptom in facts.get("symptom", "") for symptom in symptoms)


@shared("reports", is_about_loading)
def test_reported_models_load(case):
    case.assert_computed_by(ps.freeze(case.model, **case.loading))
