"""Writes graphs of any size straight as protobufs. TensorFlow takes minutes for a million nodes."""

import numpy as np
import tensorflow.compat.v1 as tf

FLOAT = tf.AttrValue(type=tf.float32.as_datatype_enum)
NODES_IN_A_LAYER = 7
LAYERS_IN_A_BLOCK = 100
SCOPE_DEPTH = 200

random = np.random.default_rng(0)


class Builder:
    """Builds a graph on the placeholder `x`. Each method returns the name of what it adds."""

    def __init__(self):
        self.graph_def = tf.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        shape = tf.AttrValue(shape=tf.TensorShape([None, 4]).as_proto())
        self.graph_def.node.add(name="x", op="Placeholder", attr={"dtype": FLOAT, "shape": shape})

    def add(self, name, op, *inputs, **attrs):
        self.graph_def.node.add(name=name, op=op, input=inputs, attr={"T": FLOAT, **attrs})
        return name

    def sum(self, name, terms):
        return self.add(name, "AddN", *terms, N=tf.AttrValue(i=len(terms)))

    def weights(self, name, value):
        tensor = tf.AttrValue(tensor=tf.make_tensor_proto(value.astype(np.float32)))
        self.graph_def.node.add(name=name, op="Const", attr={"dtype": FLOAT, "value": tensor})
        return self.add(f"{name}/read", "Identity", name)


def dense_layer(builder, scope):
    kernel = builder.weights(f"{scope}/kernel", random.normal(size=(4, 4)))
    product = builder.add(f"{scope}/MatMul", "MatMul", "x", kernel)
    bias = builder.weights(f"{scope}/bias", random.normal(size=4))
    biased = builder.add(f"{scope}/BiasAdd", "BiasAdd", product, bias)
    return builder.add(f"{scope}/Tanh", "Tanh", biased)


def layers(builder, nodes):
    """Adds dense layers that all read the input. Their sum stays sensitive to each of them."""
    count = nodes // NODES_IN_A_LAYER
    total = "x"
    terms = []
    for index in range(count):
        scope = f"block_{index // LAYERS_IN_A_BLOCK}/layer_{index}"
        terms.append(dense_layer(builder, scope))
        if len(terms) == LAYERS_IN_A_BLOCK or index == count - 1:
            total = builder.sum(f"{scope}/sum", [total, *terms])
            terms = []
    return total


def chain(builder, nodes):
    """Adds one long path, on which every fourth node computes something."""
    last = "x"
    for index in range(nodes):
        op = "Sin" if index % 4 == 0 else "Identity"
        last = builder.add(f"step_{index}", op, last)
    return last


def consumers_of_x(builder, count):
    return [builder.add(f"reader_{index}", "Sin", "x") for index in range(count)]


def fan(builder, consumers):
    """Adds many equal consumers of one node, and one node that reads them all."""
    return builder.sum("sum", consumers_of_x(builder, consumers))


def sinks(builder, consumers):
    """Adds many consumers of one node, each of which is an output."""
    return consumers_of_x(builder, consumers)[-1]


def scopes(builder, nodes):
    """Adds a path of nodes with deep scopes. The scopes form a tree that forks every ten levels."""
    last = "x"
    for index in range(nodes):
        path = [f"s{index >> (height // 10)}" for height in range(SCOPE_DEPTH, 0, -1)]
        last = builder.add("/".join([*path, f"n{index}"]), "Sin", last)
    return last


KINDS = {"layers": layers, "chain": chain, "fan": fan, "sinks": sinks, "scopes": scopes}


def graph_def(kind, size):
    builder = Builder()
    last = KINDS[kind](builder, size)
    builder.add("y", "Identity", last)
    return builder.graph_def
