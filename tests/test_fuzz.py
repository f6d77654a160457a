"""Whatever comes in, the only error is a SurgeryError. FUZZ_ROUNDS=2000 makes a longer run."""

import os
import random
from contextlib import suppress

import pytest
from support import TESTDATA, build, function, graph_def_of, placeholder, tf

import protosurgeon as ps
from protosurgeon.runtime import session

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
NUMBERS = [0, 1, -1, -2, 2, 3, 7, 20, 21, 101, 2**31 - 1, -(2**31), 2**40, 2**62]
TEXTS = [
    "",
    "^",
    ":",
    "x:",
    "x:-1",
    "x:99",
    "^x:0",
    "a/",
    "é",
    "loc:@",
    "loc:@x",
    "NCHW",
    "VALID",
    "a:b:c",
]
OPS = "Const Identity IdentityN Switch Merge Enter Exit NextIteration While If PartitionedCall Placeholder Reshape "
OPS += "Shape Pack Mul AddV2 Conv2D MatMul Transpose Fill VariableV2 Assign VarHandleOp ReadVariableOp NoOp Custom"

VERBS = {
    "inspect": lambda model: str(ps.inspect(model, nodes="*")),
    "check": lambda model: list(map(str, ps.check(model))),
    "convert": lambda model: ps.convert(model, output="out.pbtxt"),
    "merge": lambda model: ps.merge([model, TESTDATA / "dec.pb"]),
    "ensemble": lambda model: ps.ensemble([model, model]),
    "extract": ps.extract,
    "freeze": ps.freeze,
    "unfreeze": ps.unfreeze,
    "optimize": lambda model: ps.optimize(model, inference=True, layout="nhwc", quantize="int8"),
    "transform": lambda model: ps.transform(
        model, "remove_nodes(op=Identity) fold_constants fold_old_batch_norms"
    ),
    "export": lambda model: ps.export(model, target="tf1.4", verify=False),
    "verify": lambda model: ps.verify(model, model),
    "diff": lambda model: str(ps.diff(model, TESTDATA / "a.pb")),
    "draw": ps.draw,
}


@pytest.fixture(scope="module")
def samples():
    def functional():
        x = placeholder()
        doubled = function(lambda x: x * 2)(x)
        _, looped = tf.while_loop(
            lambda i, _: i < 2, lambda i, h: (i + 1, tf.tanh(h)), (0, doubled)
        )
        chosen = tf.cond(tf.reduce_sum(x) > 0, lambda: looped, lambda: -looped)
        tf.reshape(chosen, [tf.shape(x)[0], -1], name="y")

    return [
        graph_def_of(TESTDATA / "a.pb"),
        graph_def_of(TESTDATA / "dec.pb"),
        build(functional, v1_flow=False),
    ]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "RUN_TIMEOUT_SECONDS", 2)  # a mutated loop may never end


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            is_one, is_map = hasattr(value, "ListFields"), hasattr(value, "items")
            inner = (
                [value] if is_one else [value[key] for key in sorted(value)] if is_map else value
            )
            for item in inner:
                yield from messages_in(item) if hasattr(item, "ListFields") else ()


def mutate_a_field(graph_def, rng):
    message = rng.choice([message for message in messages_in(graph_def) if message.ListFields()])
    field, value = rng.choice(message.ListFields())
    names = [node.name for node in graph_def.node] or ["x"]
    text = rng.choice(OPS.split() if field.name == "op" else rng.choice([TEXTS, names]))
    new = {field.TYPE_STRING: text, field.TYPE_BYTES: text.encode()}.get(
        field.type, rng.choice(NUMBERS)
    )
    with suppress(ValueError):  # a number that the field cannot hold
        if rng.random() < 0.15:
            message.ClearField(field.name)
        elif hasattr(value, "items"):
            del value[rng.choice(sorted(value))]
        elif hasattr(value, "ListFields"):
            value.Clear()
        elif not hasattr(value, "append"):
            setattr(message, field.name, new)
        elif field.message_type or rng.random() < 0.3:
            del value[rng.randrange(len(value))]
        else:
            value[rng.randrange(len(value))] = new


def survives(verb, *arguments, **options):
    """Whether it answered. A refusal is fine too, and anything else fails the test."""
    with suppress(ps.SurgeryError):
        verb(*arguments, **options)
        return True
    return False


@pytest.mark.parametrize("verb", VERBS)
def test_mutated_fields(verb, samples):
    answers = 0
    for seed in range(ROUNDS):
        rng = random.Random(f"{verb} {seed}")
        graph_def = tf.GraphDef.FromString(rng.choice(samples).SerializeToString())
        for _ in range(rng.randint(1, 2)):
            mutate_a_field(graph_def, rng)
        answers += survives(VERBS[verb], graph_def)
    assert answers


@pytest.mark.parametrize(
    ("verb", "sample", "node", "mutate"),
    [
        ("export", 0, "conv/Conv2D", lambda attr: attr["dilations"].list.Clear()),
        ("export", 0, "conv/Conv2D", lambda attr: attr["dilations"].list.i.__setitem__(1, 2**40)),
        ("export", 0, "conv/FusedBatchNormV3", lambda attr: attr["epsilon"].Clear()),
        (
            "verify",
            2,
            "strided_slice/stack",
            lambda attr: setattr(attr["value"].tensor, "dtype", 2),
        ),
        ("verify", 1, "while/Enter", lambda attr: setattr(attr["parallel_iterations"], "i", 0)),
        ("verify", 2, "while", lambda attr: setattr(attr["parallel_iterations"], "i", 2**62)),
        ("verify", 1, "while/Enter", lambda attr: setattr(attr["is_constant"], "b", True)),
        ("diff", 1, "while/Const", lambda attr: attr["dtype"].Clear()),
    ],
)
def test_what_the_long_run_found(verb, sample, node, mutate, samples):
    model = ps.load(samples[sample])
    mutate(model.graph[node].proto.attr)
    assert survives(VERBS[verb], model) == (verb == "diff")


@pytest.mark.parametrize("verb", ["inspect", "check", "merge", "optimize"])
def test_mutated_bytes(verb, samples, tmp_path):
    answers, file = 0, tmp_path / "model.pb"
    for seed in range(ROUNDS):
        rng = random.Random(f"{verb} {seed}")
        sample = rng.choice(samples)
        data = bytearray(
            rng.choice([sample.SerializeToString(deterministic=True), str(sample).encode()])
        )
        start = rng.randrange(len(data))
        data[start : start + rng.choice([0, 1, 1, 1, 4, len(data)])] = rng.randbytes(
            rng.choice([0, 1, 1, 1, 4])
        )
        file.write_bytes(data)
        answers += survives(VERBS[verb], file)
    assert 0 < answers < ROUNDS


TRANSFORM_WORDS = "remove_nodes op Identity strip_unused_nodes shape type name round_weights num_steps set_device 3 -1"
PARSERS = {
    "names": (
        lambda text: ps.extract(TESTDATA / "a.pb", outputs=text),
        ["flat", "logits", *":^,/ 01-é٣\0"],
    ),
    "shapes": (
        lambda text: ps.convert(TESTDATA / "a.pb", input_shape=f"image={text}"),
        ["8,8,3", "9" * 19, *"?,[]- 1²"],
    ),
    "values": (
        lambda text: ps.convert(TESTDATA / "dec.pb", set=f"z={text}"),
        ["1e999", "true", "nan", *'[],." 1-{'],
    ),
    "recipes": (
        lambda text: ps.transform(TESTDATA / "a.pb", text),
        [*TRANSFORM_WORDS.split(), *'(((===)))", '],
    ),
}


@pytest.mark.parametrize("parser", PARSERS)
def test_typed_text(parser):
    parse, pieces = PARSERS[parser]
    rng = random.Random(parser)
    texts = ["".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in range(ROUNDS * 4)]
    assert not all([survives(parse, text) for text in texts])  # noqa: C419 (every text must be tried)


@pytest.mark.parametrize(("verb", "kind"), [("verify", "true"), ("export", "while_cond")])
def test_a_function_that_lost_its_result(verb, kind, samples):
    graph_def = tf.GraphDef.FromString(samples[2].SerializeToString())
    next(
        one for one in graph_def.library.function if kind in one.signature.name
    ).signature.ClearField("output_arg")
    with pytest.raises(ps.SurgeryError, match="does not fit the arguments and results"):
        VERBS[verb](graph_def)


def test_a_next_iteration_outside_a_loop(samples):
    model = ps.load(samples[2])
    model.graph["while/Identity_3"].op = "NextIteration"
    with pytest.raises(ps.SurgeryError, match="lies in no loop"):
        ps.export(model, target="litert", verify=False)
