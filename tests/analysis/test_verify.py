import numpy as np
import pytest
from support import (
    TESTDATA,
    build,
    function,
    is_runnable_graph,
    normal,
    placeholder,
    python,
    shared,
    tf,
    tf2,
)

import protosurgeon as ps
from protosurgeon.graph import renaming
from protosurgeon.surgery import wiring

W = normal(3, 3)


def network(head=tf.identity, weights=W, shape=(None, 3)):
    def body():
        hidden = tf.matmul(placeholder(shape=shape), tf.constant(weights, name="w"), name="hidden")
        tf.identity(head(hidden), name="y")

    return build(body)


def verdict(*arguments, **options):
    (only,) = ps.verify(*arguments, **options).outputs
    return only


def test_equal_graphs_match_and_the_error_is_measured():
    found = verdict(network(lambda h: h + 0.0), network(lambda h: h + 5e-5))
    assert (found.status, found.error) == ("match", pytest.approx(5e-5, rel=0.01))
    assert not ps.verify(network(lambda h: h + 0.0), network(lambda h: h + 5e-5), atol=1e-6, rtol=0)


def test_a_mismatch_names_the_first_node_that_diverges():
    found = verdict(
        network(lambda h: tf.exp(tf.tanh(h, name="act"))),
        network(lambda h: tf.exp(tf.sin(h, name="act"))),
    )
    assert (found.status, found.first_divergence) == ("mismatch", "act")


@pytest.mark.parametrize(
    "head", [lambda h: h[:, :1] * 1, lambda h: tf.cast(h, tf.float64), lambda h: h * np.nan]
)
def test_other_shapes_dtypes_and_nans_are_mismatches(head):
    assert verdict(network(), network(head)).status == "mismatch"


BLIND_HEADS = {
    "NaN": lambda h: tf.log(-1 - h * h),
    "saturated": lambda h: tf.nn.relu(h - 1000),
    "empty": lambda h: h[:0],
    "random": lambda h: tf.random.categorical(h, 1),
}


@pytest.mark.parametrize("head", BLIND_HEADS.values(), ids=BLIND_HEADS)
def test_an_output_that_shows_nothing_is_judged_further_up(head):
    assert verdict(network(head), network(head)).status == "upstream"
    wrong = verdict(network(head), network(head, W * 1.01))
    assert (wrong.status, wrong.first_divergence) == ("mismatch", "w")


@pytest.mark.parametrize("head", BLIND_HEADS.values(), ids=BLIND_HEADS)
def test_nothing_is_proved_where_nothing_further_up_corresponds(head):
    other = ps.load(network(head))
    other.graph.rename(
        {node.name: f"other/{node.name}" for node in other.graph if node.name not in "xy"}
    )
    verification = ps.verify(network(head), other)
    assert not verification
    assert "Nothing was proved" in str(verification)


def renamed(graph_def):
    model = ps.load(graph_def)
    model.graph.rename(
        {
            node.name: f"other/{node.name}"
            for node in model.graph
            if node.name not in ("x", "y", "hidden")
        }
    )
    return model


def test_tiny_values_are_held_to_their_own_scale():
    assert verdict(network(lambda h: h * 1e-9), network(lambda h: h * 1e-9)).status == "match"
    assert (
        verdict(network(lambda h: h * 1e-9), renamed(network(lambda h: h * -1e-9))).status
        == "mismatch"
    )


def test_a_weight_behind_the_last_witness_must_be_compared_too():
    a, b = (
        network(lambda h, w=w: tf.log(-1 - h * h) @ tf.constant(w, name="last")) for w in (W, -W)
    )
    assert (verdict(a, b).status, verdict(a, renamed(b)).status) == ("mismatch", "unproved")


def test_labels_and_lone_integers_get_further_trials():
    labels = [
        build(lambda w=w: tf.argmax(placeholder() @ w, 1, name="y"))
        for w in (W, W + normal(3, 3, seed=1) / 2)
    ]
    assert verdict(labels[0], renamed(labels[1])).status == "mismatch"
    powers = [
        network(lambda h, n=n: h * tf.cast(placeholder("k", (), "int32"), tf.float32) ** n)
        for n in (1, 2)
    ]
    assert verdict(*powers).status == "mismatch"


def test_pure_noise_proves_nothing():
    noise = build(lambda: tf.random.normal([3], name="y"))
    assert verdict(noise, noise).status == "unproved"


def test_a_difference_behind_a_random_op_is_found():
    a, b = (network(lambda h, gain=gain: h + tf.random.normal([3]) * gain) for gain in (1.0, 2.0))
    assert verdict(a, b).status == "mismatch"


def test_a_path_that_the_output_hides_is_compared_too():
    def graph(weights):
        return network(lambda h: tf.nn.relu(h - 1000) + placeholder("other"), weights)

    assert verdict(graph(W), graph(W)).status == "match"
    assert verdict(graph(W), graph(W * 2)).status == "mismatch"


def test_a_result_that_goes_wrong_on_its_second_run():
    def counting(h):
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        seen = table.lookup(np.int64(0))
        with tf.control_dependencies([table.insert(np.int64(0), seen + 1)]):
            return h + seen

    assert verdict(network(), network(counting)).status == "mismatch"


@pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["graph", "function"])
def test_generated_inputs_suit_their_use(wrap):
    def body(with_extras):
        y = wrap(lambda ids: tf.gather(normal(3, 5), ids))(placeholder("ids", (None, 50), "int32"))
        if with_extras:
            y = tf.nn.dropout(y, keep_prob=placeholder("p", None))
            y = tf.cond(placeholder("training", (), "bool"), lambda: y * 2, lambda: y)
        tf.identity(tf.ensure_shape(y, (7, 50, 5)), name="y")

    assert (
        verdict(build(lambda: body(True)), build(lambda: body(False)), batch_size=7).status
        == "match"
    )


def test_an_unknown_rank_is_read_off_the_first_layer():
    graph_def = build(
        lambda: tf.nn.conv2d(placeholder(shape=None), normal(11, 11, 5, 2), 1, "VALID", name="y")
    )
    assert verdict(graph_def, graph_def).status == "match"


def test_feeds_reach_what_generated_inputs_do_not(tmp_path):
    a, b = network(), network(lambda h: tf.minimum(h, 500))
    np.savez(tmp_path / "x.npz", x=normal(4, 3) * 1e4)
    assert ps.verify(a, b)
    assert not ps.verify(a, b, feeds=tmp_path / "x.npz")
    with pytest.raises(ps.SurgeryError, match="no input 'z'"):
        ps.verify(a, b, feeds={"z": 1})
    with pytest.raises(ps.SurgeryError, match=r"has shape \[\?,3\]"):
        ps.verify(a, b, feeds={"x": normal(2, 2)})


def test_set_and_input_shape_apply_to_the_reference():
    reference = network(lambda h: h * placeholder("gain", ()), shape=(1, 3))
    result = network(lambda h: h * 3, shape=(5, 3))
    assert ps.verify(reference, result, set={"gain": 3}, input_shape=["x=5,3"])
    assert not ps.verify(reference, result, set=["gain=4"], input_shape=["x=5,3"])


def test_a_constant_in_the_result_is_not_hidden_by_feeding_it():
    reference = network(lambda h: h * placeholder("gain", ()))
    result = network(lambda h: h * tf.constant(3.0, name="gain"))
    assert not ps.verify(reference, result, set={"gain": 4})


def test_lone_inputs_and_outputs_pair_up_whatever_their_names():
    other = ps.load(network())
    other.graph.rename({"x": "input", "y": "output"})
    assert ps.verify(network(), other)
    assert ps.verify(network(), other, inputs="x=input", outputs="y=output")


def test_only_what_the_outputs_need_is_run():
    graph_def = network()
    graph_def.node.add(name="training_only", op="Mine", input=["y"])
    assert ps.verify(graph_def, network(), outputs="y")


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


def test_a_result_that_cannot_run_is_a_mismatch_and_a_reference_a_refusal():
    failing = network(lambda h: tf.check_numerics(h * np.nan, "boom"))
    assert "boom" in verdict(network(), failing).detail
    with pytest.raises(ps.RunError, match=r"boom.*--feeds"):
        ps.verify(failing, network())


def test_merge_verify_catches_parts_that_interfere(monkeypatch, tmp_path):
    monkeypatch.setattr(renaming.Scoping, "frame", lambda self, name: name)
    with pytest.raises(ps.VerificationError, match="LoopCond"):
        ps.merge([TESTDATA / "dec.pb"] * 2, verify=True, output=tmp_path / "m.pb")
    assert not (tmp_path / "m.pb").exists()


def test_merge_verify_catches_a_wrong_connection(monkeypatch):
    monkeypatch.setattr(wiring, "behind", lambda tensor, place: tensor.node.graph["a/dense/MatMul"])
    with pytest.raises(ps.VerificationError, match="differ"):
        ps.merge([TESTDATA / "a.pb", TESTDATA / "dec.pb"], connect="dec/z=a/logits", verify=True)


@shared("corpus", is_runnable_graph)
def test_real_merges_verify(case):
    feeds, outputs = (
        case.feeds("a/") | case.feeds("b/"),
        [f"{s}/{name}" for s in "ab" for name in case.outputs],
    )
    graph = ps.load(case.model).graph
    feeds = {name: value for name, value in feeds.items() if graph[name[2:]].op != "Const"}
    assert ps.merge(
        {"a": case.model, "b": case.model}, outputs=outputs, feeds=feeds, verify=True
    ).verification


def test_a_sample_that_repeats_by_chance_still_counts_as_random():
    def make():
        logits = tf.add(tf.tanh(placeholder()), [30.0, 0.0, 0.0], name="logits")
        tf.identity(tf.random.categorical(logits, 1), name="action")

    (verdict,) = ps.verify(build(make), build(make), outputs="action").outputs
    assert verdict.status == "upstream"
    assert "It is random" in str(ps.verify(build(make), build(make), outputs="action"))


def test_a_value_that_is_finite_on_one_side_only_has_no_error_to_show():
    capped = lambda limit: build(lambda: tf.add(placeholder(), [0, 0, limit], name="y"))
    (verdict,) = ps.verify(capped(np.inf), capped(3e38)).outputs
    assert (verdict.status, verdict.error) == ("mismatch", None)


def ids():
    return placeholder("ids", [None, 4], "int32")


def embedded(rows):
    return tf.gather(normal(1000, 2) * (np.arange(1000) < rows)[:, None], ids())


HIDDEN = {
    "the true branch": lambda other: tf.cond(
        placeholder("wide", (), "bool"), lambda: tf.constant(2.0 + other), lambda: 1.0
    ),
    "a default": lambda other: (
        placeholder() / tf.placeholder_with_default(1.0 + other, [], name="temperature")
    ),
    "the last rows of a table": lambda other: embedded(999 if other else 1000),
    "a mask on padding": lambda other: (
        tf.gather(normal(9), i := ids()) * tf.cast(i >= int(other), tf.float32)
    ),
}


@pytest.mark.parametrize("compute", HIDDEN.values(), ids=HIDDEN)
def test_differences_that_plain_inputs_would_hide(compute):
    ours, theirs = (build(lambda: tf.identity(compute(other), name="y")) for other in (False, True))
    assert ps.verify(ours, ours, outputs="y")
    assert "mismatch" in [
        verdict.status for verdict in ps.verify(ours, theirs, outputs="y").outputs
    ]


def test_every_port_of_an_output_node_is_compared():
    def best(reverse):
        return build(lambda: tf.math.top_k(placeholder()[:, :: -1 if reverse else 1], 2, name="y"))

    assert [
        verdict.output for verdict in ps.verify(best(False), best(False), outputs="y").outputs
    ] == ["y"]
    assert [(v.output, v.status) for v in ps.verify(best(False), best(True), outputs="y").outputs][
        1:
    ] == [("y:1", "mismatch")]


def test_one_wrong_value_in_a_large_weight():
    def wide(weights):
        return build(lambda: tf.matmul(placeholder(), weights, name="y"))

    weights = normal(3, 40_000)
    other = weights.copy()
    other[2, -1] += 1
    assert ps.verify(wide(weights), wide(weights))
    assert ps.verify(wide(weights), wide(other)).outputs[0].first_divergence == "y/b"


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


def test_sixteen_bit_floats_may_differ_by_their_rounding():
    def scaled(factor):
        return network(lambda hidden: tf.cast(hidden * factor, tf.float16))

    assert ps.verify(scaled(1.0), scaled(1.001))
    assert not ps.verify(scaled(1.0), scaled(1.001), rtol=0)
    assert not ps.verify(scaled(1.0), scaled(1.005))
