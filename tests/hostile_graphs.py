"""Small files that ask for unbounded work."""

from support import build, parse, placeholder, tf

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
X = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def terabyte():
    """Returns a graph with a constant that would take a terabyte once it is decoded."""
    return parse(f"""{X}
        node {{ name: "big" op: "Const" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
            attr {{ key: "value" value {{ tensor {{ dtype: DT_FLOAT float_val: [1, 2]
                tensor_shape {{ dim {{ size: 500000 }} dim {{ size: 500000 }} }} }} }} }} }}
        node {{ name: "negated" op: "Neg" input: "big" {FLOAT} }}
        node {{ name: "y" op: "MatMul" input: ["x", "negated"] {FLOAT} }}""")


def calling(callees):
    """Returns a graph that calls function 0, where function i calls those in `callees[i]`."""
    graph_def = parse(f'{X} node {{ name: "y" op: "f0" input: "x" }}')
    float32 = tf.float32.as_datatype_enum
    for index, own_callees in enumerate(callees):
        function = graph_def.library.function.add()
        function.signature.name = f"f{index}"
        function.signature.input_arg.add(name="a", type=float32)
        function.signature.output_arg.add(name="b", type=float32)
        last = "a"
        for position, callee in enumerate(own_callees):
            function.node_def.add(name=f"call_{position}", op=f"f{callee}", input=[last])
            last = f"call_{position}:b:0"
        sine = function.node_def.add(name="sine", op="Sin", input=[last])
        sine.attr["T"].type = float32
        function.ret["b"] = "sine:y:0"
    return graph_def


def recursive():
    return calling([[1], [0]])


def multiplying():
    """Returns a graph of 60 functions that each call the next one twice."""
    callees = [[index + 1, index + 1] for index in range(60)]
    return calling([*callees, []])


def deep_calls():
    callees = [[index + 1] for index in range(1500)]
    return calling([*callees, []])


def recursive_in_a_branch():
    graph_def = calling([[1], [0, 0]])
    (always,) = build(lambda: tf.constant(True, name="always")).node
    (branch,) = parse("""node { name: "call_0" op: "StatelessIf" input: ["always:output:0", "a"]
        attr { key: "Tcond" value { type: DT_BOOL } }
        attr { key: "Tin" value { list { type: DT_FLOAT } } }
        attr { key: "Tout" value { list { type: DT_FLOAT } } }
        attr { key: "then_branch" value { func { name: "f1" } } }
        attr { key: "else_branch" value { func { name: "f1" } } } }""").node
    body = graph_def.library.function[0].node_def
    call, sine = body
    call.CopyFrom(branch)
    sine.input[0] = "call_0:output:0"
    body.append(always)
    return graph_def


def deep_attrs():
    """Returns the text of a graph whose attrs are nested too deep for a parser."""
    depth = 40
    opening = 'attr { key: "f" value { func { ' * depth
    closing = "} } }" * depth
    return f'node {{ name: "y" op: "Mine" {opening}{closing}}}'


def nested_loops(iterations, v1_flow):
    def repeat(step, x):
        _, y = tf.while_loop(lambda i, _: i < iterations, lambda i, h: (i + 1, step(h)), (0, x))
        return y

    def make():
        tf.identity(repeat(lambda h: repeat(tf.sin, h), placeholder()), name="y")

    return build(make, v1_flow=v1_flow)


def countless_inputs():
    count = 'attr { key: "N" value { i: 2000000000 } }'
    return parse(f'{X} node {{ name: "y" op: "Merge" input: "x" {FLOAT} {count} }}')
