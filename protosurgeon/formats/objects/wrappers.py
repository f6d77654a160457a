"""Finds the traced function behind each signature of TensorFlow 2.

TensorFlow saves a signature as a wrapper, which gives keys to that function's inputs and outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from protosurgeon.graph import names
from protosurgeon.graph.functions.equality import are_alike
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.signature import Signature, Trace
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import FunctionDef, NodeDef, SavedObject


def link_signatures(model: Model) -> None:
    """Gives each signature its trace, and makes one of the signatures that wrap one function.

    The main signature stands for its twins. Their own calls stay in the graph as dead code.
    """
    wrappers = _wrappers(model.collections.proto.object_graph_def)
    firsts: dict[tuple[Trace, object], Signature] = {}
    for key in model.interface.keys_from_main():
        signature = model.signatures[key]
        trace = _checked_trace(model, signature, wrappers[key]) if key in wrappers else None
        if trace is None:
            continue
        signature.trace = _under_first_name(model, trace, [known for known, _ in firsts])
        work = _work_of(model, signature, wrappers[key].concrete_function_name)
        first = firsts.setdefault((signature.trace, work), signature)
        model.interface.put({key: first})
        if first != signature:
            model.package.duplicates += [*signature.outputs.keys_by_node]
            model.package.duplicates += [*signature.inputs.keys_by_node]


def _checked_trace(model: Model, signature: Signature, wrapper: Any) -> Trace | None:
    """Returns a signature's trace with its copies, or None where a function is missing."""
    library = model.graph.library
    name = wrapper.concrete_function_name
    if name not in library:
        return None
    trace = _trace(library[name].proto, wrapper.argument_keywords, signature)
    if trace is None or trace.function not in library:
        return None
    return trace._replace(copies=_endpoints_like(model, trace.function, name))


def _under_first_name(model: Model, trace: Trace, earlier: Sequence[Trace]) -> Trace:
    """Returns the trace with the name of an earlier function that is alike, if there is one."""
    for other in earlier:
        if are_alike(model.graph.library, other.function, trace.function):
            return trace._replace(function=other.function)
    return trace


def _wrappers(objects: Any) -> dict[str, Any]:
    """Returns the SavedBareConcreteFunction of each signature."""
    nodes = dict(enumerate(objects.nodes))
    if not nodes:
        return {}
    maps = [child.node_id for child in nodes[0].children if child.local_name == "signatures"]
    if not maps or maps[0] not in nodes:
        return {}
    children = [child for child in nodes[maps[0]].children if child.node_id in nodes]
    return {child.local_name: nodes[child.node_id].bare_concrete_function for child in children}


def _endpoints_like(model: Model, function: str, wrapper: str) -> tuple[str, ...]:
    """Returns the root's traces that compute what a wrapped function does, and are called alike."""
    library = model.graph.library
    objects = model.collections.proto.object_graph_def
    described = objects.concrete_functions
    if wrapper not in described:
        return ()
    found: list[str] = []
    children = [one.node_id for one in objects.nodes[0].children]
    for index in [index for index in children if 0 <= index < len(objects.nodes)]:
        for name in traces_of(objects.nodes[index]):
            if name not in library or name not in described:
                continue
            has_same_captures = described[name].bound_inputs == described[wrapper].bound_inputs
            if has_same_captures and are_alike(library, name, function):
                found.append(name)
    return tuple(name for name in found if described[name] == described[found[0]])


def traces_of(saved: SavedObject) -> Sequence[str]:
    """Returns the names of an object's traces, where it is a function."""
    if saved.HasField("bare_concrete_function"):
        return [saved.bare_concrete_function.concrete_function_name]
    return saved.function.concrete_functions


def _work_of(model: Model, signature: Signature, wrapper: str) -> tuple[object, ...]:
    """Returns a value that is equal for two signatures of one trace if the graph treats them alike.

    That is so where they are the same tensors, or where each only calls its wrapper.
    """
    graph = model.graph
    tensors = (*signature.inputs.values(), *signature.outputs.values())
    call, *others = [graph.get(name) for name in signature.outputs.keys_by_node]
    if others or call is None or _called_function(call.proto) != wrapper:
        return tensors
    placeholders = {}
    for key, name in signature.inputs.items():
        node = graph.get(names.node_of(name))
        if node is None or node.op != "Placeholder":
            return tensors
        placeholders[node.name] = (key, str(node.attrs.raw("shape")))
    return tuple(placeholders.get(edge, edge) for edge in call.header.input)


def _called_function(node: NodeDef) -> str:
    return node.attr["f"].func.name if node.op in kinds.CALLS and "f" in node.attr else ""


def _trace(wrapper: FunctionDef, input_keys: list[str], signature: Signature) -> Trace | None:
    """Returns the trace, unless the wrapper does more than to pass tensors on."""
    working = [node for node in wrapper.node_def if node.op not in ("Identity", "NoOp")]
    arguments = [argument.name for argument in wrapper.signature.input_arg]
    results = [wrapper.ret.get(result.name, "") for result in wrapper.signature.output_arg]
    has_same_keys = sorted(input_keys) == sorted(signature.inputs)
    if len(working) != 1 or not has_same_keys or len(results) != len(signature.outputs):
        return None
    (call,) = working
    key_of_argument = dict(zip(arguments, input_keys, strict=False))
    inputs = [key_of_argument[edge] for edge in call.input if edge in key_of_argument]

    passed_on = {
        f"{node.name}:output:0": node.input[0]
        for node in wrapper.node_def
        if node.op == "Identity" and node.input
    }
    key_of_result = {
        passed_on.get(edge, edge): key for edge, key in zip(results, signature.outputs, strict=True)
    }
    ports = [f"{call.name}:output:{port}" for port in range(len(results))]
    if not ports or not _called_function(call) or key_of_result.keys() != set(ports):
        return None
    outputs = [key_of_result[port] for port in ports]
    return Trace(_called_function(call), tuple(inputs), tuple(outputs))
