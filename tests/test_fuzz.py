"""Whatever comes in, the only error is a SurgeryError. FUZZ_ROUNDS=2000 makes a longer run."""

import copy
import os
import random
from collections.abc import Mapping
from contextlib import suppress

import pytest
from google.protobuf import text_format
from google.protobuf.message import Message
from support import TESTDATA, build, function, graph_def_of, placeholder, tf

import protosurgeon as ps
from protosurgeon.runtime import session

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
NUMBERS = [0, 1, -1, -2, 2, 3, 7, 20, 21, 101, 2**31 - 1, -(2**31), 2**40, 2**62]
ODD_EDGES = ["", "^", ":", "x:", "x:-1", "x:99", "^x:0", "a/", "é"]
ODD_ATTRS = ["loc:@", "loc:@x", "NCHW", "VALID", "a:b:c"]
TEXTS = ODD_EDGES + ODD_ATTRS
OPS = """
    Const Identity IdentityN Switch Merge Enter Exit NextIteration While If PartitionedCall
    Placeholder Reshape Shape Pack Mul AddV2 Conv2D MatMul Transpose Fill VariableV2 Assign
    VarHandleOp ReadVariableOp NoOp Custom
"""
RECIPE = "remove_nodes(op=Identity) fold_constants fold_old_batch_norms"

VERBS = {
    "inspect": lambda model: str(ps.inspect(model, nodes="*")),
    "check": lambda model: [str(fault) for fault in ps.check(model)],
    "convert": lambda model: ps.convert(model, output="out.pbtxt"),
    "merge": lambda model: ps.merge([model, TESTDATA / "dec.pb"]),
    "ensemble": lambda model: ps.ensemble([model, model]),
    "extract": ps.extract,
    "freeze": ps.freeze,
    "unfreeze": ps.unfreeze,
    "optimize": lambda model: ps.optimize(model, inference=True, layout="nhwc", quantize="int8"),
    "transform": lambda model: ps.transform(model, RECIPE),
    "export": lambda model: ps.export(model, target="tf1.4", verify=False),
    "verify": lambda model: ps.verify(model, model),
    "diff": lambda model: str(ps.diff(model, TESTDATA / "a.pb")),
    "draw": ps.draw,
}


def functional():
    x = placeholder()
    doubled = function(lambda x: x * 2)(x)
    _, looped = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, tf.tanh(h)), (0, doubled))
    chosen = tf.cond(tf.reduce_sum(x) > 0, lambda: looped, lambda: -looped)
    tf.reshape(chosen, [tf.shape(x)[0], -1], name="y")


@pytest.fixture(scope="module")
def samples():
    return {
        "convolution": graph_def_of(TESTDATA / "a.pb"),
        "v1 loop": graph_def_of(TESTDATA / "dec.pb"),
        "functional": build(functional, v1_flow=False),
    }


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "RUN_TIMEOUT_SECONDS", 2)  # a mutated loop may never end


def messages_in(message):
    """Yields a message, and those inside it at any depth."""
    yield message
    for field, value in message.ListFields():
        if not field.message_type:
            continue
        if isinstance(value, Message):
            items = [value]
        elif isinstance(value, Mapping):
            items = [value[key] for key in sorted(value)]
        else:
            items = value
        for item in items:
            if isinstance(item, Message):
                yield from messages_in(item)


def odd_value(field, graph_def, rng):
    """Returns a value of a field's type that is likely to be wrong for it."""
    if field.name == "op":
        text = rng.choice(OPS.split())
    else:
        node_names = [node.name for node in graph_def.node] or ["x"]
        text = rng.choice(rng.choice([TEXTS, node_names]))
    number = rng.choice(NUMBERS)
    if field.type == field.TYPE_STRING:
        return text
    return text.encode() if field.type == field.TYPE_BYTES else number


def mutate_a_field(graph_def, rng):
    message = rng.choice([message for message in messages_in(graph_def) if message.ListFields()])
    field, value = rng.choice(message.ListFields())
    new = odd_value(field, graph_def, rng)
    with suppress(ValueError):  # a number that the field cannot hold
        if rng.random() < 0.15:
            message.ClearField(field.name)
        elif isinstance(value, Mapping):
            del value[rng.choice(sorted(value))]
        elif isinstance(value, Message):
            value.Clear()
        elif isinstance(value, str | bytes | int | float):
            setattr(message, field.name, new)
        elif field.message_type or rng.random() < 0.3:
            del value[rng.randrange(len(value))]
        else:
            value[rng.randrange(len(value))] = new


def answers(verb, argument):
    """Tells whether a verb gives an answer or refuses. Any other error fails the test."""
    try:
        verb(argument)
    except ps.SurgeryError:
        return False
    return True


@pytest.mark.parametrize("verb", VERBS)
def test_mutated_fields(verb, samples):
    outcomes = []
    for seed in range(ROUNDS):
        rng = random.Random(f"{verb} {seed}")
        sample = rng.choice(list(samples.values()))
        graph_def = tf.GraphDef.FromString(sample.SerializeToString())
        for _ in range(rng.randint(1, 2)):
            mutate_a_field(graph_def, rng)
        outcomes.append(answers(VERBS[verb], graph_def))
    assert any(outcomes)


def with_attr(sample, node, attr, value):
    """Loads a sample, with one attr replaced by an AttrValue in text form."""
    graph_def = copy.deepcopy(sample)
    (proto,) = [proto for proto in graph_def.node if proto.name == node]
    proto.attr[attr].CopyFrom(text_format.Parse(value, tf.AttrValue()))
    return ps.load(graph_def)


FLOAT64_FOR_INT32 = "tensor { dtype: DT_DOUBLE tensor_shape { dim { size: 1 } } int_val: 0 }"


@pytest.mark.parametrize(
    ("verb", "sample", "node", "attr", "value"),
    [
        ("export", "convolution", "conv/Conv2D", "dilations", "list {}"),
        ("export", "convolution", "conv/Conv2D", "dilations", f"list {{ i: [1, {2**40}, 1, 1] }}"),
        ("export", "convolution", "conv/FusedBatchNormV3", "epsilon", ""),
        ("verify", "functional", "strided_slice/stack", "value", FLOAT64_FOR_INT32),
        ("verify", "functional", "while", "parallel_iterations", f"i: {2**62}"),
        ("verify", "v1 loop", "while/Enter", "parallel_iterations", "i: 0"),
        ("verify", "v1 loop", "while/Enter", "is_constant", "b: true"),
    ],
)
def test_a_broken_attr_is_refused(verb, sample, node, attr, value, samples):
    model = with_attr(samples[sample], node, attr, value)
    with pytest.raises(ps.SurgeryError):
        VERBS[verb](model)


def test_diff_takes_a_constant_without_a_dtype(samples):
    model = with_attr(samples["v1 loop"], "while/Const", "dtype", "")
    assert answers(VERBS["diff"], model)


def mutated_bytes(graph_def, rng):
    """Returns a graph as binary or as text, with a few bytes changed or with its end cut off."""
    encodings = [graph_def.SerializeToString(deterministic=True), str(graph_def).encode()]
    data = rng.choice(encodings)
    start = rng.randrange(len(data))
    inserted = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
    removed = rng.choice([0, 1, 1, 1, 4, len(data)])
    return data[:start] + inserted + data[start + removed :]


@pytest.mark.parametrize("verb", ["inspect", "check", "merge", "optimize"])
def test_mutated_bytes(verb, samples, tmp_path):
    file = tmp_path / "model.pb"
    outcomes = set()
    for seed in range(ROUNDS):
        rng = random.Random(f"{verb} {seed}")
        sample = rng.choice(list(samples.values()))
        file.write_bytes(mutated_bytes(sample, rng))
        outcomes.add(answers(VERBS[verb], file))
    assert outcomes == {True, False}


PARSERS = {
    "names": lambda text: ps.extract(TESTDATA / "a.pb", outputs=text),
    "shapes": lambda text: ps.convert(TESTDATA / "a.pb", input_shape=f"image={text}"),
    "values": lambda text: ps.convert(TESTDATA / "dec.pb", set=f"z={text}"),
    "recipes": lambda text: ps.transform(TESTDATA / "a.pb", text),
}
RECIPE_WORDS = """
    remove_nodes op Identity strip_unused_nodes shape type name round_weights num_steps set_device
    3 -1
"""
PIECES = {
    "names": ["flat", "logits", *":^,/ 01-é٣\0"],
    "shapes": ["8,8,3", "9" * 19, *"?,[]- 1²"],
    "values": ["1e999", "true", "nan", *'[],." 1-{'],
    "recipes": [*RECIPE_WORDS.split(), *'(((===)))", '],
}
"""For each parser, the words and characters that its texts are made of."""


@pytest.mark.parametrize("parser", PARSERS)
def test_typed_text(parser):
    rng = random.Random(parser)
    outcomes = []
    for _ in range(ROUNDS * 4):
        text = "".join(rng.choices(PIECES[parser], k=rng.randint(0, 6)))
        outcomes.append(answers(PARSERS[parser], text))
    assert not all(outcomes)


@pytest.mark.parametrize(("verb", "kind"), [("verify", "true"), ("export", "while_cond")])
def test_a_function_that_lost_its_result(verb, kind, samples):
    graph_def = copy.deepcopy(samples["functional"])
    (broken,) = [one for one in graph_def.library.function if kind in one.signature.name]
    broken.signature.ClearField("output_arg")
    with pytest.raises(ps.SurgeryError, match="does not match the arguments and results"):
        VERBS[verb](graph_def)


def test_a_next_iteration_outside_a_loop(samples):
    model = ps.load(samples["functional"])
    model.graph["while/Identity_3"].op = "NextIteration"
    with pytest.raises(ps.SurgeryError, match="is not inside a while loop"):
        ps.export(model, target="litert", verify=False)
