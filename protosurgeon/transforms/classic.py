"""The Graph Transform Tool's transforms, by its names, parameters and defaults.

Each takes the model, and returns the number of changes.
"""

from __future__ import annotations

import itertools
import string
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.passes import (
    batch_norm,
    convolutions,
    duplicates,
    fold,
    identities,
    inputs,
    quantize,
)
from protosurgeon.passes.control_flow import control
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.pipeline import Pass
from protosurgeon.surgery.endpoints import output_tensors
from protosurgeon.surgery.trimming import trim, trim_throughout

AnyTransform = TypeVar("AnyTransform", bound=Callable[..., int])

TRANSFORMS: dict[str, Callable[..., int]] = {}
"""The transforms of this file, by name."""

_NEVER_LOGGED = kinds.SWITCHES | kinds.NEXT_ITERATIONS | kinds.ENTERS | {"LoopCond"}


def _transform(function: AnyTransform) -> AnyTransform:
    TRANSFORMS[function.__name__] = function
    return function


def _nodes(model: Model, op: str = "*") -> list[Node]:
    """Returns the nodes of one op, or all, in function bodies too."""
    nodes = [node for graph in model.graph.with_bodies() for node in graph.operations()]
    return nodes if op == "*" else [node for node in nodes if node.op == op]


@_transform
def add_default_attributes(model: Model) -> int:
    """Writes out every attr that has a default."""
    added = 0
    for node in _nodes(model):
        defaults = node.facts.defaults if node.facts else {}
        if missing := [name for name in defaults if name not in node.proto.attr]:
            with node.unchecked.editing() as proto:
                for name in missing:
                    proto.attr[name].CopyFrom(defaults[name])
            added += len(missing)
    return added


@_transform
def backport_concatv2(model: Model) -> int:
    """Turns ConcatV2 into the older Concat."""
    nodes = _nodes(model, "ConcatV2")
    protected = gradients.with_own_gradient(nodes)
    nodes = [node for node in nodes if node not in protected]
    for node in nodes:
        *parts, axis = node.inputs
        if axis.dtype != "int32":
            axis = node.graph.add_under(node, "Cast", axis, DstT="int32", name="axis").output
        node.unchecked.become("Concat", [axis, *parts])
    return len(nodes)


@_transform
def flatten_atrous_conv(model: Model) -> int:
    """Turns a convolution between SpaceToBatchND and BatchToSpaceND into one of a larger kernel."""
    return convolutions.flatten_atrous_conv.run_everywhere(model.graph)


@_transform
def fold_batch_norms(model: Model) -> int:
    """Folds constant scales and shifts into the convolution or MatMul before them."""
    return batch_norm.fold_scales.run_everywhere(model.graph)


@_transform
def fold_old_batch_norms(model: Model) -> int:
    """Folds fused batch norms in inference mode into the convolution before them."""
    return batch_norm.fold_norms.run_everywhere(model.graph)


@_transform
def fold_constants(
    model: Model,
    clear_output_shapes: bool = True,
    exclude_op: Sequence[str] = (),
    exclude_node: Sequence[str] = (),
    max_constant_size_in_bytes: int = 10 * 2**20,
) -> int:
    """Computes what does not depend on the inputs, and removes what is then unused."""

    def is_excluded(node: Node) -> bool:
        return node.op in exclude_op or node.name in exclude_node

    if clear_output_shapes:
        # This reaches into the functions too.
        recorded_shapes.forget(node for node in model.graph if node.op not in kinds.PLACEHOLDERS)
    folded = 0
    for graph in model.graph.with_bodies():
        folded += _fold_all(graph, max_constant_size_in_bytes, is_excluded)
    trim_throughout(model)
    return folded


def _fold_all(graph: Graph, max_bytes: int, is_excluded: fold.Filter) -> int:
    folded = 0
    while True:  # it ends, since each change leaves one node fewer to fold
        changes = fold.fold_shapes(graph, skip=is_excluded)
        changes += fold.fold_values(graph, max_bytes=max_bytes, skip=is_excluded)
        if not changes:
            break
        folded += changes
    reads = [node for node in graph.find(op="Identity") if node.input(0).node.op == "Const"]
    protected = gradients.protected_among(reads)
    needless = [node for node in reads if node not in protected and not is_excluded(node)]
    folded += identities.splice_out(graph, needless)
    control.drop_needless_controls(graph)
    return folded


def _fuse(model: Model, fusion: Pass) -> int:
    """Runs a pass that makes fused convolutions, unless the model may yet be trained."""
    if gradients.is_trainable(model.graph):
        model.notes.append(
            f"Skipped {fusion.name}, since a fused convolution has no gradient. "
            "Freeze the model first."
        )
        return 0
    return fusion.run_everywhere(model.graph)


@_transform
def fuse_pad_and_conv(model: Model) -> int:
    """Fuses MirrorPad and Conv2D."""
    return _fuse(model, convolutions.fuse_pad_and_conv)


@_transform
def fuse_resize_and_conv(model: Model) -> int:
    """Fuses ResizeBilinear and Conv2D, unless the resize has half-pixel centers."""
    return _fuse(model, convolutions.fuse_resize_and_conv)


@_transform
def fuse_resize_pad_and_conv(model: Model) -> int:
    """Fuses ResizeBilinear, MirrorPad and Conv2D."""
    return _fuse(model, convolutions.fuse_resize_pad_and_conv)


@_transform
def inline_partitionedcall(model: Model) -> int:
    """Replaces calls by their functions' bodies, at every depth."""
    inlined = inline_calls(model.graph)
    drop_unused_functions(model.graph)
    return inlined


@_transform
def insert_logging(
    model: Model,
    op: Sequence[str] = (),
    prefix: Sequence[str] = (),
    message: str = "",
    show_op: bool = False,
    show_name: bool = False,
    first_n: int = -1,
    summarize: int = 1024,
) -> int:
    """Adds a Print after each node that has consumers and matches both `op` and `prefix`."""
    graph = model.graph
    prefixes = tuple(prefix) or ("",)
    printers = {}
    for node in graph.find(op=op or None, where=lambda node: node.name.startswith(prefixes)):
        tensors = _printable_outputs(node)
        if not tensors:
            continue
        label = f";{node.op};" if show_op else ""
        if show_name:
            label += f";{node.name}__print__;"
        name = graph.unique_name(f"{node.name}__print__")
        attrs = {"message": label + message, "first_n": first_n, "summarize": summarize}
        printers[tensors[0]] = graph.add("Print", tensors[0], *tensors, name=name, **attrs)
    moves = {tensor: printer.output for tensor, printer in printers.items()}
    graph.unchecked.redirect(moves, spare=printers.values())
    return len(printers)


def _printable_outputs(node: Node) -> list[Tensor]:
    """Returns the outputs that are read, unless TensorFlow needs to see the node itself there."""
    consumer_ops = {consumer.op for consumer in node.consumers}
    sizes_a_list = node.op == "Const" and any("TensorList" in op for op in consumer_ops)
    heads_a_loop = node.op in kinds.MERGES and not consumer_ops.isdisjoint(kinds.SWITCHES)
    if node.op in _NEVER_LOGGED or sizes_a_list or heads_a_loop:
        return []
    read = [tensor for tensor in node.outputs if tensor.consumers]
    return [tensor for tensor in read if tensor.dtype and not tensor.dtype.is_ref]


@_transform
def merge_duplicate_nodes(model: Model) -> int:
    """Merges nodes that compute the same, equal constants among them."""
    return duplicates.merge_duplicates.run_everywhere(model.graph)


@_transform
def obfuscate_names(model: Model) -> int:
    """Gives short, meaningless names to all nodes but the inputs and outputs."""
    graph = model.graph
    kept = {node.name for node in graph if node.is_exposed or node.op in kinds.PLACEHOLDERS}
    free_names = (name for name in _short_names() if name not in kept)
    new_names = {node.name: next(free_names) for node in graph if node.name not in kept}
    graph.rename(new_names)
    graph.rest.ClearField("debug_info")
    for node in graph:
        if node.proto.HasField("experimental_debug_info"):
            with node.unchecked.editing() as proto:
                proto.ClearField("experimental_debug_info")
    return len(new_names)


def _short_names() -> Iterator[str]:
    for length in itertools.count(1):
        for letters in itertools.product(string.digits + string.ascii_letters, repeat=length):
            yield "".join(letters)


@_transform
def quantize_weights(model: Model, minimum_size: int = quantize.MINIMUM_SIZE) -> int:
    """Stores large float constants as bytes, behind a Dequantize."""
    return quantize.quantize_quint8.run_everywhere(model.graph, minimum_size=max(minimum_size, 1))


@_transform
def remove_attribute(model: Model, attribute_name: str, op_name: str = "*") -> int:
    """Deletes an attr, from the nodes of one op or from all."""
    nodes = [node for node in _nodes(model, op_name) if attribute_name in node.proto.attr]
    for node in nodes:
        node.attrs.discard(attribute_name)
    return len(nodes)


@_transform
def remove_control_dependencies(model: Model) -> int:
    """Drops control inputs, except those that keep a node in its loop or branch."""
    return control.drop_needless_controls(model.graph, even_after_effects=True)


@_transform
def remove_device(model: Model) -> int:
    """Clears every node's device."""
    return set_device(model)


@_transform
def remove_nodes(model: Model, op: Sequence[str], max_inputs: int = 1) -> int:
    """Replaces each node of these ops by its first input, except inputs, outputs and pivots."""
    ops = [name for alternatives in op for name in alternatives.split("|")]
    removed = 0
    for graph in model.graph.with_bodies():
        recorded = gradients.recorded_nodes(graph)
        nodes = graph.find(op=ops, where=lambda node: len(node.inputs) <= max_inputs)
        nodes = [node for node in nodes if node not in recorded]
        reshaping = [node for node in nodes if node.op not in identities.PASSING]
        graph.analyses.recorded_shapes.forget_downstream(reshaping)
        removed += identities.splice_out(graph, nodes)
    return removed


@_transform
def rename_attribute(
    model: Model, old_attribute_name: str, new_attribute_name: str, op_name: str = "*"
) -> int:
    """Renames an attr, on the nodes of one op or on all."""
    nodes = [node for node in _nodes(model, op_name) if old_attribute_name in node.proto.attr]
    if old_attribute_name != new_attribute_name:
        for node in nodes:
            node.attrs[new_attribute_name] = node.proto.attr[old_attribute_name]
            node.attrs.discard(old_attribute_name)
    return len(nodes)


@_transform
def rename_node(model: Model, old_node_name: str, new_node_name: str) -> int:
    """Renames a node, and every mention of it."""
    model.graph[old_node_name].name = new_node_name
    return 1


@_transform
def rename_op(model: Model, old_op_name: str, new_op_name: str) -> int:
    """Changes an op's name, and leaves its inputs and attrs as they are."""
    nodes = _nodes(model, old_op_name)
    for node in nodes:
        with node.editing() as proto:
            proto.op = new_op_name
    return len(nodes)


@_transform
def round_weights(model: Model, num_steps: int = 256) -> int:
    """Snaps float constants to evenly spaced levels, so that the file zips better."""
    if num_steps < 1:
        raise SurgeryError("round_weights needs a num_steps of at least 1.")
    return quantize.round_weights.run_everywhere(model.graph, num_steps=num_steps)


@_transform
def set_device(model: Model, device: str = "", if_default: bool = False) -> int:
    """Sets the device of every node, or only of those that have none."""
    nodes = [node for node in _nodes(model) if node.device != device]
    if if_default:
        nodes = [node for node in nodes if not node.device]
    for node in nodes:
        node.device = device
    return len(nodes)


@_transform
def sort_by_execution_order(model: Model) -> int:
    """Puts each node after its inputs."""
    before = list(model.graph)
    after = model.graph.topological()
    model.graph.unchecked.reorder(after)
    moved = [new for old, new in zip(before, after, strict=True) if old is not new]
    return len(moved)


class _Declaration(NamedTuple):
    """What a recipe says of an input."""

    dtype: str | None
    shape: str | None


@_transform
def strip_unused_nodes(
    model: Model,
    type: str | None = None,
    shape: str | None = None,
    name: Sequence[str] = (),
    type_for_name: Sequence[str] = (),
    shape_for_name: Sequence[str] = (),
) -> int:
    """Keeps the nodes between inputs and outputs. New placeholders keep dtype and shape."""
    if not len(name) == len(type_for_name) == len(shape_for_name):
        raise SurgeryError(
            "strip_unused_nodes needs one type_for_name and one shape_for_name for each name."
        )
    graph = model.graph
    size_before = len(graph)
    by_name = {}
    for one, dtype, sizes in zip(name, type_for_name, shape_for_name, strict=True):
        by_name[graph.tensor(one)] = _Declaration(dtype, sizes)
    cuts = {}
    for reference in model.inputs.values():
        tensor = graph.tensor(reference)
        if tensor.node.op != "Placeholder":
            cuts[tensor] = by_name.get(tensor, _Declaration(type, shape))
    _cut(model, cuts)
    trim(model)
    return abs(size_before - len(graph)) or len(cuts)


def _cut(model: Model, cuts: dict[Tensor, _Declaration]) -> None:
    """Makes each tensor an input, as it is declared."""
    outputs = output_tensors(model)
    dtypes = {
        tensor: DType.of(declared.dtype) for tensor, declared in cuts.items() if declared.dtype
    }
    inputs.cut(cuts, outputs, dtypes)
    for tensor, declared in cuts.items():
        if declared.dtype or declared.shape:
            inputs.drop_default(tensor)
        if declared.shape is not None:
            inputs.set_shape(tensor, shapes.parse(declared.shape))
