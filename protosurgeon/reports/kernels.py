"""Describes the kernels, windows and strides of layers."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from protosurgeon.graph.node import Node
from protosurgeon.ops import shapes
from protosurgeon.ops.catalog import record_of

_TITLES = {"ksize": "window", "strides": "strides", "dilations": "dilations"}


def kernels_of(nodes: Iterable[Node], fed: Collection[Node]) -> dict[Node, str]:
    """Returns a phrase such as `kernel [3,3,3,32], strides 2x2` for each node that has one.

    The `fed` nodes depend on the model's inputs, and so are no kernels.
    """
    phrases = {}
    for node in nodes:
        parts = [f"kernel {shapes.show(shape)}" for shape in _kernel_shapes(node, fed)]
        for attr, title in _TITLES.items():
            if sizes := _spatial_sizes(node, attr):
                parts.append(f"{title} {sizes}")
        if parts:
            phrases[node] = ", ".join(parts)
    return phrases


def _kernel_shapes(node: Node, fed: Collection[Node]) -> list[shapes.Shape]:
    weights = record_of(node.op).weights
    if weights is None or node not in fed:
        return []
    kernels = [tensor for index, tensor in enumerate(node.inputs) if index in weights.inputs]
    found = [tensor.shape for tensor in kernels if tensor.node not in fed]
    return [shape for shape in found if shape and len(shape) > 1]


def _spatial_sizes(node: Node, attr: str) -> str:
    """Returns an attr such as [1, 2, 2, 1] as `2x2`, and nothing where all its sizes are 1."""
    stored = node.attrs.raw(attr)
    sizes = list(stored.list.i) if stored else []
    if all(size == 1 for size in sizes):
        return ""
    is_channels_first = str(node.attrs.get("data_format", "")).startswith("NC")
    spatial = sizes[2:] if is_channels_first else sizes[1:-1]
    return "x".join(str(size) for size in spatial)
