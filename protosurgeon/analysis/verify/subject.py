"""A model that is made ready to run."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from protosurgeon.analysis.verify.startup import Startup
from protosurgeon.errors import SurgeryError
from protosurgeon.graph import attrs, importability, names, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import OUTSIDE
from protosurgeon.graph.edit.pruning import drop_unused_functions, prune
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops import hazards, shapes
from protosurgeon.ops.registry import is_random
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes.devices import clear_devices
from protosurgeon.passes.inputs import cut, set_shape
from protosurgeon.runtime.engine import aligned
from protosurgeon.runtime.schemas import NodeDef
from protosurgeon.runtime.session import Run, session

_SEEDS = ("seed", "seed2")
_LARGE_BYTES = 2**18
_FED = ("float16", "float32", "float64", "int8", "uint8")


class Subject:
    """Only what the outputs need, cut at the inputs. The model is used up."""

    def __init__(
        self,
        model: Model,
        title: str,
        inputs: Collection[str],
        outputs: Collection[str],
        input_shapes: Mapping[str, ShapeLike],
        allow_side_effects: bool,
    ) -> None:
        self.model, self.graph, self.title = model, model.graph, title
        graph = self.graph
        cut(map(graph.tensor, inputs), list(map(graph.tensor, outputs)))
        for name, shape in input_shapes.items():
            set_shape(graph.tensor(name), shapes.parse(shape))
        ends = list(map(graph.__getitem__, [*inputs, *outputs, *model.state.values()]))
        self._startup = Startup(model, walks.upstream(ends))
        prune(graph, [*ends, *self._startup.nodes], with_initializers=False)
        importability.require_runnable(graph)
        if not allow_side_effects:
            self._refuse_side_effects()
        drop_unused_functions(graph)
        clear_devices(graph)
        self._places = graph.analyses.places

    def _refuse_side_effects(self) -> None:
        called = self.graph.library.reachable_from(node.proto for node in self.graph)
        for node in (
            node
            for graph in (self.graph, *(function.view() for function in called))
            for node in graph
        ):
            proto = node.proto
            if self.graph.library.is_custom(proto.op):
                effect: str | None = "is a custom op, which could do anything"
            else:
                effect = hazards.side_effect(proto)
            if effect and not self._startup.reads_own_file(node) and not _caches_in_memory(node):
                raise SurgeryError(
                    f"Node '{proto.name}' ({proto.op}) of {self.title} {effect}. "
                    "Cut it off with --inputs or, if you trust the model, give --allow-side-effects."
                )

    def can_fetch(self, name: str) -> bool:
        """Whether the tensor exists, has a value outside TensorFlow, and is computed once in every run."""
        node_name, port = names.split(name)
        node = self.graph.get(node_name)
        if node is None or port >= len(node.outputs):
            return False
        tensor = node.outputs[port]
        return bool(tensor.dtype and not tensor.dtype.is_opaque) and self._places[tensor] == OUTSIDE

    def random_nodes(self, *outputs: str) -> list[Node]:
        """The nodes above the outputs that draw random numbers, themselves or in the functions they call."""
        library = self.graph.library

        def draws(node: Node) -> bool:
            inner = (
                proto.op
                for function in library.reachable_from([node.proto])
                for proto in function.node_protos()
            )
            return is_random(node.op) or any(map(is_random, inner))

        return list(filter(draws, walks.upstream(map(self.graph.__getitem__, outputs))))

    def seed(self, common_name: Callable[[str], str]) -> None:
        """Seeds each random op by its name, so that twins draw the same numbers and a verdict repeats."""
        protos = [(node.proto, common_name(node.name)) for node in self.graph]
        protos += [
            (proto, proto.name)
            for function in self.graph.library.values()
            for proto in function.node_protos()
        ]
        for proto, name in protos:
            if is_random(proto.op) and not any(
                key in proto.attr and proto.attr[key].i for key in _SEEDS
            ):
                proto.attr["seed"].i, proto.attr["seed2"].i = 1, zlib.crc32(name.encode())

    @cached_property
    def _weights(self) -> dict[Node, Array]:
        """The large constants. TensorFlow would copy each six times on its way in, but reads a feed where it lies."""
        large = (
            node
            for node in self.graph.find(op="Const")
            if constants.measure(node.proto)[1] > _LARGE_BYTES
        )
        return {
            node: aligned(node.value)
            for node in large
            if not node.proto.input and node.attrs["dtype"] in _FED
        }

    def _as_loaded(self, node: Node) -> Node:
        if node not in self._weights:
            return node
        attr = {
            "dtype": node.proto.attr["dtype"],
            "shape": attrs.encode(self._weights[node].shape, "shape"),
        }
        return Node(self.graph, NodeDef(name=node.name, op="Placeholder", attr=attr))

    @contextmanager
    def started(self) -> Iterator[Run]:
        weights = {node.output.name: value for node, value in self._weights.items()}
        with session(self.graph.to_graph_def(map(self._as_loaded, self.graph)), self.title) as run:

            def run_with_weights(fetches: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
                return run(fetches, {**weights, **feeds})

            self._startup.perform(run_with_weights)
            yield run_with_weights


def _caches_in_memory(node: Node) -> bool:
    filename = constants.value_of(node.inputs[1]) if node.op.startswith("CacheDataset") else None
    return filename is not None and filename.tolist() == b""
