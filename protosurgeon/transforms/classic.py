"""The Graph Transform Tool's transforms, by its names, parameters and defaults.

Each public function is one. It takes the model, and returns the number of changes.
"""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator, Sequence

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.passes import (
    convolutions,
    duplicates,
    fold,
    identities,
    inputs,
    quantize,
    standard,
)
from protosurgeon.passes.control_flow import control
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.surgery.trimming import trim, trim_throughout


def _nodes(model: Model, op: str = "*") -> list[Node]:
    return [
        node
        for graph in model.graph.with_bodies()
        for node in graph.operations()
        if op in ("*", node.op)
    ]


def add_default_attributes(model: Model) -> int:
    """Writes out every attr that has a default."""
    defaults = (
        (node, key, value)
        for node in _nodes(model)
        if node.facts
        for key, value in node.facts.defaults.items()
    )
    missing = [(node, key, value) for node, key, value in defaults if key not in node.proto.attr]
    for node, key, value in missing:
        node.proto.attr[key].CopyFrom(value)
    return len(missing)


def backport_concatv2(model: Model) -> int:
    """Turns ConcatV2 into the older Concat."""
    nodes = _nodes(model, "ConcatV2")
    for node in nodes:
        *parts, axis = node.inputs
        if axis.dtype != "int32":
            axis = node.graph.add_under(node, "Cast", axis, DstT="int32", name="axis").output
        node.unchecked.become("Concat", [axis, *parts])
    return len(nodes)


def flatten_atrous_conv(model: Model) -> int:
    """Turns a convolution between SpaceToBatchND and BatchToSpaceND into one with a larger kernel."""
    return convolutions.flatten_atrous_conv.apply(model)


def fold_batch_norms(model: Model) -> int:
    """Folds constant scales and shifts into the convolution or MatMul before them."""
    return sum(map(standard.SCALES.run, model.graph.with_bodies()))


def fold_old_batch_norms(model: Model) -> int:
    """Folds fused batch norms in inference mode into the convolution before them."""
    return sum(map(standard.NORMS.run, model.graph.with_bodies()))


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

    folded = 0
    for graph in model.graph.with_bodies():
        if clear_output_shapes:
            recorded_shapes.forget(node for node in graph if node.op not in kinds.PLACEHOLDERS)
        while found := fold.fold_shapes(graph, is_excluded) + fold.fold_constants(
            graph, max_constant_size_in_bytes, is_excluded
        ):
            folded += found
        reads = graph.find(
            op="Identity",
            where=lambda node: node.inputs[0].node.op == "Const" and not is_excluded(node),
        )
        folded += identities.splice_out(graph, reads)
        control.drop_needless_controls(graph)
    trim_throughout(model)
    return folded


def fuse_pad_and_conv(model: Model) -> int:
    """Fuses MirrorPad and Conv2D."""
    return convolutions.fuse_pad_and_conv.apply(model)


def fuse_resize_and_conv(model: Model) -> int:
    """Fuses ResizeBilinear and Conv2D, unless the resize has half-pixel centres."""
    return convolutions.fuse_resize_and_conv.apply(model)


def fuse_resize_pad_and_conv(model: Model) -> int:
    """Fuses ResizeBilinear, MirrorPad and Conv2D."""
    return convolutions.fuse_resize_pad_and_conv.apply(model)


def inline_partitionedcall(model: Model) -> int:
    """Replaces calls by their functions' bodies, at every depth."""
    inlined = inline_calls(model.graph)
    drop_unused_functions(model.graph)
    return inlined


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
    """Puts a Print behind each node that is read and passes both filters."""
    graph = model.graph
    nodes = [
        node for node in graph.find(op=op or None) if node.name.startswith(tuple(prefix) or "")
    ]
    nodes = [
        node
        for node in nodes
        if node.op not in kinds.SWITCHES | kinds.NEXT_ITERATIONS | kinds.ENTERS | {"LoopCond"}
    ]
    printers = {}
    for node in nodes:
        read = [
            tensor
            for tensor in node.outputs
            if tensor.consumers and tensor.dtype and not tensor.dtype.is_ref
        ]
        sizes_a_list = node.op == "Const" and any(
            "TensorList" in reader.op for reader in node.consumers
        )
        if (
            read
            and not sizes_a_list
            and not any(
                reader.op in kinds.SWITCHES for reader in node.consumers if node.op in kinds.MERGES
            )
        ):
            text = f";{node.op};" * show_op + f";{node.name}__print__;" * show_name + message
            name = graph.unique_name(f"{node.name}__print__")
            printers[read[0]] = graph.add(
                "Print",
                read[0],
                *read,
                name=name,
                message=text,
                first_n=first_n,
                summarize=summarize,
            )
    graph.unchecked.redirect(
        {tensor: printer.output for tensor, printer in printers.items()}, spare=printers.values()
    )
    return len(printers)


def merge_duplicate_nodes(model: Model) -> int:
    """Merges nodes that compute the same, equal constants among them."""
    return sum(map(duplicates.merge_duplicates, model.graph.with_bodies()))


def obfuscate_names(model: Model) -> int:
    """Gives short, meaningless names to all nodes but the inputs and outputs."""
    graph = model.graph
    kept = {node.name for node in graph if node.is_exposed or node.op in kinds.PLACEHOLDERS}
    fresh = (name for name in _short_names() if name not in kept)
    new_names = {node.name: next(fresh) for node in graph if node.name not in kept}
    graph.rename(new_names)
    graph.rest.ClearField("debug_info")
    for node in graph:
        node.proto.ClearField("experimental_debug_info")
    return len(new_names)


def _short_names() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map(
            "".join, itertools.product(string.digits + string.ascii_letters, repeat=length)
        )


def quantize_weights(model: Model, minimum_size: int = 1024) -> int:
    """Stores large float constants as bytes, behind a Dequantize."""
    return sum(
        quantize.quantize_quint8(graph, max(minimum_size, 1)) for graph in model.graph.with_bodies()
    )


def remove_attribute(model: Model, attribute_name: str, op_name: str = "*") -> int:
    """Deletes an attr, from the nodes of one op or from all."""
    nodes = [node for node in _nodes(model, op_name) if attribute_name in node.proto.attr]
    for node in nodes:
        del node.attrs[attribute_name]
    return len(nodes)


def remove_control_dependencies(model: Model) -> int:
    """Drops control inputs, except those that keep a node in its loop or branch."""
    return control.drop_needless_controls(model.graph, even_after_effects=True)


def remove_device(model: Model) -> int:
    """Clears every node's device."""
    return set_device(model)


def remove_nodes(model: Model, op: Sequence[str], max_inputs: int = 1) -> int:
    """Splices out the nodes of these ops through their first input. Inputs, outputs and pivots stay."""
    graphs, ops = model.graph.with_bodies(), "|".join(op).split("|")
    return sum(
        identities.splice_out(g, g.find(op=ops, where=lambda node: len(node.inputs) <= max_inputs))
        for g in graphs
    )


def rename_attribute(
    model: Model, old_attribute_name: str, new_attribute_name: str, op_name: str = "*"
) -> int:
    """Renames an attr, on the nodes of one op or on all."""
    nodes = [node for node in _nodes(model, op_name) if old_attribute_name in node.proto.attr]
    for node in nodes if old_attribute_name != new_attribute_name else ():
        node.attrs[new_attribute_name] = node.proto.attr[old_attribute_name]
        del node.attrs[old_attribute_name]
    return len(nodes)


def rename_node(model: Model, old_node_name: str, new_node_name: str) -> int:
    """Renames a node, and every mention of it."""
    model.graph[old_node_name].name = new_node_name
    return 1


def rename_op(model: Model, old_op_name: str, new_op_name: str) -> int:
    """Changes an op's name, and nothing else."""
    nodes = _nodes(model, old_op_name)
    for node in nodes:
        with node.unchecked.editing() as proto:
            proto.op = new_op_name
    return len(nodes)


def round_weights(model: Model, num_steps: int = 256) -> int:
    """Snaps float constants to evenly spaced levels, so that the file zips better."""
    if num_steps < 1:
        raise SurgeryError("round_weights needs a num_steps of at least 1.")
    return sum(quantize.round_weights(graph, num_steps) for graph in model.graph.with_bodies())


def set_device(model: Model, device: str = "", if_default: bool = False) -> int:
    """Sets the device of every node, or only of those that have none."""
    nodes = [
        node for node in _nodes(model) if node.device != device and not (if_default and node.device)
    ]
    for node in nodes:
        node.device = device
    return len(nodes)


def sort_by_execution_order(model: Model) -> int:
    """Puts each node after its inputs."""
    before, after = list(model.graph), model.graph.topological()
    model.graph.unchecked.reorder(after)
    return sum(old is not new for old, new in zip(before, after, strict=True))


def strip_unused_nodes(
    model: Model,
    type: str | None = None,
    shape: str | None = None,
    name: Sequence[str] = (),
    type_for_name: Sequence[str] = (),
    shape_for_name: Sequence[str] = (),
) -> int:
    """Keeps what lies between inputs and outputs. A cut keeps its tensor's dtype and shape, unless they are given."""
    if not len(name) == len(type_for_name) == len(shape_for_name):
        raise SurgeryError(
            "strip_unused_nodes needs one type_for_name and one shape_for_name for each name."
        )
    graph, before = model.graph, len(model.graph)
    given = {
        graph.tensor(own): spec
        for own, *spec in zip(name, type_for_name, shape_for_name, strict=True)
    }
    cuts = [
        tensor
        for tensor in map(graph.tensor, model.inputs.values())
        if tensor.node.op != "Placeholder"
    ]
    declared: dict[object, Sequence[str | None]] = {
        tensor: given.get(tensor, (type, shape)) for tensor in cuts
    }
    dtypes = {tensor: DType.of(declared[tensor][0]) for tensor in cuts if declared[tensor][0]}
    inputs.cut(
        cuts,
        [tensor for output in model.outputs.values() for tensor in model.tensors_of(output)],
        dtypes,
    )
    for tensor in cuts:
        if any(declared[tensor]):
            inputs.drop_default(tensor)
        if (sizes := declared[tensor][1]) is not None:
            inputs.set_shape(tensor, shapes.parse(sizes))
    trim(model)
    return abs(before - len(graph)) or len(cuts)
