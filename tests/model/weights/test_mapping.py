"""model.weights on each kind of model, judged in plain TensorFlow."""

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from support import assert_close, build, checkpoint, cli, normal, placeholder, run, variable

import protosurgeon as ps

X = normal(4, 3)
KERNEL = normal(3, 2)
OTHER = normal(3, 2, seed=1)
BIAS = normal(2)


def frozen_model():
    def make():
        product = tf.matmul(placeholder(), tf.constant(KERNEL, name="kernel"))
        biased = tf.nn.bias_add(product, tf.constant(BIAS, name="bias"))
        tf.multiply(biased, tf.constant(1.0, name="scale"), name="y")

    return ps.load(build(make))


def trained(folder, resource=False):
    """Saves a dense layer with its loss and Adam, and returns the prefix."""

    def make():
        kernel = variable("kernel", KERNEL, resource)
        y = tf.add(tf.matmul(placeholder(), kernel), variable("bias", BIAS, resource), name="y")
        loss = tf.reduce_sum(tf.square(y), name="loss")
        tf.train.AdamOptimizer(0.1).minimize(loss, name="train")

    return checkpoint(folder, make)


def loss_before_and_after_training(folder, step=lambda graph: "train"):
    with tf.Session(graph=tf.Graph()) as session:
        saver = tf.train.import_meta_graph(f"{folder}/model.meta")
        train = step(session.graph)
        saver.restore(session, f"{folder}/model")
        before = session.run("loss:0", {"x:0": X})
        session.run(train, {"x:0": X})
        return before, session.run("loss:0", {"x:0": X})


def keys_of(folder):
    return {key for key, _ in tf2.train.list_variables(str(folder))}


def test_a_frozen_graphs_weights_are_read_assigned_and_renamed():
    model = frozen_model()
    assert list(model.weights) == ["kernel", "bias"]
    model.weights["kernel"] = model.weights["kernel"] * 2
    model.weights.rename({"kernel": "bias", "bias": "kernel"})
    model.weights["kernel"] = [1, 2]
    assert_close(run(model, "y", {"x": X}), X @ KERNEL * 2 + [1, 2])


@pytest.mark.parametrize("resource", [False, True])
def test_training_goes_on_after_assigning_and_renaming(tmp_path, resource):
    model = ps.load(trained(tmp_path / "in", resource))
    assert set(model.weights) == keys_of(tmp_path / "in")
    model.weights["kernel"] = OTHER
    model.weights.rename({"kernel": "head/w"})
    ps.save(model, tmp_path / "out", format="checkpoint")
    before, after = loss_before_and_after_training(tmp_path / "out")
    assert_close(before, np.sum((X @ OTHER + BIAS) ** 2))
    assert after < before
    assert keys_of(tmp_path / "out") == keys_of(tmp_path / "in") - {"kernel"} | {"head/w"}


def test_verbs_and_copies_see_an_assignment_and_the_source_does_not(tmp_path):
    model = ps.load(trained(tmp_path))
    untouched = model.copy()
    value = OTHER.copy()
    model.weights["kernel"] = value
    value[:] = 0
    frozen = ps.freeze(model, outputs="y", verify=True)
    assert_close(run(frozen, "y", {"x": X}), X @ OTHER + BIAS)
    assert ps.verify(model, untouched, outputs="y").differs
    assert np.array_equal(untouched.weights["kernel"], KERNEL)


@pytest.mark.parametrize("resource", [False, True])
def test_a_new_optimizer_trains_on_after_the_slots_are_deleted(tmp_path, resource):
    model = ps.load(trained(tmp_path / "in", resource))
    for name in model.weights:
        if "Adam" in name or "power" in name:
            del model.weights[name]
    ps.save(model, tmp_path / "out", format="checkpoint")
    assert keys_of(tmp_path / "out") == {"kernel", "bias"}
    assert not ps.check(tmp_path / "out")

    def descend(graph):
        return tf.train.GradientDescentOptimizer(0.01).minimize(graph.get_tensor_by_name("loss:0"))

    before, after = loss_before_and_after_training(tmp_path / "out", descend)
    assert_close(before, np.sum((X @ KERNEL + BIAS) ** 2))
    assert after < before


def test_a_weight_that_an_output_needs_is_deleted_only_with_that_output(tmp_path):
    for model in (frozen_model(), ps.load(trained(tmp_path))):
        with pytest.raises(ps.SurgeryError, match="needs 'bias'"):
            del model.weights["bias"]
        model.outputs = {"product": "MatMul"}
        del model.weights["bias"]
        assert "bias" not in model.weights
        assert_close(run(ps.freeze(model), "product", {"x": X}), X @ KERNEL)


@pytest.fixture
def keras_export(tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="dense")], name="net")
    model.set_weights([KERNEL, BIAS])
    model.export(tmp_path / "in", verbose=False)
    return tmp_path / "in"


@pytest.mark.parametrize("renames", [False, True])
def test_a_keras_saved_model_serves_and_trains_with_new_weights(keras_export, tmp_path, renames):
    model = ps.load(keras_export)
    assert sorted(model.weights) == ["net/dense/bias", "net/dense/kernel"]
    model.weights["net/dense/kernel"] = OTHER
    name = "head/kernel" if renames else "net/dense/kernel"
    model.weights.rename({"net/dense/kernel": name})
    ps.save(model, tmp_path / "out", format="saved-model")

    loaded = tf2.saved_model.load(str(tmp_path / "out"))
    assert_close(loaded.serve(X), X @ OTHER + BIAS)
    variables = loaded.trainable_variables
    assert f"{name}:0" in [one.name for one in variables]
    with tf2.GradientTape() as tape:
        loss = tf2.reduce_sum(loaded.serve(X) ** 2)
    for one, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
        one.assign_sub(0.01 * gradient)
    assert tf2.reduce_sum(loaded.serve(X) ** 2) < loss
    assert np.array_equal(ps.load(tmp_path / "out").weights[name], OTHER)


def without_graph(folder):
    prefix = trained(folder)
    (folder / "model.meta").unlink()
    return ps.load(prefix)


def test_a_saver_restores_the_renamed_keys_of_a_checkpoint_without_a_graph(tmp_path):
    model = without_graph(tmp_path / "in")
    weights = model.weights
    for name in weights:
        if name not in ("kernel", "bias"):
            del weights[name]
    weights.rename({name: f"encoder/{name}" for name in weights})
    weights["step"] = np.int64(7)
    ps.save(model, tmp_path / "out", format="checkpoint")

    assert keys_of(tmp_path / "out") == {"encoder/kernel", "encoder/bias", "step"}
    with tf.Session(graph=tf.Graph()) as session:
        wanted = [variable("encoder/kernel", OTHER), variable("step", np.int64(0))]
        tf.train.Saver().restore(session, tf.train.latest_checkpoint(str(tmp_path / "out")))
        kernel, step = session.run(wanted)
    assert np.array_equal(kernel, KERNEL)
    assert step == 7


def objects(**values):
    return tf2.train.Checkpoint(**{name: tf2.Variable(value) for name, value in values.items()})


def key(path):
    return f"{path}/.ATTRIBUTES/VARIABLE_VALUE"


def trained_objects():
    """Returns a layer, and an optimizer that has slots for it."""
    layer = objects(kernel=KERNEL, bias=BIAS)
    optimizer = tf.train.MomentumOptimizer(0.1, 0.9)
    optimizer.apply_gradients([(tf2.constant(OTHER), layer.kernel)])
    return layer, optimizer


def saved_again(model, folder):
    ps.save(model, folder, format="checkpoint")
    return tf2.train.latest_checkpoint(str(folder))


def test_objects_restore_from_renamed_keys_with_their_slots(tmp_path):
    layer, optimizer = trained_objects()
    model = ps.load(tf2.train.Checkpoint(net=layer, optimizer=optimizer).write(f"{tmp_path}/in"))
    weights = model.weights
    weights[key("net/bias")] = BIAS * 2
    weights.rename({name: name.replace("net/kernel", "model/head/w") for name in weights})
    weights[key("model/gain")] = 3.0

    head = objects(w=OTHER * 0)
    new_optimizer = tf.train.MomentumOptimizer(0.1, 0.9)
    new_optimizer.apply_gradients([(tf2.zeros((3, 2)), head.w)])
    inner = tf2.train.Checkpoint(head=head, gain=tf2.Variable(0.0))
    root = tf2.train.Checkpoint(model=inner, net=objects(bias=BIAS * 0), optimizer=new_optimizer)
    root.read(saved_again(model, tmp_path / "out")).assert_consumed()
    assert np.array_equal(head.w, layer.kernel)
    assert np.array_equal(new_optimizer.get_slot(head.w, "momentum"), OTHER)
    assert np.array_equal(root.net.bias, BIAS * 2)
    assert inner.gain == 3


def test_objects_restore_without_the_dropped_slots_and_from_swapped_keys(tmp_path):
    layer, optimizer = trained_objects()
    model = ps.load(tf2.train.Checkpoint(net=layer, optimizer=optimizer).write(f"{tmp_path}/in"))
    for name in model.weights:
        if "OPTIMIZER_SLOT" in name:
            del model.weights[name]
    model.weights.rename({key("net/kernel"): key("net/bias"), key("net/bias"): key("net/kernel")})
    net = objects(kernel=BIAS * 0, bias=KERNEL * 0)
    tf2.train.Checkpoint(net=net).read(saved_again(model, tmp_path / "out")).assert_consumed()
    assert np.array_equal(net.bias, layer.kernel)
    assert np.array_equal(net.kernel, BIAS)


def test_a_slot_cannot_outlive_its_variable(tmp_path):
    layer, optimizer = trained_objects()
    model = ps.load(tf2.train.Checkpoint(net=layer, optimizer=optimizer).write(f"{tmp_path}/in"))
    del model.weights[key("net/kernel")]
    with pytest.raises(ps.SurgeryError, match="slot of a deleted weight"):
        saved_again(model, tmp_path / "out")


def test_keys_turn_from_objects_into_names_and_back(tmp_path):
    model = ps.load(objects(kernel=KERNEL).write(f"{tmp_path}/in"))
    model.weights.rename({key("kernel"): "dense/kernel"})
    model = ps.load(saved_again(model, tmp_path / "names"))
    assert keys_of(tmp_path / "names") == {"dense/kernel"}
    model.weights.rename({"dense/kernel": key("w")})
    root = objects(w=OTHER)
    root.read(saved_again(model, tmp_path / "objects")).assert_consumed()
    assert np.array_equal(root.w, KERNEL)


def test_a_table_follows_its_renamed_keys(tmp_path):
    def table():
        return tf2.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)

    old = table()
    old.insert(["a"], np.array([5]))
    model = ps.load(tf2.train.Checkpoint(old=old).write(f"{tmp_path}/in"))
    model.weights.rename({name: name.replace("old/", "new/") for name in model.weights})
    new = table()
    tf2.train.Checkpoint(new=new).read(saved_again(model, tmp_path / "out")).assert_consumed()
    assert new.lookup(tf2.constant("a")) == 5


def test_keras_3_keeps_its_layers_where_the_optimizers_own_state_is_dropped(tmp_path):
    def layers():
        return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])

    net = layers()
    optimizer = keras.optimizers.Adam()
    optimizer.build(net.trainable_variables)
    model = ps.load(tf2.train.Checkpoint(model=net, optimizer=optimizer).write(f"{tmp_path}/in"))
    for name in model.weights:
        if name.startswith("optimizer/") and "_trainable_variables" not in name:
            del model.weights[name]
    fresh = layers()
    tf2.train.Checkpoint(model=fresh).read(saved_again(model, tmp_path / "out")).assert_consumed()
    assert_close(fresh(X), net(X))

    del model.weights[key("optimizer/_trainable_variables/0")]
    with pytest.warns(UserWarning, match="The object 'model' shared .* has lost"):
        saved_again(model, tmp_path / "less")


@pytest.mark.parametrize("kind", ["frozen", "checkpoint", "keras"])
def test_weights_go_to_npz_and_back(kind, tmp_path, request):
    if kind == "keras":
        source = request.getfixturevalue("keras_export")
    else:
        source = frozen_model() if kind == "frozen" else trained(tmp_path / "in")
    ps.convert(source, output=tmp_path / "w.npz")
    arrays = dict(np.load(tmp_path / "w.npz"))
    assert arrays.keys() == ps.load(source).weights.keys()
    np.savez(tmp_path / "doubled.npz", **{name: array * 2 for name, array in arrays.items()})
    outputs = None if kind == "keras" else "y"
    frozen = ps.freeze(source, checkpoint=tmp_path / "doubled.npz", outputs=outputs, verify=True)
    (x,) = frozen.inputs.values()
    (y,) = frozen.outputs.values()
    assert_close(run(frozen, y, {x: X}), 2 * (X @ KERNEL + BIAS))


def test_an_npz_names_the_constants_inside_functions_that_it_lacks(tmp_path):
    def make():
        inner = tf2.function(lambda x: tf.matmul(x, tf.constant(KERNEL, name="inner")))
        tf.nn.bias_add(inner(placeholder()), tf.constant(BIAS, name="bias"))

    with pytest.warns(UserWarning, match="inside functions, such as 'inner'"):
        ps.save(build(make), tmp_path / "w.npz")
    assert list(np.load(tmp_path / "w.npz")) == ["bias"]


def test_a_checkpoint_of_any_dtypes_goes_to_npz_and_back_on_the_command_line(tmp_path):
    values = {"text": np.array([b"a", b"bc"], object), "brain": BIAS.astype(ml_dtypes.bfloat16)}
    objects(**values).write(f"{tmp_path}/in")
    assert cli("convert", "in", "-o", "w.npz", cwd=tmp_path).stdout == "Wrote w.npz: 2 weights.\n"
    assert not cli(
        "convert", "w.npz", "-o", "out", "--format", "checkpoint", cwd=tmp_path
    ).returncode
    root = objects(text=["", ""], brain=values["brain"] * 0)
    root.read(f"{tmp_path}/out/model").assert_consumed()
    for name, value in values.items():
        assert np.array_equal(getattr(root, name).numpy(), value)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"kernel": KERNEL}, "lacks 1 weight of the model: 'bias'"),
        ({"kernel": KERNEL.T, "bias": BIAS}, r"does not fit.*\[3,2\]"),
        ({"kernel": KERNEL.astype(float), "bias": BIAS}, "does not fit.*float64"),
        ({"kernel": np.array([{}]), "bias": BIAS}, "not an .npz of plain arrays"),
    ],
)
def test_an_npz_that_does_not_fit_is_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "w.npz", **arrays)
    with pytest.raises(ps.SurgeryError, match=message):
        ps.freeze(frozen_model(), checkpoint=tmp_path / "w.npz")


@pytest.mark.parametrize("kind", ["frozen", "checkpoint", "without a graph"])
def test_wrong_arguments_say_what_was_expected_and_change_nothing(kind, tmp_path):
    makers = {
        "checkpoint": lambda folder: ps.load(trained(folder)),
        "without a graph": without_graph,
    }
    weights = (frozen_model() if kind == "frozen" else makers[kind](tmp_path)).weights
    for value, message in ((KERNEL.astype(float), "astype"), ("text", "array"), (None, "array")):
        with pytest.raises(ps.SurgeryError, match=message):
            weights["kernel"] = value
    with pytest.raises(ps.SurgeryError, match="Did you mean 'kernel'"):
        weights["kernal"]
    with pytest.raises(ps.SurgeryError, match="'bias'"):
        weights.rename({"kernel": "bias"})
    for call in (lambda: weights[0], lambda: weights.rename("kernel"), lambda: weights.pop(None)):
        with pytest.raises(TypeError, match="Expected"):
            call()
    with pytest.raises(ValueError, match="read-only"):
        weights["kernel"][0] = 0
    assert weights.get("kernal") is None
    assert np.array_equal(weights["kernel"], KERNEL)
