"""Gives every parameter of every public function and method a value of a wrong type."""

import inspect
import re

import pytest
from support import TESTDATA

import protosurgeon as ps

A = TESTDATA / "a.pb"
B = TESTDATA / "b.pb"
RELU = ps.op.Relu6("x")


class Wrong:
    """No parameter takes this, nor a list or a dict of it."""


WRONG_VALUES = (Wrong(), [Wrong()], {Wrong(): Wrong()}, 2.5j)
SAYS_WHAT_WAS_EXPECTED = re.compile(
    "Expected | takes | must be |A model is a path|neither numbers nor strings|cannot be stored as"
)


def frozen():
    return ps.load(A)


def with_signature():
    model = frozen()
    model.signatures["main"] = ps.Signature({"image": "image"}, {"logits": "logits"})
    return model


def identity(x):
    return x


OBJECTS = {
    "ps": lambda: ps,
    "Model": with_signature,
    "Graph": lambda: frozen().graph,
    "Node": lambda: frozen().graph["dense/MatMul"],
    "Tensor": lambda: frozen().graph.tensor("logits"),
    "attrs": lambda: frozen().graph["dense/MatMul"].attrs,
    "signatures": lambda: with_signature().signatures,
    "weights": lambda: frozen().weights,
    "Signature": lambda: with_signature().signatures["main"],
    "Rule": lambda: ps.rule(RELU)(identity),
    "Drawing": lambda: ps.draw(A),
    "DType": lambda: ps.DType,
}

RIGHT_ARGUMENTS = {
    "ps.check": [A],
    "ps.clone": [frozen, "logits", "twin"],
    "ps.convert": [A],
    "ps.diff": [A, A],
    "ps.draw": [A],
    "ps.ensemble": [[A, A]],
    "ps.export": [A],
    "ps.extract": [A],
    "ps.freeze": [A],
    "ps.infer_shapes": [A],
    "ps.inline": [A],
    "ps.inspect": [A],
    "ps.list_transforms": [],
    "ps.load": [A],
    "ps.merge": [[A, B]],
    "ps.optimize": [A],
    "ps.profile": [A],
    "ps.reduce": [A],
    "ps.run": [A],
    "ps.save": [frozen, "saved.pb"],
    "ps.transform": [A, "prune"],
    "ps.unfreeze": [A],
    "ps.verify": [A, A],
    "ps.capture": [],
    "ps.const": [],
    "ps.match": [RELU, frozen],
    "ps.op": ["Relu"],
    "ps.optional": [RELU],
    "ps.rule": [RELU],
    "ps.Graph": [],
    "ps.Rule": [RELU, identity],
    "ps.Signature": [{"image": "image"}, {"logits": "logits"}],
    "DType.of": ["float32"],
    "Drawing.render": ["dot"],
    "Drawing.save": ["picture.dot"],
    "Graph.__getitem__": ["logits"],
    "Graph.add": ["Relu", "logits"],
    "Graph.add_under": ["scope", "Relu", "logits"],
    "Graph.between": ["flat", "logits"],
    "Graph.bypass": ["conv/Relu6"],
    "Graph.call": [identity, "logits"],
    "Graph.collapse": ["conv", "Block"],
    "Graph.constant": [1.0],
    "Graph.downstream": ["flat"],
    "Graph.find": [],
    "Graph.get": ["flat"],
    "Graph.insert_after": ["flat", "Mul", 2.0],
    "Graph.move_scope": ["conv", "moved"],
    "Graph.prune": ["flat"],
    "Graph.remove": ["logits"],
    "Graph.rename": [{"flat": "flatter"}],
    "Graph.replace": ["conv/Relu6", "conv/Conv2D"],
    "Graph.splice": [frozen, "other"],
    "Graph.tensor": ["flat"],
    "Graph.to_graph_def": [],
    "Graph.unique_name": ["flat"],
    "Graph.upstream": ["flat"],
    "Model.find": [],
    "Model.needed_inputs": [["logits"]],
    "Model.resolve": [["logits"]],
    "Model.tensor": ["logits"],
    "Model.tensors_of": ["logits"],
    "Node.become": ["MatMul"],
    "Node.become_constant": [1.0],
    "Node.input": [0],
    "Node.set_input": [0, "flat"],
    "Rule.apply": [frozen],
    "Rule.explain": [lambda: frozen().graph["flat"]],
    "Tensor.__mul__": [2.0],
    "attrs.__getitem__": ["T"],
    "attrs.__setitem__": ["transpose_a", False],
    "signatures.__getitem__": ["main"],
    "signatures.__setitem__": ["other", ps.Signature({}, {"flat": "flat"})],
    "signatures.rename": [{"main": "other"}],
    "weights.__getitem__": ["dense/bias"],
    "weights.__setitem__": ["dense/bias", [1, 2, 3, 4]],
    "weights.rename": [{"dense/bias": "offset"}],
}
"""The arguments that each call needs. Those that are functions, but for `identity`, make one."""

RIGHT_KEYWORDS = {"ps.export": {"target": "tf1.15"}, "ps.reduce": {"fails": identity}}

SETTERS = [
    *("Node.name", "Node.op", "Node.device", "Node.inputs", "Node.controls", "Node.value"),
    *("Model.inputs", "Model.outputs", "Signature.inputs", "Signature.outputs"),
]

PASSED_ON = {("Graph.call", "inputs")}
"""These parameters take anything, and hand it to a function of the user's."""

ALSO_RIGHT = {
    ("Graph.constant", "value"): complex,
    ("Node.become_constant", "value"): complex,
    ("Graph.add", "inputs"): complex,
    ("Graph.add_under", "inputs"): complex,
    ("Model.resolve", "keys"): dict,
    ("Model.tensor", "keys"): dict,
}


def target_of(label):
    owner, _, name = label.partition(".")
    return getattr(OBJECTS[owner](), name)


def made(argument):
    return argument() if inspect.isfunction(argument) and argument is not identity else argument


def calls_with(label, wrong):
    """Yields the name of each parameter, with a call that gives it the wrong value."""
    for position, parameter in enumerate(inspect.signature(target_of(label)).parameters.values()):
        arguments = [made(one) for one in RIGHT_ARGUMENTS[label]]
        keywords = dict(RIGHT_KEYWORDS.get(label, {}))
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY and position <= len(arguments):
            arguments[position : position + 1] = [wrong]
        else:
            keywords[parameter.name] = wrong
        yield parameter.name, lambda: target_of(label)(*arguments, **keywords)


def complaint_about(call):
    """Returns what is amiss with the way in which a call is refused."""
    try:
        call()
    except (ps.SurgeryError, TypeError) as error:
        return None if SAYS_WHAT_WAS_EXPECTED.search(str(error)) else repr(error)
    except Exception as error:
        return repr(error)
    return "accepted"


@pytest.mark.parametrize("label", RIGHT_ARGUMENTS)
def test_each_parameter_says_what_it_expects(label, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    complaints = {}
    for wrong in WRONG_VALUES:
        for name, call in calls_with(label, wrong):
            if (label, name) in PASSED_ON or ALSO_RIGHT.get((label, name)) is type(wrong):
                continue
            if complaint := complaint_about(call):
                complaints[name, type(wrong).__name__] = complaint
    assert complaints == {}


def takes_arguments(item):
    parameters = inspect.signature(item).parameters
    return bool(parameters.keys() - {"self"})


def test_no_function_method_or_setter_is_left_out():
    public = {name: getattr(ps, name) for name in ps.__all__}
    expected = {f"ps.{name}" for name, item in public.items() if not inspect.isclass(item)}
    for owner, item in public.items():
        members = vars(item) if inspect.isclass(item) else {}
        for name, member in members.items():
            is_method = inspect.isfunction(member) and takes_arguments(member)
            is_setter = isinstance(member, property) and member.fset
            if not name.startswith("_") and (is_method or is_setter):
                expected.add(f"{owner}.{name}")
    assert expected - {*RIGHT_ARGUMENTS, *SETTERS} == set()


@pytest.mark.parametrize("label", SETTERS)
@pytest.mark.parametrize("wrong", WRONG_VALUES, ids=lambda wrong: type(wrong).__name__)
def test_each_setter_says_what_it_expects(label, wrong):
    owner, _, name = label.partition(".")
    target = frozen().graph["dense/bias"] if name == "value" else OBJECTS[owner]()
    assert complaint_about(lambda: setattr(target, name, wrong)) is None


def test_a_lone_tensor_is_not_taken_for_a_list():
    graph = frozen().graph
    with pytest.raises(TypeError, match="Expected a list of values for 'inputs'"):
        graph["logits"].inputs = graph.tensor("flat")


def test_a_message_names_the_parameter_and_each_form():
    with pytest.raises(TypeError) as raised:
        frozen().graph.find(op=5)
    assert str(raised.value) == "Expected a string or a list of strings for 'op', not 5."
