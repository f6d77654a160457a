"""Writes GraphDefs for other builds of TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops.registry import Op
from protosurgeon.targets import obstacles, op_files
from protosurgeon.targets.backends.backend import Backend, ExportedFile
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.limits.listed_ops import kernel_limit, registry_limits

if TYPE_CHECKING:
    from protosurgeon.targets.target import Target

_TENSOR_HEADER_FIELDS = 2  # A TensorProto without values has only a dtype and a shape.


@dataclass(frozen=True)
class GraphDefBackend(Backend):
    """Writes the lowered graph itself, spelled as the runtime's registry defines its ops."""

    registry_file: Path | None = None
    """Defines the ops, attrs and dtypes that the runtime knows."""
    kernels_file: Path | None = None
    """Names the ops for which the runtime has a kernel."""
    suffixes: tuple[str, ...] = (".pb", ".bytes", ".pbtxt")

    runner = "the installed TensorFlow"

    @cached_property
    def _registry(self) -> Mapping[str, Op]:
        return op_files.read_registry(self.registry_file) if self.registry_file else {}

    @property
    def limits(self) -> Sequence[Limit]:
        limits = []
        if self.kernels_file:
            limits.append(kernel_limit(op_files.read_names(self.kernels_file)))
        if self.registry_file:
            limits += registry_limits(self._registry)
        return limits

    @property
    def lists_ops(self) -> bool:
        return bool(self.registry_file or self.kernels_file)

    def with_target_ops(self, target_name: str, path: Path) -> Backend:
        if op_files.is_registry(path):
            return replace(self, registry_file=path)
        return replace(self, kernels_file=path)

    def after_lowering(self, target: Target, model: Model) -> None:
        for graph in model.graph.with_bodies():
            for node in graph:
                _spell(node, self._registry.get(node.op))
        if remaining := obstacles.find(model.graph, target.all_limits):
            raise obstacles.refusal(target.runtime, model, remaining)

    def convert(
        self, target: Target, model: Model, outputs: Mapping[str, str], in_float16: bool
    ) -> ExportedFile:
        return ExportedFile(write=lambda destination: destination.write(model))


def _spell(node: Node, theirs: Op | None) -> None:
    """Spells a node so that a runtime which defines its op as `theirs` reads what we mean."""
    if node.header.HasField("experimental_type"):
        with node.unchecked.editing_header() as proto:
            proto.ClearField("experimental_type")
    if node.facts and theirs:
        _spell_defaults(node, node.facts, theirs)
    if node.op == "Const" and _omits_values(node):
        node.value = node.value  # Early runtimes do not take the absence of values for zeros.


def _spell_defaults(node: Node, ours: Op, theirs: Op) -> None:
    """Drops the defaults that the runtime lacks, and writes out those that it would not assume."""
    for name, default in ours.defaults.items():
        if name not in theirs.attrs:
            if node.attrs.raw(name) == default:
                node.attrs.discard(name)
        elif name not in node.header.attr and theirs.defaults.get(name) != default:
            node.attrs[name] = default


def _omits_values(constant: Node) -> bool:
    return len(constant.header.attr["value"].tensor.ListFields()) <= _TENSOR_HEADER_FIELDS
