"""Holds what the backends that convert a graph to another format have in common."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.saving import Destination
from protosurgeon.graph import importability, walks
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.limits import MAX_CONSTANT_BYTES
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import modernize
from protosurgeon.model.model import Model
from protosurgeon.ops import shapes
from protosurgeon.passes.inputs import placeholder_behind
from protosurgeon.runtime.converters import Labels, RunFile, UnconvertedError
from protosurgeon.runtime.file_graphs import FileGraph
from protosurgeon.support.files import replacing
from protosurgeon.support.wording import listing
from protosurgeon.targets import obstacles
from protosurgeon.targets.backends.backend import Backend, ExportedFile, by_label
from protosurgeon.targets.obstacles import Obstacle

if TYPE_CHECKING:
    from protosurgeon.targets.target import Target

_GIB = 2**30


class Conversion(NamedTuple):
    """Holds a copy of a lowered model, cut down to what one file computes."""

    target: Target
    model: Model
    inputs: Labels
    """Names a bare Placeholder for each input."""
    outputs: Labels
    """Names a tensor for each output. No two are the same, and none is an input."""
    in_float16: bool
    """Is true where the weights are to be stored as float16."""


class Encoded(NamedTuple):
    """Holds a converted file. `ExportedFile` explains the fields."""

    data: bytes
    run: RunFile
    graph: FileGraph
    notes: Sequence[str] = ()

    def as_file(self) -> ExportedFile:
        """Returns the file, ready to be written."""
        return ExportedFile(partial(_write, self.data), *self)


class ConvertingBackend(Backend):
    """Hands the graph to a converter, which also judges the nodes that are still over a limit."""

    needs_input_ranks: bool
    """Is true where the runtime cannot take an input of unknown rank."""

    def before_lowering(self, model: Model) -> None:
        # The file has only tensors, so the other outputs of a named node need not be kept.
        model.outputs = {key: model.graph.tensor(name).name for key, name in model.outputs.items()}

    def convert(
        self, target: Target, model: Model, outputs: Mapping[str, str], in_float16: bool
    ) -> ExportedFile:
        model = model.copy()
        graph = model.graph
        modernize(graph)
        inputs = _make_plain_inputs(model)
        outputs = _make_distinct_outputs(graph, inputs, outputs)
        endpoints = [graph[name] for name in (*inputs.values(), *outputs.values())]
        prune(graph, endpoints, with_initializers=False)

        importability.require_runnable(graph)
        _require_bounded_tensors(graph, inputs)
        if self.needs_input_ranks:
            _require_input_ranks(graph, inputs, target.runtime)

        conversion = Conversion(target, model, inputs, outputs, in_float16)
        try:
            return self.encode(conversion).as_file()
        except UnconvertedError as error:
            raise _explained(error, conversion) from error

    @abstractmethod
    def encode(self, conversion: Conversion) -> Encoded:
        """Makes the file, and checks that its runtime loads it."""


def _write(data: bytes, destination: Destination) -> None:
    with replacing(destination.path) as file:
        file.write(data)


def _make_plain_inputs(model: Model) -> Labels:
    """Makes each input a bare Placeholder, whose shape a converter reads as it is meant."""
    graph = model.graph
    inputs = {}
    for label, name in by_label(model, model.inputs).items():
        tensor = graph.tensor(name)
        node = placeholder_behind(tensor)
        graph.unchecked.redirect({tensor: node.output}, spare=[tensor.node])
        dtype = node.attrs["dtype"]
        shape = node.output.shape
        node.unchecked.reset().become("Placeholder", dtype=dtype, shape=shape)
        inputs[label] = node.output.name
    return inputs


def _make_distinct_outputs(graph: Graph, inputs: Labels, outputs: Labels) -> Labels:
    """Gives each output a tensor of its own, since a tensor in a file has only one label."""
    taken = set(inputs.values())
    distinct = {}
    for label, name in outputs.items():
        distinct[label] = graph.add("Identity", name).output.name if name in taken else name
        taken.add(name)
    return distinct


def _require_bounded_tensors(graph: Graph, inputs: Labels) -> None:
    """Refuses huge tensors, since converters fill each input and compute all that needs none."""
    placeholders = {graph[name] for name in inputs.values()}
    computed_at_run_time = walks.downstream(placeholders)
    for node in graph:
        if node in placeholders:
            way_out = "Give a smaller --input-shape"
        elif node not in computed_at_run_time:
            way_out = "Name it in --inputs to replace it with a placeholder"
        else:
            continue
        for tensor in node.outputs:
            size = _least_bytes(tensor)
            if size > MAX_CONSTANT_BYTES:
                raise SurgeryError(
                    f"'{tensor.reference}' would take {size / _GIB:,.0f} GiB, "
                    f"and the limit is 2 GiB. {way_out}."
                )


def _least_bytes(tensor: Tensor) -> int:
    """Returns the bytes that a tensor takes where each of its open sizes is 1."""
    shape = tensor.node.graph.analyses.proven_shapes[tensor]
    if shape is None or tensor.dtype is None:
        return 0
    return math.prod(size or 1 for size in shape) * tensor.dtype.itemsize


def _require_input_ranks(graph: Graph, inputs: Labels, runtime: str) -> None:
    for label, name in inputs.items():
        if graph.tensor(name).shape is None:
            raise SurgeryError(
                f"{runtime} needs the rank of the input '{label}'. "
                f"Give it: --input-shape {label}=?,..."
            )


def _explained(error: UnconvertedError, conversion: Conversion) -> SurgeryError:
    """Returns a refusal that names the likely cause of a converter's failure."""
    target = conversion.target
    graph = conversion.model.graph
    blamed = [Obstacle(node.name, node.op, "does not convert") for node in graph.find(op=error.ops)]
    if found := blamed or obstacles.find(graph, target.all_limits):
        return obstacles.refusal(target.runtime, conversion.model, found)

    open_inputs = [
        label
        for label, name in conversion.inputs.items()
        if shapes.size(graph.tensor(name).shape) is None
    ]
    sentences = [str(error)]
    if open_inputs:
        sentences.append(f"Fixing the shape of {listing(open_inputs)} with --input-shape may help.")
    sentences.append(
        f"`protosurgeon reduce --target {target.name}` finds the smallest part that fails."
    )
    return SurgeryError(" ".join(sentences))
