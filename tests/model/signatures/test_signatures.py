"""A SavedModel result keeps every signature, and users can change them."""

import numpy as np
import pytest
from support import TESTDATA, assert_close, build, normal, placeholder, run, tf, tf2, variable

import protosurgeon as ps
from protosurgeon.runtime.schemas import SavedModel

X = normal(2, 3)
W = normal(3, 3)
V = normal(3, 3, seed=1)
SPEC = tf.TensorSpec([None, 3], name="x")


def modern(folder, default="serving_default", with_step=False):
    module = tf2.Module()
    module.w = tf2.Variable(W, name="w")
    module.v = tf2.Variable(V, name="v")
    functions = {
        default: lambda x: {"y": tf.tanh(x @ module.w)},
        "embed": lambda x: {"vector": x @ module.w @ module.v},
    }
    if with_step:
        functions["step"] = lambda x: {"w": module.w.assign_add(tf.transpose(x) @ x)}
    traces = {key: tf2.function(one, input_signature=[SPEC]) for key, one in functions.items()}
    tf2.saved_model.save(module, str(folder), traces)
    return folder


def save_session(folder, make):
    """Saves the SignatureDefs that a function returns, as TensorFlow 1 does."""

    def save():
        signatures = make()
        builder = tf.saved_model.Builder(str(folder))
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()

    build(save)
    return folder


def classic(folder):
    def make():
        x = placeholder()
        hidden = tf.identity(x @ variable("w", W, resource=True), name="hidden")
        vector = tf.identity(hidden @ variable("v", V, resource=True))
        describe = tf.saved_model.predict_signature_def
        return {
            "serving_default": describe({"x": x}, {"y": tf.tanh(hidden)}),
            "embed": describe({"x": x}, {"vector": vector}),
        }

    return save_session(folder, make)


def call(folder, key, **feeds):
    loaded = tf2.saved_model.load(str(folder))
    tensors = {name: tf.constant(value) for name, value in feeds.items()}
    return {name: value.numpy() for name, value in loaded.signatures[key](**tensors).items()}


def signature_defs(folder):
    stored = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
    return {key: one for key, one in stored.signature_def.items() if not key.startswith("__")}


def assert_has_both(folder, default="serving_default"):
    assert_close(call(folder, default, x=X)["y"], np.tanh(X @ W))
    assert_close(call(folder, "embed", x=X)["vector"], X @ W @ V)


def transform(model, **options):
    return ps.transform(model, "strip_unused_nodes remove_nodes(op=Identity)", **options)


def unfreeze(model, **options):
    return ps.unfreeze(ps.freeze(model), **options)


@pytest.mark.parametrize("make", [modern, classic])
@pytest.mark.parametrize(
    "verb", [ps.optimize, ps.freeze, ps.extract, ps.inline, transform, unfreeze]
)
def test_every_verb_keeps_every_signature(verb, make, tmp_path):
    verb(make(tmp_path / "in"), output=tmp_path / "out", format="saved-model", verify=True)
    assert_has_both(tmp_path / "out")


def test_verifying_covers_every_signature(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "def spoil(model):\n"
        "    model.graph.insert_after(model.signatures['embed'].outputs['vector'], 'Neg')\n"
    )
    options = {"output": tmp_path / "out", "format": "saved-model", "verify": True}
    with pytest.raises(ps.VerificationError, match="embed: vector"):
        ps.transform(modern(tmp_path / "in"), "spoil", plugin=plugin, **options)


def test_a_result_in_memory_keeps_them_too(tmp_path):
    ps.save(ps.optimize(modern(tmp_path / "in")), tmp_path / "out", format="saved-model")
    assert_has_both(tmp_path / "out")


def test_none_needs_to_be_the_default(tmp_path):
    source = modern(tmp_path / "in", default="score")
    ps.optimize(source, output=source, format="saved-model", force=True, verify=True)
    assert signature_defs(source).keys() == {"score", "embed"}
    assert_has_both(source, default="score")


@pytest.mark.parametrize(
    ("options", "kept", "lost"),
    [
        ({"signature": "embed"}, "embed", "serving_default"),
        ({"outputs": "y"}, "serving_default", "embed"),
    ],
)
def test_a_choice_leaves_one_and_names_the_other(options, kept, lost, tmp_path):
    source = modern(tmp_path / "in")
    result = ps.freeze(source, output=tmp_path / "out", format="saved-model", **options)
    assert signature_defs(tmp_path / "out").keys() == {kept}
    assert f"Left out the signature '{lost}'" in " ".join(result.notes)


def test_a_graphdef_holds_one_and_names_the_other(tmp_path):
    result = ps.freeze(modern(tmp_path / "in"), output=tmp_path / "out.pb")
    assert len(ps.load(tmp_path / "out.pb").graph.find(op="MatMul")) == 1
    assert "Left out the signature 'embed'" in " ".join(result.notes)


def test_a_training_step_survives_optimize_and_is_named_by_freeze(tmp_path):
    source = modern(tmp_path / "in", with_step=True)
    ps.optimize(source, output=tmp_path / "trainable", format="saved-model")
    loaded = tf2.saved_model.load(str(tmp_path / "trainable"))
    loaded.signatures["step"](x=X)
    assert_close(loaded.signatures["embed"](x=X)["vector"].numpy(), X @ (W + X.T @ X) @ V)
    frozen = ps.freeze(source, output=tmp_path / "frozen", format="saved-model")
    assert "Left out the signature 'step'" in " ".join(frozen.notes)
    assert_has_both(tmp_path / "frozen")


def test_a_cut_feeds_every_signature_that_passes_through_it(tmp_path):
    source = classic(tmp_path / "in")
    ps.extract(source, inputs="hidden", output=tmp_path / "out", format="saved-model", verify=True)
    assert_close(call(tmp_path / "out", "embed", hidden=X)["vector"], X @ V)


@pytest.mark.parametrize("verb", [ps.optimize, ps.freeze])
def test_one_signature_may_compute_the_input_of_another(verb, tmp_path):
    def make():
        text = placeholder("text", [None, 3], "string")
        x = tf.identity(tf.strings.to_number(text))
        y = x @ variable("w", W, resource=True)
        describe = tf.saved_model.predict_signature_def
        return {
            "serving_default": describe({"x": x}, {"y": y}),
            "parse": describe({"text": text}, {"y": y}),
        }

    source = save_session(tmp_path / "in", make)
    verb(verb(source), output=tmp_path / "out", format="saved-model")
    assert_close(call(tmp_path / "out", "serving_default", x=X)["y"], X @ W)
    assert_close(call(tmp_path / "out", "parse", text=X.astype(str))["y"], X @ W)


def test_inline_names_the_signatures_that_get_a_copy_each(tmp_path):
    inner = tf2.function(lambda x: tf.tanh(x))
    functions = {"a": lambda x: inner(x) + 1, "b": lambda x: inner(x) * 2, "c": lambda x: -x}
    traces = {key: tf2.function(one, input_signature=[SPEC]) for key, one in functions.items()}
    tf2.saved_model.save(tf2.Module(), str(tmp_path), traces)
    assert "The signatures 'a' and 'b' shared functions" in ps.inline(tmp_path).notes[0]


def test_signatures_are_read_added_renamed_and_deleted(tmp_path):
    model = ps.load(classic(tmp_path / "in"))
    assert list(model.signatures) == ["embed", "serving_default"]
    assert model.signatures["serving_default"].outputs == model.outputs
    model.signatures["first"] = ps.Signature({"image": "x"}, {"h": model.graph["hidden"]})
    model.signatures.rename({"embed": "features"})
    del model.signatures["serving_default"]
    model.graph.rename({"hidden": "renamed"})
    ps.save(model, tmp_path / "out", format="saved-model")
    assert signature_defs(tmp_path / "out").keys() == {"first", "features"}
    assert_close(call(tmp_path / "out", "first", image=X)["h"], X @ W)
    assert_close(call(tmp_path / "out", "features", x=X)["vector"], X @ W @ V)


def test_a_graphdef_gets_signatures(tmp_path):
    model = ps.load(TESTDATA / "a.pb")
    model.signatures["scores"] = ps.Signature({"pixels": "image"}, {"raw": "logits"})
    ps.optimize(model, output=tmp_path / "out", format="saved-model")
    image = normal(2, 8, 8, 3)
    expected = run(TESTDATA / "a.pb", "logits", {"image": image})
    assert_close(call(tmp_path / "out", "scores", pixels=image)["raw"], expected)


def test_a_node_is_not_taken_for_the_key_of_its_name(tmp_path):
    model = ps.load(classic(tmp_path / "in"))
    model.graph.rename({"hidden": "y"})
    model.signatures["both"] = ps.Signature({"x": "x"}, {"node": model.graph["y"], "key": "y"})
    assert model.signatures["both"].outputs == {"node": "y:0", "key": "Tanh:0"}


def test_mistakes_are_refused(tmp_path):
    model = ps.load(classic(tmp_path / "in"))
    with pytest.raises(ps.NotFoundError, match="Did you mean 'embed'"):
        del model.signatures["embd"]
    with pytest.raises(ps.NotFoundError, match="Did you mean 'hidden'"):
        model.signatures["new"] = ps.Signature({"x": "x"}, {"h": "hiden"})
    with pytest.raises(ps.SurgeryError, match="already"):
        model.signatures.rename({"embed": "serving_default"})
    with pytest.raises(ps.SurgeryError, match="at least one output"):
        model.signatures["new"] = ps.Signature({"x": "x"}, {})
    assert list(model.signatures) == ["embed", "serving_default"]


def test_pruning_spares_them_unless_it_is_told_the_outputs(tmp_path):
    model = ps.load(classic(tmp_path / "in"))
    model.graph.prune()
    assert "embed" in model.signatures
    model.graph.prune(model.outputs["y"])
    assert list(model.signatures) == ["serving_default"]
    assert "'embed'" in model.notes[0]


def test_signature_defs_follow_shapes_and_dtypes(tmp_path):
    model = ps.convert(classic(tmp_path / "in"), input_shape="x=5,3")
    model.graph.insert_after(model.outputs["y"], "Cast", DstT="float16")
    ps.save(model, tmp_path / "out", format="saved-model")
    described = signature_defs(tmp_path / "out")
    assert described["serving_default"].outputs["y"].dtype == tf.float16.as_datatype_enum
    for info in (described["embed"].inputs["x"], described["embed"].outputs["vector"]):
        assert tf.TensorShape(info.tensor_shape) == [5, 3]


def test_a_sparse_input_stays_sparse_and_can_be_named(tmp_path):
    def make():
        rows = tf.sparse_placeholder("float32", [None, 3])
        y = tf.sparse.sparse_dense_matmul(rows, variable("w", W))
        return {"serving_default": tf.saved_model.predict_signature_def({"rows": rows}, {"y": y})}

    source = save_session(tmp_path / "in", make)
    ps.freeze(source, inputs="rows", output=tmp_path / "out", format="saved-model")
    assert signature_defs(tmp_path / "out")["serving_default"].inputs["rows"].HasField("coo_sparse")
    sparse = tf.sparse.from_dense(X)
    feeds = {f"rows_{part}": getattr(sparse, part) for part in ("indices", "values", "dense_shape")}
    assert_close(call(tmp_path / "out", "serving_default", **feeds)["y"], X @ W)


def test_check_finds_what_a_signature_lacks(tmp_path):
    model = ps.load(classic(tmp_path / "in"))
    assert ps.check(model) == []
    gain = model.graph.add("Placeholder", name="gain", dtype="float32")
    model.graph.insert_after(model.signatures["embed"].outputs["vector"], "Mul", gain)
    (fault,) = ps.check(model)
    assert (fault.kind, fault.node) == ("unlisted input", "gain")
    assert "'embed'" in fault.message
    model.signatures["embed"].inputs["gain"] = gain
    assert ps.check(model) == []
