"""Small files that ask for unbounded work."""

from support import build, parse, placeholder, tf

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
X = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def terabyte():
    return parse(f"""{X}
        node {{ name: "big" op: "Const" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
            attr {{ key: "value" value {{ tensor {{ dtype: DT_FLOAT float_val: [1, 2]
                tensor_shape {{ dim {{ size: 500000 }} dim {{ size: 500000 }} }} }} }} }} }}
        node {{ name: "negated" op: "Neg" input: "big" {FLOAT} }}
        node {{ name: "y" op: "MatMul" input: ["x", "negated"] {FLOAT} }}""")


def calling(callees):
    """Function i calls those in `callees[i]`, one after the other."""
    functions = []
    for index, own in enumerate(callees):
        edges = ["a", *(f"call_{turn}:b:0" for turn in range(len(own)))]
        nodes = [
            f'node_def {{ name: "call_{turn}" op: "f{f}" input: "{edges[turn]}" }}'
            for turn, f in enumerate(own)
        ]
        functions.append(f"""function {{
            signature {{ name: "f{index}" input_arg {{ name: "a" type: DT_FLOAT }}
                output_arg {{ name: "b" type: DT_FLOAT }} }}
            {" ".join(nodes)} node_def {{ name: "sine" op: "Sin" input: "{edges[-1]}" {FLOAT} }}
            ret {{ key: "b" value: "sine:y:0" }} }}""")
    return parse(
        f'{X} node {{ name: "y" op: "f0" input: "x" }} library {{ {" ".join(functions)} }}'
    )


def recursive():
    return calling([[1], [0]])


def multiplying():
    return calling([*([index + 1] * 2 for index in range(60)), []])


def deep_calls():
    return calling([*([index + 1] for index in range(1500)), []])


def recursive_in_a_branch():
    graph_def = calling([[1], [0, 0]])
    always = build(lambda: tf.constant(True, name="always")).node[0]
    branch = parse("""node { name: "call_0" op: "StatelessIf" input: ["always:output:0", "a"]
        attr { key: "Tcond" value { type: DT_BOOL } }
        attr { key: "Tin" value { list { type: DT_FLOAT } } } attr { key: "Tout" value { list { type: DT_FLOAT } } }
        attr { key: "then_branch" value { func { name: "f1" } } }
        attr { key: "else_branch" value { func { name: "f1" } } } }""").node[0]
    body = graph_def.library.function[0].node_def
    body[0].CopyFrom(branch)
    body[1].input[0] = "call_0:output:0"
    body.append(always)
    return graph_def


def deep_attrs():
    return (
        'node { name: "y" op: "Mine" ' + 'attr { key: "f" value { func { ' * 40 + "} } }" * 40 + "}"
    )


def nested_loops(turns, v1_flow):
    repeat = lambda step, x: tf.while_loop(
        lambda i, _: i < turns, lambda i, h: (i + 1, step(h)), (0, x)
    )[1]
    return build(
        lambda: tf.identity(repeat(lambda h: repeat(tf.sin, h), placeholder()), name="y"),
        v1_flow=v1_flow,
    )


def countless_inputs():
    count = 'attr { key: "N" value { i: 2000000000 } }'
    return parse(f'{X} node {{ name: "y" op: "Merge" input: "x" {FLOAT} {count} }}')
