"""Names the inputs and outputs of an unpacked .tflite file, and gives it a SignatureDef."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any

from protosurgeon.runtime.litert_files import schema

_EMPTY_BUFFER = 0


def set_labels(model: Any, labels: Sequence[str]) -> None:
    """Names the model's inputs and then its outputs."""
    _separate_outputs(model)
    subgraph = model.subgraphs[0]
    for label, index in zip(labels, [*subgraph.inputs, *subgraph.outputs], strict=True):
        subgraph.tensors[index].name = label.encode()


def labels_of(model: Any) -> tuple[list[str], list[str]]:
    """Returns the names of the model's inputs, and those of its outputs."""
    subgraph = model.subgraphs[0]
    inputs = [subgraph.tensors[index].name.decode() for index in subgraph.inputs]
    outputs = [subgraph.tensors[index].name.decode() for index in subgraph.outputs]
    return inputs, outputs


def sign(model: Any, keys: Iterable[str]) -> None:
    """Gives the model a SignatureDef for each key, with its inputs and outputs by their names."""
    subgraph = model.subgraphs[0]
    model.signatureDefs = []
    for key in keys:
        signature = schema().SignatureDefT()
        signature.signatureKey = key.encode()
        signature.inputs = _tensor_maps(subgraph, subgraph.inputs)
        signature.outputs = _tensor_maps(subgraph, subgraph.outputs)
        model.signatureDefs.append(signature)


def _tensor_maps(subgraph: Any, indices: Iterable[int]) -> list[Any]:
    entries = []
    for index in indices:
        entry = schema().TensorMapT()
        entry.name = subgraph.tensors[index].name
        entry.tensorIndex = index
        entries.append(entry)
    return entries


def _separate_outputs(model: Any) -> None:
    """Gives each output a tensor of its own, since a tensor has only one name.

    The converter drops an Identity, after which an output may be an input or another output.
    """
    subgraph = model.subgraphs[0]
    taken = set(subgraph.inputs)
    outputs = []
    for index in subgraph.outputs:
        outputs.append(_add_copy(model, index) if index in taken else index)
        taken.add(index)
    subgraph.outputs = outputs


def _add_copy(model: Any, index: int) -> int:
    """Adds a Cast of a tensor to its own dtype, and returns the index of the result."""
    classes = schema()
    subgraph = model.subgraphs[0]

    tensor = copy(subgraph.tensors[index])
    tensor.buffer = _EMPTY_BUFFER
    subgraph.tensors.append(tensor)
    copy_index = len(subgraph.tensors) - 1

    code = classes.OperatorCodeT()
    code.builtinCode = classes.BuiltinOperator.CAST
    code.deprecatedBuiltinCode = classes.BuiltinOperator.CAST
    model.operatorCodes = model.operatorCodes or []
    model.operatorCodes.append(code)

    cast = classes.OperatorT()
    cast.opcodeIndex = len(model.operatorCodes) - 1
    cast.inputs = [index]
    cast.outputs = [copy_index]
    subgraph.operators = subgraph.operators or []
    subgraph.operators.append(cast)
    return copy_index
