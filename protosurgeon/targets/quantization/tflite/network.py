"""Holds a .tflite file as operators and tensors that refer to each other, and not to indices."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.runtime import litert_files
from protosurgeon.targets.quantization.tflite.grids import ChannelGrids, Grid

_OMITTED = -1
_EMPTY_BUFFER = 0
_OPEN = -1
_LAST_SHORT_OPCODE = 127
_RUNTIME_VERSION = b"min_runtime_version"


@dataclass(frozen=True, eq=False)
class Tensor:
    """Is a constant, an input, or the result of an operator."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    value: Array | None = None
    """Holds a constant. One that was read and is not float32 is left as its bytes."""
    grid: Grid | ChannelGrids | None = None
    source: Any = None
    """Holds the schema's object that the tensor was read from, for the fields not named here."""

    @classmethod
    def constant(cls, name: str, value: Array, grid: Grid | ChannelGrids | None = None) -> Tensor:
        """Returns a new constant."""
        return cls(name, value.dtype.name, value.shape, value, grid)

    @property
    def is_float(self) -> bool:
        """Returns whether the tensor holds float32, which is all that gets quantized."""
        return self.dtype == "float32"

    @property
    def is_activation(self) -> bool:
        """Returns whether the tensor holds floats that are known only at run time."""
        return self.is_float and self.value is None

    @property
    def channels(self) -> int | None:
        """Returns the size of the last axis, where that is known."""
        return self.shape[-1] if self.shape else None

    def twin(self, dtype: str, grid: Grid | None = None) -> Tensor:
        """Returns a new tensor of this shape, for an operator to write to."""
        return replace(self, name=f"{self.name}/{dtype}", dtype=dtype, grid=grid, value=None)


ABSENT = Tensor("", "absent", ())
"""Stands for an optional input that an operator does without."""


@dataclass(eq=False)
class Operator:
    """Is one use of a builtin op, whose `kind` is its name in the schema, such as `CONV_2D`."""

    kind: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    version: int = 1
    options: Any = None
    source: Any = None
    """Holds the schema's object that the operator was read from, for the fields not named here."""
    custom_code: bytes | None = None

    @property
    def output(self) -> Tensor:
        """Returns the first output."""
        return self.outputs[0]

    @property
    def activation(self) -> str:
        """Returns the name of the fused activation, such as `RELU6` or `NONE`."""
        return _names("ActivationFunctionType")[getattr(self.options, "fusedActivationFunction", 0)]

    def from_version(self, version: int) -> Operator:
        """Returns a copy that asks for at least this version of the op."""
        return replace(self, version=max(self.version, version))


@dataclass(eq=False)
class Subgraph:
    """Is the main graph, a branch or a loop body. Its operators are in the order of running."""

    name: bytes | None
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator] = field(default_factory=list)

    def consumers(self) -> dict[Tensor, list[Operator]]:
        """Returns the operators that read each tensor, which is none for a tensor not listed."""
        consumers = defaultdict(list)
        for operator in self.operators:
            for tensor in operator.inputs:
                consumers[tensor].append(operator)
        return consumers

    def producers(self) -> dict[Tensor, Operator]:
        """Returns the operator that writes each computed tensor."""
        return {tensor: operator for operator in self.operators for tensor in operator.outputs}

    def tensors(self) -> list[Tensor]:
        """Returns each tensor once, beginning with the inputs."""
        used = [one for op in self.operators for one in (*op.inputs, *op.outputs)]
        distinct = dict.fromkeys([*self.inputs, *used, *self.outputs])
        return [tensor for tensor in distinct if tensor is not ABSENT]

    def downstream(self, starts: Collection[Operator]) -> set[Operator]:
        """Returns the operators that read what any of these computes, directly or not."""
        reached: set[Tensor] = set()
        found = set()
        for operator in self.operators:
            if reached.intersection(operator.inputs):
                found.add(operator)
            if operator in found or operator in starts:
                reached.update(operator.outputs)
        return found

    def upstream(self, ends: Iterable[Operator]) -> set[Operator]:
        """Returns the operators whose results any of these reads, directly or not."""
        part = self.giving([tensor for end in ends for tensor in end.inputs])
        return {operator for operator in part.operators if operator.outputs}

    def giving(self, outputs: Sequence[Tensor]) -> Subgraph:
        """Returns the part of the subgraph that computes some tensors, which are its outputs."""
        needed = set(outputs)
        operators = []
        for operator in reversed(self.operators):
            # An operator without outputs is there for its effect, such as filling a table.
            if needed.intersection(operator.outputs) or not operator.outputs:
                needed.update(operator.inputs)
                operators.append(operator)
        return Subgraph(self.name, self.inputs, list(outputs), operators[::-1])


@dataclass(eq=False)
class Network:
    """Is a whole file."""

    subgraphs: list[Subgraph]
    source: Any
    """Holds the schema's object that the file was read from, for its description and metadata."""

    @classmethod
    def parse(cls, data: bytes) -> Network:
        """Reads the content of a .tflite file."""
        model = litert_files.unpacked(data)
        return cls([_read_subgraph(model, subgraph) for subgraph in model.subgraphs], model)

    @property
    def main(self) -> Subgraph:
        """Returns the subgraph that an interpreter runs."""
        return self.subgraphs[0]

    def with_main(self, main: Subgraph) -> Network:
        """Returns the same file with another main subgraph."""
        return Network([main, *self.subgraphs[1:]], self.source)

    def packed(self) -> Any:
        """Returns the schema's object for the file, which has no signature."""
        return _Packer(self).model

    def serialized(self) -> bytes:
        """Returns the content of a .tflite file that has no signature."""
        return litert_files.serialized(self.packed())


@cache
def _names(enum: str) -> dict[int, str]:
    """Returns the name of each member of one of the schema's enums."""
    members = vars(getattr(litert_files.schema(), enum))
    return {number: name for name, number in members.items() if name.isupper()}


def _integers(vector: Iterable[int] | None) -> list[int]:
    """Returns a vector of the schema, which may be missing where it is empty."""
    return [] if vector is None else [int(item) for item in vector]


def _read_subgraph(model: Any, source: Any) -> Subgraph:
    tensors = [_read_tensor(model, tensor) for tensor in source.tensors]

    def at(indices: Any) -> list[Tensor]:
        return [ABSENT if index == _OMITTED else tensors[index] for index in _integers(indices)]

    subgraph = Subgraph(source.name, at(source.inputs), at(source.outputs))
    for operator in source.operators or ():
        code = model.operatorCodes[operator.opcodeIndex]
        subgraph.operators.append(
            Operator(
                kind=_names("BuiltinOperator")[max(code.builtinCode, code.deprecatedBuiltinCode)],
                inputs=at(operator.inputs),
                outputs=at(operator.outputs),
                version=code.version,
                options=operator.builtinOptions,
                source=operator,
                custom_code=code.customCode,
            )
        )
    return subgraph


def _read_tensor(model: Any, source: Any) -> Tensor:
    dtype = _names("TensorType")[source.type].lower()
    sizes = _integers(source.shapeSignature) or _integers(source.shape)
    shape = tuple(None if size == _OPEN else size for size in sizes)
    value = model.buffers[source.buffer].data
    if value is not None and dtype == "float32":
        value = value.view(np.float32).reshape(sizes)
    # The converter joins the names of all the nodes that it fuses, with the last one first.
    name = (source.name or b"").decode().partition(";")[0]
    return Tensor(name, dtype, shape, value, source=source)


class _Packer:
    """Turns a network back into the schema's objects, and stores equal constants once."""

    def __init__(self, network: Network) -> None:
        self._schema = litert_files.schema()
        self._buffers: dict[bytes, int] = {}
        self._opcodes: dict[tuple[str, int, bytes | None], int] = {}
        self.model = copy(network.source)
        self.model.buffers = [self._schema.BufferT()]
        self.model.operatorCodes = []
        self.model.signatureDefs = None
        self.model.metadata = list(self._metadata(network.source))
        self.model.subgraphs = [self._subgraph(subgraph) for subgraph in network.subgraphs]

    def _metadata(self, source: Any) -> Iterator[Any]:
        for entry in source.metadata or ():
            if entry.name != _RUNTIME_VERSION:  # That was true of the float operators only.
                moved = copy(entry)
                moved.buffer = self._buffer(source.buffers[entry.buffer].data)
                yield moved

    def _buffer(self, value: Array | None) -> int:
        if value is None:
            return _EMPTY_BUFFER
        content = value.tobytes()
        if content not in self._buffers:
            self._buffers[content] = len(self.model.buffers)
            buffer = self._schema.BufferT()
            buffer.data = np.frombuffer(content, np.uint8)
            self.model.buffers.append(buffer)
        return self._buffers[content]

    def _opcode(self, operator: Operator) -> int:
        key = (operator.kind, operator.version, operator.custom_code)
        if key not in self._opcodes:
            self._opcodes[key] = len(self.model.operatorCodes)
            code = self._schema.OperatorCodeT()
            code.builtinCode = getattr(self._schema.BuiltinOperator, operator.kind)
            code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_SHORT_OPCODE)
            code.version = operator.version
            code.customCode = operator.custom_code
            self.model.operatorCodes.append(code)
        return self._opcodes[key]

    def _subgraph(self, subgraph: Subgraph) -> Any:
        tensors = subgraph.tensors()
        indices = {tensor: index for index, tensor in enumerate(tensors)}
        indices[ABSENT] = _OMITTED
        packed = self._schema.SubGraphT()
        packed.name = subgraph.name
        packed.tensors = [self._tensor(tensor) for tensor in tensors]
        packed.inputs = [indices[tensor] for tensor in subgraph.inputs]
        packed.outputs = [indices[tensor] for tensor in subgraph.outputs]
        packed.operators = [self._operator(operator, indices) for operator in subgraph.operators]
        return packed

    def _operator(self, operator: Operator, indices: dict[Tensor, int]) -> Any:
        packed = copy(operator.source) or self._schema.OperatorT()
        packed.opcodeIndex = self._opcode(operator)
        packed.inputs = [indices[tensor] for tensor in operator.inputs]
        packed.outputs = [indices[tensor] for tensor in operator.outputs]
        if operator.options is not None:
            table = type(operator.options).__name__.removesuffix("T")
            packed.builtinOptionsType = getattr(self._schema.BuiltinOptions, table)
            packed.builtinOptions = operator.options
        return packed

    def _tensor(self, tensor: Tensor) -> Any:
        packed = copy(tensor.source)
        if packed is None:
            packed = self._schema.TensorT()
            packed.shape = list(tensor.shape)
        packed.name = tensor.name.encode()
        packed.type = getattr(self._schema.TensorType, tensor.dtype.upper())
        packed.buffer = self._buffer(tensor.value)
        if tensor.grid is not None:
            packed.quantization = self._quantization(tensor.grid)
        return packed

    def _quantization(self, grid: Grid | ChannelGrids) -> Any:
        packed = self._schema.QuantizationParametersT()
        if isinstance(grid, Grid):
            packed.scale = [grid.scale]
            packed.zeroPoint = [grid.zero_point]
        else:
            packed.scale = grid.scales.astype(np.float32)
            packed.zeroPoint = np.zeros(len(grid.scales), np.int64)
            packed.quantizedDimension = grid.axis
        return packed
