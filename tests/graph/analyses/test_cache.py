"""After any series of edits, the index and the analyses equal those of a fresh copy."""

import random
from contextlib import suppress

import pytest
from hostile_graphs import calling
from support import build, function, placeholder, tf

import protosurgeon as ps
from protosurgeon.ops import shapes


def random_edit(graph, rng):
    nodes = list(graph)
    node = rng.choice(nodes)
    other = rng.choice(nodes)
    earlier = rng.choice(graph.upstream(node))
    scope = f"s{rng.randrange(3)}"
    edits = [
        lambda: graph.add("AddN", node, other, node),
        lambda: graph.add("Split", 0, node, num_split=2),
        lambda: graph.insert_after(node, "Mul", 2),
        lambda: graph.insert_after(node, "ExpandDims", 0),
        lambda: graph.bypass(node),
        lambda: graph.remove(node),
        lambda: graph.rename({node.name: other.name, other.name: node.name}),
        lambda: graph.rename({node.name: f"{scope}/n{rng.randrange(99)}"}),
        lambda: graph.move_scope(scope, f"s{rng.randrange(3)}"),
        lambda: graph.collapse(scope, "Custom"),
        lambda: graph.replace(node, earlier),
        lambda: graph.replace(node, other),
        lambda: node.set_input(0, earlier),
        lambda: node.set_input(-1, other),
        lambda: setattr(node, "controls", [earlier]),
        lambda: node.become("Neg", node.inputs[:1]),
        lambda: node.become("Print", node.inputs[:1]),
        lambda: node.become_constant([1.0] * rng.randrange(3)),
        lambda: node.attrs.update(_class=[f"loc:@{other.name}"]),
        lambda: graph.prune(*rng.choices(nodes, k=4 * len(nodes))),
    ]
    rng.choice(edits)()


def sums():
    rng = random.Random(0)
    tensors = [placeholder()]
    for _ in range(12):
        tensors.append(tf.add(*rng.choices(tensors, k=2)))


def conds():
    x = placeholder()
    first = placeholder("first", [], "bool")
    second = placeholder("second", [], "bool")
    y = tf.cond(first, lambda: tf.cond(second, lambda: -x, lambda: x * x), lambda: tf.sin(x))
    tf.reshape(tf.cond(first, lambda: y + 1, lambda: y), [tf.shape(x)[0], 3, 1])


def loop():
    x = placeholder()
    _, y = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h) * x), (0, x))
    tf.reduce_sum(y, 1)


def derived_facts(graph):
    """Returns all that the index and the analyses say, by names."""
    analyses = graph.analyses
    facts = {"names": {name: node.name for name, node in graph.index.named.items()}}
    for name, nodes in graph.index.mentions.items():
        facts["mentions", name] = {node.name: is_input for node, is_input in nodes.items()}
    for node in graph:
        facts["effects", node.name] = analyses.effects_upstream[node]
        for tensor in node.outputs:
            frames, gates = analyses.places[tensor]
            facts["place", tensor.name] = (
                frames,
                {(gate.predicate.name, gate.port) for gate in gates},
            )
            facts["shape", tensor.name] = tensor.shape, analyses.proven_shapes[tensor]
            facts["uses", tensor.name] = {(one.name, index) for one, index in tensor.uses}
    return facts


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("make", [sums, conds, loop])
def test_random_edits_leave_no_stale_fact_and_no_dangling_edge(make, seed):
    rng = random.Random(seed)
    model = ps.load(build(make))
    graph = model.graph
    done = 0
    for _ in range(100):
        with suppress(ps.SurgeryError):
            random_edit(graph, rng)
            done += 1
        if not len(graph):
            graph.constant(1.0)
        faults = [fault.kind for fault in ps.check(model)]
        assert not [kind for kind in faults if "dangling" in kind or kind == "cycle"]
        if rng.random() < 0.5:  # so that several edits are pending at times
            assert derived_facts(graph) == derived_facts(graph.copy())
    assert done > 25


def test_each_shape_is_derived_once_even_between_edits(monkeypatch):
    graph = ps.Graph()
    nodes = [graph.add("Placeholder", dtype="float32", shape=[None, 2])]
    for _ in range(500):
        nodes.append(graph.add("Tanh", nodes[-1]))
    analysis = graph.analyses.shapes
    derive = analysis.derive
    derived = []
    monkeypatch.setattr(analysis, "derive", lambda node: derived.append(node) or derive(node))

    assert {node.output.shape for node in graph} == {(None, 2)}
    assert len(derived) == len(nodes)
    for node in nodes[1:]:
        node.op = "Relu"
        assert nodes[-1].output.shape == (None, 2)
    assert len(derived) < 3 * len(nodes)


def test_declaring_a_constant_an_input_makes_its_value_unknown():
    model = ps.load(build(lambda: tf.reshape(placeholder(), tf.constant([3, 2], name="s"), "y")))
    assert model.graph["y"].output.shape == (3, 2)
    model.inputs["sizes"] = "s"
    assert model.graph["y"].output.shape == (None, None)


def test_a_side_effect_that_is_added_to_a_body_is_seen_at_its_call():
    graph = ps.load(build(lambda: function(tf.negative)(placeholder()))).graph
    call = graph["PartitionedCall"]
    assert not graph.analyses.effects.matters(call.proto)
    assert not graph.analyses.effects_upstream[call]
    (called,) = graph.library.values()
    called.body["Neg"].op = "Print"
    assert graph.analyses.effects.matters(call.proto)
    assert graph.analyses.effects_upstream[call]


def test_a_side_effect_is_seen_through_calls_that_nobody_asked_about():
    graph = ps.load(calling([[1], [2], []])).graph
    assert not graph.analyses.effects_upstream[graph["y"]]
    graph.library["f2"].body["sine"].op = "Print"
    assert graph.analyses.effects_upstream[graph["y"]]


def test_asking_about_each_of_many_nested_calls_reads_each_function_once(monkeypatch):
    depth = 50
    graph = ps.load(calling([*([index + 1] for index in range(depth)), []])).graph
    bodies = graph.with_bodies()
    callees = graph.library.callees
    read = []
    monkeypatch.setattr(graph.library, "callees", lambda one: read.append(one) or callees(one))
    for body in bodies:
        assert not any(body.analyses.effects_upstream[node] for node in body)
    assert len(read) == depth + 1


def test_an_input_that_no_longer_dangles_is_followed():
    graph = ps.load(build(lambda: tf.negative(placeholder(), name="y"))).graph
    with graph["y"].editing() as proto:
        proto.input[0] = "later"
    assert graph["y"].output.shape is None
    graph.constant([1.0, 2.0], name="later")
    assert graph["y"].output.shape == (2,)


def with_recorded_shapes():
    x = placeholder()
    y = tf.cond(x[0, 0] > 0, lambda: function(tf.sin)(x), lambda: -x)
    tf.identity(tf.tanh(y), name="y")


def annotated():
    return ps.infer_shapes(build(with_recorded_shapes, v1_flow=False))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("make", [sums, conds, loop, None])
def test_a_failed_transaction_undoes_random_edits(make, seed):
    rng = random.Random(seed)
    graph = (ps.load(build(make)) if make else annotated()).graph
    changed = 0
    for _ in range(20):
        before = graph.to_graph_def()
        nodes = list(graph)
        with suppress(ZeroDivisionError), graph.transaction():
            for _ in range(6):
                with suppress(ps.SurgeryError):
                    random_edit(graph, rng)
                if not len(graph):
                    break
                if rng.random() < 0.3:
                    derived_facts(graph)
            if graph.to_graph_def() != before:
                changed += 1
            raise ZeroDivisionError
        fresh = derived_facts(graph.copy())
        cached = derived_facts(graph)
        assert cached.keys() == fresh.keys()
        for key, fact in cached.items():
            if make is loop and key[0] == "shape":
                # A shape that an edit has widened all around a loop supports itself.
                assert all(map(shapes.implies, fresh[key], fact))
            else:
                assert fact == fresh[key]
        assert list(graph) == nodes
        assert graph.to_graph_def() == before
    assert changed > 10
