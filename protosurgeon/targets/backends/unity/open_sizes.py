"""Suggests the --input-shape with which Unity would take a model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.sizes import OpenSize, Size

_SAMPLE_LENGTH = 20
_SAMPLE_SIZE = 64


def for_loops(inputs: Mapping[str, Tensor], loops: Iterable[Node]) -> str | None:
    """Returns advice on fixing the sizes that the loops count to, if inputs have those."""
    counted: set[Hashable] = set()
    for loop in loops:
        for scalar in (tensor for tensor in loop.inputs if tensor.shape == ()):
            for size in loop.graph.analyses.shapes.sizes_in(scalar) or ():
                counted |= _symbols(size)

    def length(axis: int, size: Size) -> int | None:
        return _SAMPLE_LENGTH if _symbols(size) & counted else None

    flags = _flags(inputs, length)
    if not flags:
        return None
    return f"A loop of fixed length is unrolled. Give {flags}, or your length for {_SAMPLE_LENGTH}."


def for_all(inputs: Mapping[str, Tensor]) -> str | None:
    """Returns advice on fixing every open size, if there is any."""
    flags = _flags(inputs, lambda axis, size: _SAMPLE_SIZE if axis else 1)
    return f"Set the dynamic sizes to the values that you need, as in {flags}" if flags else None


def _symbols(size: Size) -> frozenset[Hashable]:
    return size.symbols if isinstance(size, OpenSize) else frozenset()


def _flags(inputs: Mapping[str, Tensor], choose: Callable[[int, Size], int | None]) -> str:
    """Returns an --input-shape for each input for one of whose open axes a size is chosen."""
    flags = []
    for label, tensor in inputs.items():
        sizes = tensor.node.graph.analyses.shapes.sizes(tensor) or ()
        shape = tuple(
            size if isinstance(size, int) else choose(axis, size) for axis, size in enumerate(sizes)
        )
        if shape != tensor.shape:
            text = ",".join("?" if size is None else str(size) for size in shape)
            flags.append(f"--input-shape {label}={text}")
    return " ".join(flags)
