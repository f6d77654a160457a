"""Graphs of any size, written straight as protobufs, since TensorFlow would take minutes over a million nodes."""

import numpy as np
import tensorflow.compat.v1 as tf

FLOAT = tf.AttrValue(type=tf.float32.as_datatype_enum)
random = np.random.default_rng(0)


class Builder:
    def __init__(self):
        self.graph_def = tf.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        shape = tf.AttrValue(shape=tf.TensorShape([None, 4]).as_proto())
        self.graph_def.node.add(name="x", op="Placeholder", attr={"dtype": FLOAT, "shape": shape})

    def add(self, name, op, *inputs, **attrs):
        return self.graph_def.node.add(
            name=name, op=op, input=inputs, attr={"T": FLOAT, **attrs}
        ).name

    def weights(self, name, value):
        tensor = tf.AttrValue(tensor=tf.make_tensor_proto(value.astype(np.float32)))
        self.graph_def.node.add(name=name, op="Const", attr={"dtype": FLOAT, "value": tensor})
        return self.add(f"{name}/read", "Identity", name)


def layers(build, nodes):
    """Dense layers that all read the input, summed a hundred at a time, so that the output stays sensitive."""
    total, terms = "x", []
    for index in range(nodes // 7):
        scope = f"block_{index // 100}/layer_{index}"
        product = build.add(
            f"{scope}/MatMul",
            "MatMul",
            "x",
            build.weights(f"{scope}/kernel", random.normal(size=(4, 4))),
        )
        biased = build.add(
            f"{scope}/BiasAdd",
            "BiasAdd",
            product,
            build.weights(f"{scope}/bias", random.normal(size=4)),
        )
        terms.append(build.add(f"{scope}/Tanh", "Tanh", biased))
        if len(terms) == 100 or index == nodes // 7 - 1:
            total, terms = (
                build.add(f"{scope}/sum", "AddN", total, *terms, N=tf.AttrValue(i=len(terms) + 1)),
                [],
            )
    return total


def chain(build, nodes):
    last = "x"
    for index in range(nodes):
        last = build.add(f"step_{index}", "Identity" if index % 4 else "Sin", last)
    return last


def fan(build, readers):
    """One node with many readers, which are duplicates, and one with as many inputs."""
    terms = [build.add(f"reader_{index}", "Sin", "x") for index in range(readers)]
    return build.add("sum", "AddN", *terms, N=tf.AttrValue(i=readers))


def sinks(build, readers):
    """One node with many readers, each of which is an output."""
    return [build.add(f"reader_{index}", "Sin", "x") for index in range(readers)][-1]


def scopes(build, nodes):
    """Names that are 200 scopes deep."""
    last = "x"
    for index in range(nodes):
        last = build.add(
            "/".join(f"s{index >> (200 - level) // 10}" for level in range(200)) + f"/n{index}",
            "Sin",
            last,
        )
    return last


def graph_def(kind, size):
    build = Builder()
    build.add("y", "Identity", globals()[kind](build, size))
    return build.graph_def


def save_functions(count, folder):
    import tensorflow as tf2

    module = tf.Module()
    module.gains = [tf2.Variable(1 + index / 1e6) for index in range(count)]
    steps = [
        tf2.function(lambda x, gain=gain: tf.sin(x * gain), autograph=False)
        for gain in module.gains
    ]

    @tf2.function(input_signature=[tf.TensorSpec([None, 4], name="x")], autograph=False)
    def serve(x):
        return {"y": tf.add_n([step(x) for step in steps])}

    tf2.saved_model.save(module, str(folder), serve)
