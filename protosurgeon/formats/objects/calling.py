"""Makes a signature of a traced function, by adding a call of it to the main graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.objects.captures import Captures
from protosurgeon.formats.objects.traces import (
    TRAINING_FLAGS,
    Leaf,
    Traced,
    for_inference,
    traces_by_path,
)
from protosurgeon.graph import names
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.interface import DEFAULT_SIGNATURE
from protosurgeon.model.signatures.signature import Signature, Trace
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.support.wording import listing, not_found

_CALL = "__call__"


def add_default_signatures(model: Model) -> None:
    """Gives a model without signatures those of `__call__`, or else of its public functions."""
    functions = traces_by_path(model.collections.proto.object_graph_def)
    public = [path for path in functions if "/" not in path and not path.startswith("_")]
    paths = [_CALL] if _CALL in functions else public
    chosen: dict[str, tuple[str, Traced]] = {}
    for path in paths:
        traces = [trace for trace in for_inference(functions[path]) if trace.takes_tensors]
        for trace in traces:
            key = path if len(traces) == 1 else _key_of_trace(path, functions[path], trace)
            chosen[key] = (path, trace)

    captures = Captures(model)
    for key, (path, trace) in chosen.items():
        try:
            signature = _add_call(model, captures, path, trace)
        except SurgeryError as refusal:  # The model must still open.
            model.notes.append(str(refusal))
            continue
        if len(chosen) == 1:
            model.notes.append(
                f"The model has no signature, so its function '{key}' serves as one."
            )
        model.interface.put({DEFAULT_SIGNATURE if len(chosen) == 1 else key: signature})


def add_named_signature(model: Model, key: str) -> None:
    """Adds the signature for a function's path, which may end in `trace_0`, `trace_1`, ..."""
    functions = traces_by_path(model.collections.proto.object_graph_def)
    single = {
        _key_of_trace(path, traces, trace): (path, trace)
        for path, traces in functions.items()
        for trace in traces
    }
    spelled = key if key in functions or key in single else key.replace(".", "/")
    if spelled in single:
        path, trace = single[spelled]
    else:
        path = spelled if spelled in functions else f"{spelled}/{_CALL}"
        if path not in functions:
            known = [*model.signatures, *functions]
            raise not_found("signature", key, known, model.origin.quoted_path)
        trace = _only_trace(path, functions[path])
    model.interface.put({key: _add_call(model, Captures(model), path, trace)})


def _key_of_trace(path: str, traces: list[Traced], trace: Traced) -> str:
    return f"{path}/trace_{traces.index(trace)}"


def _only_trace(path: str, traces: list[Traced]) -> Traced:
    candidates = for_inference(traces) or traces
    if len(candidates) > 1:
        keys = listing([_key_of_trace(path, traces, trace) for trace in candidates], most=12)
        raise SurgeryError(
            f"'{path}' has several concrete functions: {keys}. Pick one with --signature."
        )
    return candidates[0]


def _add_call(model: Model, captures: Captures, path: str, trace: Traced) -> Signature:
    graph = model.graph
    arguments = [leaf for leaf in trace.arguments if leaf.is_tensor]
    captured = _captured_tensors(captures, path, trace)
    declared = graph.library[trace.name].proto.signature
    is_dense = all(leaf.value.HasField("tensor_spec_value") for leaf in arguments + trace.results)
    if not is_dense or len(declared.input_arg) != len(arguments) + len(captured):
        raise _refusal(path, "takes or returns something other than dense tensors")
    if not trace.results or len(declared.output_arg) != len(trace.results):
        raise _refusal(path, "returns something other than tensors")

    pinned = _inference_values(trace) if path.endswith(_CALL) else {}
    inputs: dict[str, str] = {}
    passed = []
    for leaf in arguments:
        spec = leaf.value.tensor_spec_value
        key = names.unique(_input_key(leaf), inputs)
        name = graph.unique_name(names.legalize(key))
        dtype = DType.of(spec.dtype)
        shape = shapes.from_proto(spec.shape)
        if shape == () and leaf.path in pinned:
            node = graph.constant(pinned[leaf.path], dtype, name)
        else:
            node = graph.add("Placeholder", name=name, dtype=dtype, shape=shape)
            inputs[key] = node.output.name
        passed.append(node.output)

    call = graph.add(
        "StatefulPartitionedCall",
        *passed,
        *captured,
        f=trace.name,
        Tout=[DType.of(result.type) for result in declared.output_arg],
    )
    outputs: dict[str, str] = {}
    for leaf, tensor in zip(trace.results, call.outputs, strict=True):
        outputs[names.unique(_output_key(leaf), outputs)] = tensor.name
    signature = Signature(inputs, dict(sorted(outputs.items())))
    if len(inputs) == len(arguments):
        signature.trace = Trace(trace.name, tuple(inputs), tuple(outputs))
    return signature


def _captured_tensors(captures: Captures, path: str, trace: Traced) -> list[Tensor]:
    tensors = []
    for index in trace.captures:
        tensor = captures.tensor_of(index)
        if tensor is None:
            name = captures.paths.get(index, f"object {index}").rstrip("/")
            raise _refusal(path, f"uses '{name}', for which the graph has no node")
        tensors.append(tensor)
    return tensors


def _refusal(path: str, cause: str) -> SurgeryError:
    return SurgeryError(
        f"The function '{path}' {cause}. Save the model again with a signature that calls it."
    )


def _inference_values(trace: Traced) -> Mapping[tuple[str | int, ...], Any]:
    """Returns what the optional arguments are in a plain call, even if traced as tensors."""
    values = {**trace.defaults, **dict.fromkeys(TRAINING_FLAGS, False)}
    return {(parameter,): value for parameter, value in values.items()}


def _input_key(leaf: Leaf) -> str:
    """Returns the key in a dict, or else the name of the spec or of the parameter."""
    last = leaf.path[-1]
    if len(leaf.path) > 1 and isinstance(last, str):
        return last
    name = leaf.value.tensor_spec_value.name or "/".join(map(str, leaf.path))
    return name.replace("/", "_")


def _output_key(leaf: Leaf) -> str:
    """Returns the key in a dict, or else `output_0`, `output_1` and so on, as TensorFlow does."""
    path = leaf.path or (0,)
    joined = "_".join(map(str, path))
    return joined if isinstance(path[0], str) else f"output_{joined}"
