"""Makes a model ready to run, and runs it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.execute.operations import changes_state, may_block, ops_in
from protosurgeon.execute.startup import Startup
from protosurgeon.execute.taps import Listener, Taps
from protosurgeon.graph import attrs, importability, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.edit.pruning import drop_unused_functions, prune
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops import hazards, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes.devices import clear_devices
from protosurgeon.passes.inputs import cut
from protosurgeon.runtime.engine import aligned, aligned_bytes
from protosurgeon.runtime.schemas import GraphDef, NodeDef
from protosurgeon.runtime.session import Meter, Run, session
from protosurgeon.surgery.resize.resizing import resize

_NODES_OF_A_SMALL_GRAPH = 100
"""Such a graph's tensors are fetched where they can be, since taps take a while to import."""
_LARGE_WEIGHT_BYTES = 2**18
_FEEDABLE_WEIGHT_DTYPES = ("float16", "float32", "float64", "int8", "uint8")


class Runner:
    """Runs what some outputs need of a model, from some inputs on.

    It edits the model, which is of no other use afterwards. The session opens with the first run,
    and the graph may be edited until then.
    """

    def __init__(
        self,
        model: Model,
        title: str,
        inputs: Collection[str],
        outputs: Collection[str],
        *,
        input_shapes: Mapping[str, ShapeLike] | None = None,
        allow_side_effects: bool = False,
    ) -> None:
        self.model = model
        self.graph = graph = model.graph
        self.title = title
        self.meter = Meter()
        """The work of all runs so far."""
        cut([graph.tensor(name) for name in inputs], [graph.tensor(name) for name in outputs])
        self._ends = [graph[name] for name in (*inputs, *outputs, *model.state.values())]
        typed = (input_shapes or {}).items()
        resize({graph.tensor(name): shapes.parse(shape) for name, shape in typed}, self._ends)
        self._startup = Startup(model, walks.upstream(self._ends))
        prune(graph, [*self._ends, *self._startup.nodes], with_initializers=False)
        importability.require_runnable(graph)
        if not allow_side_effects:
            self._refuse_side_effects()
        drop_unused_functions(graph)
        clear_devices(graph)
        has_a_blocking_op = any(may_block(op) for op in ops_in(graph, graph))
        self.meter.may_block = has_a_blocking_op or allow_side_effects
        self._taps = Taps(graph, [])
        self._fetched: list[Tensor] = []
        self._session = ExitStack()
        self._run: Run | None = None
        self._weights: dict[str, Array] = {}

    @cached_property
    def has_state(self) -> bool:
        """Whether one run can change what the next one gives."""
        ops = ops_in(self.graph, walks.upstream(self._ends))
        return bool(self.model.state) or any(changes_state(op) for op in ops)

    def tap(self, tensors: Iterable[Tensor]) -> None:
        """Makes these the tensors that `run` can listen to. It starts the model afresh."""
        self.close()
        is_small = len(self.graph) <= _NODES_OF_A_SMALL_GRAPH
        self._fetched = []
        tapped = []
        for tensor in tensors:
            if is_small and tensor.node.graph is self.graph and place_of(tensor) == OUTSIDE:
                self._fetched.append(tensor)
            else:
                tapped.append(tensor)
        self._taps = Taps(self.graph, tapped)

    def run(
        self,
        fetches: Sequence[str],
        feeds: Mapping[str, Any],
        listened_to: Collection[Tensor] = (),
        listener: Listener | None = None,
    ) -> list[Array]:
        """Returns the fetched tensors. The listener gets the values of some tapped ones."""
        run = self._run or self._start()
        also_fetched = [tensor for tensor in self._fetched if tensor in listened_to]
        names = [*fetches, *(tensor.name for tensor in also_fetched)]
        with self._taps.listening(listened_to, listener) as targets:
            fetched = run([*names, *targets], {**self._weights, **feeds})
        if listener:
            for tensor, value in zip(also_fetched, fetched[len(fetches) :], strict=False):
                listener(tensor, value)
        return [as_array(value) for value in fetched[: len(fetches)]]

    def close(self) -> None:
        """Frees the session and the weights. The next run starts the model afresh."""
        self._session.close()
        self._run = None
        self._weights = {}

    def _start(self) -> Run:
        self._weights = self._large_constants()
        run = self._session.enter_context(session(self._to_graph_def(), self.title, self.meter))
        self._startup.perform(lambda fetches, feeds: run(fetches, {**self._weights, **feeds}))
        self._run = run
        return run

    def _to_graph_def(self) -> GraphDef:
        graph_def = self.graph.to_graph_def(self._as_loaded(node) for node in self.graph)
        self._taps.add_to(graph_def)
        return graph_def

    def _large_constants(self) -> dict[str, Array]:
        """Returns the constants to feed. TensorFlow copies a constant six times, and no feed."""
        return {
            node.output.name: _as_feed(node)
            for node in self.graph.find(op="Const")
            if constants.measure(node.header).bytes > _LARGE_WEIGHT_BYTES
            and not node.controls
            and node.attrs["dtype"] in _FEEDABLE_WEIGHT_DTYPES
        }

    def _as_loaded(self, node: Node) -> Node:
        """Returns a placeholder for a constant that is fed, and any other node as it is."""
        weight = self._weights.get(f"{node.name}:0") if node.op == "Const" else None
        if weight is None:
            return node
        attr = {"dtype": node.header.attr["dtype"], "shape": attrs.encode(weight.shape, "shape")}
        return Node(self.graph, NodeDef(name=node.name, op="Placeholder", attr=attr))

    def _refuse_side_effects(self) -> None:
        called = self.graph.library.reachable_from(node.header for node in self.graph)
        for graph in (self.graph, *(function.view() for function in called)):
            for node in graph:
                effect = _side_effect(graph, node)
                if effect and not self._startup.reads_own_file(node):
                    raise SurgeryError(
                        f"Node '{node.name}' ({node.op}) of {self.title} {effect}. Cut it off "
                        "with --inputs or, if you trust the model, give --allow-side-effects."
                    )


def as_array(value: Any) -> Array:
    """Returns what TensorFlow gave as an array: strings as objects, quantized ones as integers."""
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype.kind == "S":
        return array.astype(object)
    return array[array.dtype.names[0]] if array.dtype.names else array


def _as_feed(constant: Node) -> Array:
    """Returns a constant's value. One that lies in a file is read straight into place."""
    size = constants.measure(constant.header).bytes
    if constant.deferred is None or len(constant.deferred) != size:
        return np.asarray(aligned(constant.value))
    memory = aligned_bytes(size)
    start = 0
    for chunk in constant.deferred.chunks():
        part = np.frombuffer(chunk, np.uint8)
        memory[start : start + part.size] = part
        start += part.size
    tensor = constant.header.attr["value"].tensor
    shape = shapes.from_proto(tensor.tensor_shape)
    return np.asarray(memory.view(DType.of(tensor.dtype).numpy).reshape(shape))


def _side_effect(graph: Graph, node: Node) -> str | None:
    if graph.library.is_custom(node.op):
        return "is a custom op, which could do anything"
    if node.op.startswith("CacheDataset"):
        filename = constants.value_of(node.inputs[1])
        if filename is not None and filename.tolist() == b"":
            return None  # It caches in memory.
    return hazards.side_effect(node.header)
