import shutil

import pytest
from google.protobuf import text_format
from support import assert_close, build, normal, placeholder, run, saved_module, tf, tf2, variable

import protosurgeon as ps
from protosurgeon.runtime.schemas import SavedModel

X = normal(2, 3)


def scaling(folder, factor):
    gain = tf2.Variable(factor)
    specs = [tf.TensorSpec([None, 3], name="left"), tf.TensorSpec([], name="unused")]
    serve = lambda x, _: {"scores": x * gain, "boxes": x + gain}
    return saved_module(folder, serve, *specs, gain=gain)


def test_the_result_is_named_after_the_signature(tmp_path):
    frozen = ps.freeze(scaling(tmp_path, 3.0), verify=True)
    assert_close(run(frozen, ["scores", "boxes"], {"left": X, "unused": 0}), [X * 3, X + 3])
    assert [node.name for node in frozen.graph.find(op="Placeholder")] == ["left", "unused"]
    assert len(frozen.graph.library) == 0
    assert ps.inspect(tmp_path).signatures == {
        "serving_default": {"inputs": ["left", "unused"], "outputs": ["boxes", "scores"]}
    }


def test_by_file_by_parent_of_versions_and_as_text(tmp_path):
    scaling(tmp_path / "9", 2.0)
    binary = scaling(tmp_path / "10", 3.0) / "saved_model.pb"
    for source in (binary, tmp_path):
        assert_close(run(ps.freeze(source), "scores", {"left": X}), X * 3)
    text = text_format.MessageToString(SavedModel.FromString(binary.read_bytes()))
    binary.with_suffix(".pbtxt").write_text(text)
    binary.unlink()
    assert_close(run(ps.freeze(tmp_path), "scores", {"left": X}), X * 3)


def v1_model(folder, tag_sets, signatures):
    """Saves a model. Each signature is a pair of dicts, from keys to "in", "x" or "y"."""

    def make():
        x = placeholder("in")
        nodes = {
            "in": x,
            "x": tf.multiply(x, variable("gain", 2.0), name="x"),
            "y": tf.negative(x, name="y"),
        }
        described = {}
        for signature_key, (inputs, outputs) in signatures.items():
            described[signature_key] = tf.saved_model.predict_signature_def(
                {key: nodes[name] for key, name in inputs.items()},
                {key: nodes[name] for key, name in outputs.items()},
            )
        builder = tf.saved_model.Builder(str(folder))
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            builder.add_meta_graph_and_variables(session, tag_sets[0], described)
        for tags in tag_sets[1:]:
            builder.add_meta_graph(tags)
        builder.save()

    build(make)
    return folder


def test_tags_and_signatures_are_chosen_or_listed(tmp_path):
    signatures = {"double": ({"a": "in"}, {"b": "x"}), "negate": ({"a": "in"}, {"b": "y"})}
    folder = v1_model(tmp_path / "m", [[], ["train", "gpu"]], signatures)
    with pytest.raises(ps.SurgeryError, match="one of these to --tags: '' and 'train,gpu'"):
        ps.load(folder, tags="serve")
    with pytest.raises(ps.SurgeryError, match=r"'double' and 'negate'. Pick one with --signature"):
        ps.freeze(folder)
    with pytest.raises(ps.SurgeryError, match="Did you mean 'double'"):
        ps.freeze(folder, tags="", signature="doubel")
    assert_close(run(ps.freeze(folder, tags="", signature="negate"), "b", {"a": X}), -X)
    assert_close(run(ps.freeze(folder, tags="gpu, train", outputs="x"), "x", {"in": X}), X * 2)


def test_keys_win_over_nodes_of_the_same_name(tmp_path):
    folder = v1_model(tmp_path / "m", [["serve"]], {"only": ({"x": "in"}, {"y": "x", "in": "y"})})
    assert_close(run(ps.freeze(folder, verify=True), ["y", "in"], {"x": X}), [X * 2, -X])


def test_one_key_for_an_input_and_an_output(tmp_path):
    folder = v1_model(tmp_path / "m", [["serve"]], {"only": ({"k": "in"}, {"k": "x"})})
    ps.freeze(folder, output=tmp_path / "frozen.pb", verify=True)
    assert_close(run(tmp_path / "frozen.pb", "k_1", {"k": X}), X * 2)
    assert ps.verify(folder, tmp_path / "frozen.pb")


def test_two_keys_for_one_input(tmp_path):
    folder = v1_model(tmp_path / "m", [["serve"]], {"only": ({"a": "in", "b": "in"}, {"out": "x"})})
    frozen = ps.freeze(folder)
    for key in ("a", "b"):
        assert_close(run(frozen, "out", {key: X}), X * 2)


def test_the_models_own_file_counts_as_an_input(tmp_path):
    with pytest.raises(ps.SurgeryError, match="is an input"):
        ps.freeze(scaling(tmp_path, 2.0), output=tmp_path / "saved_model.pb")


def test_the_file_alone_is_a_structure_and_a_folder_without_variables_is_damaged(tmp_path):
    shutil.rmtree(scaling(tmp_path, 2.0) / "variables")
    assert ps.convert(tmp_path / "saved_model.pb", output=tmp_path / "graph.pbtxt").variables
    with pytest.raises(ps.SurgeryError, match=r"lacks its \.index"):
        ps.optimize(tmp_path)
