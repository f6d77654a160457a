"""Plants faults in the shared models, and counts how many of them `verify` finds.

    python benchmarks/mutations.py [--seed N] [--faults N] [GLOB...]

A glob picks folders under ../shared, such as `corpus/unity*`. A fault counts only if plain
TensorFlow shows that it matters: it changes an output by over 1% on the model's recorded feeds or
on a photograph, or in another batch size. Every other fault is planted in the optimized model with
all its inner nodes renamed, so that `verify` cannot lean on names.
"""

import argparse
import json
import random
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

import protosurgeon as ps

SHARED = Path(__file__).resolve().parent.parent.parent / "shared"
CHANGE_THAT_MATTERS = 0.01
ATTEMPTS_FOR_EACH_FAULT = 8
TIMES_AS_LONG_AS_THE_SOURCE = 3
PHOTOGRAPHS = ("astronaut.jpg", "cat.jpg")

OP_FAMILIES = [
    ["Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "Tanh", "Sigmoid"],
    ["Add", "Sub", "Mul", "Maximum", "Minimum", "RealDiv", "SquaredDifference"],
    ["AddV2", "Sub", "Maximum"],
    ["Greater", "GreaterEqual", "Less", "LessEqual"],
    ["Equal", "NotEqual"],
    ["LogicalAnd", "LogicalOr"],
    ["Floor", "Ceil", "Round"],
    ["FloorDiv", "TruncateDiv", "FloorMod"],
    ["Sum", "Mean", "Max", "Min", "Prod"],
    ["Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Square", "Abs", "Neg"],
    ["Softmax", "LogSoftmax"],
    ["ArgMax", "ArgMin"],
    ["All", "Any"],
    ["ZerosLike", "OnesLike"],
]
POOLS = {"MaxPool": "AvgPool", "AvgPool": "MaxPool"}
PADDINGS = {b"SAME": b"VALID", b"VALID": b"SAME", b"REFLECT": b"SYMMETRIC"}


class Subject(NamedTuple):
    """A frozen model, and plausible inputs for it."""

    name: str
    graph_def: tf.GraphDef
    inputs: list
    outputs: list
    samples: list


class Finding(NamedTuple):
    model: str
    kind: str
    node: str
    outcome: str
    """One of `differs`, `unproved`, `refused` and `missed`."""


def swap_op(node, rng):
    others = [op for family in OP_FAMILIES if node.op in family for op in family if op != node.op]
    if node.op in POOLS:
        others = [POOLS[node.op]]
        node.attr.pop("explicit_paddings", None)
    if others:
        node.op = rng.choice(others)
    return bool(others)


def change_attr(node, rng):
    keys = sorted(key for key in node.attr if not key.startswith("_") and key != "N")
    rng.shuffle(keys)
    for key in keys:
        attr = node.attr[key]
        kind = attr.WhichOneof("value")
        if kind == "b":
            attr.b = not attr.b
        elif kind == "f":
            attr.f = attr.f * rng.choice([0.1, 2, 100]) or 0.1
        elif kind == "i":
            attr.i ^= rng.choice([1, 2])
        elif kind == "s" and attr.s in PADDINGS:
            attr.s = PADDINGS[attr.s]
        elif kind == "list" and len(attr.list.i) == 4:
            attr.list.i[rng.choice([1, 2])] += 1
        else:
            continue
        return True
    return False


def constant_of(node, kinds):
    """Returns a copy of a constant's value if it is of one of these numpy kinds, or else None."""
    if node.op != "Const" or node.attr["dtype"].type == tf.variant:
        return None
    value = tf.make_ndarray(node.attr["value"].tensor)
    return value.copy() if value.size and value.dtype.kind in kinds else None


def set_constant(node, value):
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, node.attr["dtype"].type))


def scale_floats(node, rng):
    value = constant_of(node, "f")
    if value is not None:
        set_constant(node, value * rng.choice([1.02, 1.1, 0.5, -1, 0, 3]))
    return value is not None


def change_one_float(node, rng):
    value = constant_of(node, "f")
    if value is not None:
        value.flat[rng.randrange(value.size)] += rng.choice([0.05, 0.5, -1])
        set_constant(node, value)
    return value is not None


def change_one_integer(node, rng):
    value = constant_of(node, "i")
    if value is not None:
        value.flat[rng.randrange(value.size)] += rng.choice([1, -1])
        set_constant(node, value)
    return value is not None


def swap_inputs(node, rng):
    data = [index for index, edge in enumerate(node.input) if not edge.startswith("^")]
    if len(data) < 2:
        return False
    first, second = rng.sample(data, 2)
    edge = node.input[first]
    node.input[first] = node.input[second]
    node.input[second] = edge
    return True


def skip_op(node, rng):
    if "T" not in node.attr or not node.input or node.op in ("Identity", "Switch", "Merge"):
        return False
    dtype = node.attr["T"].type
    node.op = "Identity"
    del node.input[1:]
    node.ClearField("attr")
    node.attr["T"].type = dtype
    return True


def swap_branches(node, rng):
    if node.op in ("Select", "SelectV2"):
        node.input[1:3] = [node.input[2], node.input[1]]
    elif node.op in ("If", "StatelessIf"):
        then_name = node.attr["then_branch"].func.name
        node.attr["then_branch"].func.name = node.attr["else_branch"].func.name
        node.attr["else_branch"].func.name = then_name
    elif node.op in ("Greater", "Less", "GreaterEqual", "LessEqual"):
        node.input[:2] = [node.input[1], node.input[0]]
    else:
        return False
    return True


def fix_batch(node, rng):
    """Puts a batch size where an input or a Reshape leaves it open."""
    batch = rng.choice([1, 2])
    if node.op == "Placeholder":
        dims = node.attr["shape"].shape.dim
        is_open = len(dims) > 0 and dims[0].size == -1
        if is_open:
            dims[0].size = batch
        return is_open
    value = constant_of(node, "i")
    is_open = value is not None and value.ndim == 1 and value.size > 1 and value[0] == -1
    if is_open:
        value[0] = batch
        set_constant(node, value)
    return is_open


KINDS = [
    swap_op,
    change_attr,
    scale_floats,
    change_one_float,
    change_one_integer,
    swap_inputs,
    skip_op,
    swap_branches,
    fix_batch,
]


def plant(graph_def, rng):
    """Returns a copy with one fault, the kind of the fault and the name of its node."""
    mutant = tf.GraphDef()
    mutant.CopyFrom(graph_def)
    nodes = [*mutant.node, *(node for one in mutant.library.function for node in one.node_def)]
    for node in nodes:
        node.attr.pop("_output_shapes", None)
    rng.shuffle(nodes)
    for kind in rng.sample(KINDS, len(KINDS)):
        for node in nodes:
            if kind(node, rng):
                return mutant, kind.__name__, node.name
    return mutant, "none", ""


def run(graph_def, subject, seconds=0):
    """Returns the outputs for each sample, or None for a sample that the graph refuses.

    A graph that takes over so many seconds has an endless loop, and counts as refusing all.
    """
    config = tf.ConfigProto(operation_timeout_in_ms=int(1000 * seconds), allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    results = []
    with tf.Graph().as_default():
        try:
            tf.import_graph_def(graph_def, name="")
        except (ValueError, tf.errors.OpError):
            return [None for _ in subject.samples]
        with tf.Session(config=config) as session:
            for sample in subject.samples:
                try:
                    feeds = dict(zip(subject.inputs, sample, strict=True))
                    results.append(session.run(subject.outputs, feeds))
                except tf.errors.DeadlineExceededError:
                    return [None for _ in subject.samples]
                except (ValueError, tf.errors.OpError):
                    results.append(None)
    return results


def has_changed(expected, actual):
    expected = np.asarray(expected)
    actual = np.asarray(actual)
    if expected.shape != actual.shape:
        return True
    if not expected.size:
        return False
    if expected.dtype.kind != "f":
        return np.mean(expected != actual) > CHANGE_THAT_MATTERS
    is_finite = np.isfinite(expected)
    limit = CHANGE_THAT_MATTERS * np.abs(expected[is_finite]).max(initial=0)
    return not (np.abs(expected - actual)[is_finite] <= limit).all()


def matters(expected, actual):
    """Tells whether a mutant runs on some sample, and is wrong on one or refuses one."""
    runs = [(ours, theirs) for ours, theirs in zip(expected, actual, strict=True) if ours]
    if not any(theirs for _, theirs in runs):
        return False
    return any(theirs is None or any(map(has_changed, ours, theirs)) for ours, theirs in runs)


def disguised(subject):
    """Returns the optimized graph, with new names for all but its inputs and outputs."""
    model = ps.optimize(subject.graph_def, inputs=subject.inputs, outputs=subject.outputs)
    ends = {name.partition(":")[0] for name in (*subject.inputs, *subject.outputs)}
    inner = [node.name for node in model.graph if node.name not in ends]
    model.graph.rename({name: f"node_{index}" for index, name in enumerate(inner)})
    return model.graph.to_graph_def()


def outcome_of(subject, mutant, seed):
    try:
        verification = ps.verify(
            subject.graph_def, mutant, inputs=subject.inputs, outputs=subject.outputs, seed=seed
        )
    except ps.SurgeryError:
        return "refused"
    if verification.differs:
        return "differs"
    return "missed" if verification else "unproved"


def findings(subject, faults, seed):
    """Yields what `verify` says to each of some faults that matter."""
    start = time.monotonic()
    expected = run(subject.graph_def, subject)
    seconds = 0.5 + TIMES_AS_LONG_AS_THE_SOURCE * (time.monotonic() - start)
    bases = [subject.graph_def, disguised(subject)]
    if matters(expected, run(bases[1], subject)):
        bases.pop()  # The model is random, or rounding alone moves it too far to tell.
    if matters(expected, run(subject.graph_def, subject)):
        return
    rng = random.Random(f"{seed} {subject.name}")
    planted = set()
    for _ in range(faults * ATTEMPTS_FOR_EACH_FAULT):
        mutant, kind, node = plant(bases[(len(planted) + seed) % len(bases)], rng)
        if (kind, node) not in planted and matters(expected, run(mutant, subject, seconds)):
            planted.add((kind, node))
            yield Finding(subject.name, kind, node, outcome_of(subject, mutant, seed))
        if len(planted) == faults:
            return


def in_other_batches(sample):
    """Returns the sample with its first row alone, and with its rows three times over."""
    return [
        [value[:1] if value.ndim else value for value in sample],
        [np.concatenate([value] * 3) if value.ndim else value for value in sample],
    ]


def photograph(name, facts):
    image = tf.io.decode_jpeg((SHARED / "production/photos" / name).read_bytes(), 3)
    pixels = tf.image.resize(image, [facts["size"]] * 2).numpy()
    black, white = facts["range"]
    return (black + pixels * (white - black) / 255).astype(facts["dtype"])[None]


def load_subject(folder):
    """Returns the subject in a shared folder, or None unless it holds a graph that runs."""
    facts = json.loads((folder / "case.json").read_text())
    outputs = [name if ":" in name else f"{name}:0" for name in facts["outputs"]]
    if "input" in facts:
        inputs = [f"{facts['input']}:0"]
        samples = [[photograph(name, facts)] for name in PHOTOGRAPHS]
    elif facts["kind"] == "graph" and facts["runs"] and facts["inputs"]:
        inputs = [name if ":" in name else f"{name}:0" for name in facts["inputs"]]
        arrays = np.load(folder / "feeds.npz")
        sample = [arrays[f"in{index}"] for index in range(len(inputs))]
        sample = [value.astype(object) if value.dtype.kind == "S" else value for value in sample]
        samples = [sample, *in_other_batches(sample)]
    else:
        return None
    source = ps.extract(folder / facts["model"], inputs=inputs, outputs=outputs)
    return Subject(folder.name, source.graph.to_graph_def(), inputs, outputs, samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("globs", nargs="*", default=["corpus/*", "production/*", "op-suite/*"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=6, help="How many to plant in each model.")
    arguments = parser.parse_args()

    outcomes = Counter()
    kinds = Counter()
    cases = [case for glob in arguments.globs for case in sorted(SHARED.glob(f"{glob}/case.json"))]
    for case in cases:
        subject = load_subject(case.parent)
        if subject is None:
            continue
        for finding in findings(subject, arguments.faults, arguments.seed):
            outcomes[finding.outcome] += 1
            kinds[finding.kind] += 1
            if finding.outcome != "differs":
                print(*finding, flush=True)
    total = outcomes.total()
    print(f"Planted {total} faults that matter: {dict(kinds)}.")
    print(f"verify found a difference in {outcomes['differs'] / total:.1%}: {dict(outcomes)}.")


if __name__ == "__main__":
    main()
