"""Strings that a model is likely to understand."""

from __future__ import annotations

import io
import math
import wave
from collections.abc import Iterator, Sequence

import numpy as np

from protosurgeon.graph import shapes, walks
from protosurgeon.graph.dtypes import DType
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.graph.usage import SAME_VALUES, table_sizes, uses
from protosurgeon.runtime.schemas import Example

_CHOICES = 8
_BYTES_OF_AN_ASSET = 2**22
_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


def suitable(tensor: Tensor, random: np.random.Generator) -> list[bytes]:
    """Some values to choose from. Capitals and punctuation show how a model tidies its text."""
    for reader, index in uses(tensor, SAME_VALUES):
        if index == 0 and reader.op in _PARSERS:
            return _examples(reader, random)
        if reader.op == "DecodeWav":
            return [_noise(random) for _ in range(_CHOICES)]
        if reader.op == "StringToNumber":
            return [b"1", b"2", b"3", *[b"-1.5"] * reader.attrs["out_type"].is_float]
    words = [
        source[index]
        for source in _vocabularies(tensor.node.graph.library.main)
        for index in (0, -1, *random.integers(len(source), size=_CHOICES))
    ]
    untidy = [*(word.title() for word in words[::4]), *(word + b"!" for word in words[1::4])]
    return [*words, *untidy, b"a", b"the cat", b"one two three", b"The Cat, sat!"]


def _vocabularies(graph: Graph) -> Iterator[Sequence[bytes]]:
    for node in graph.find(op="Const", where=lambda node: node.output.dtype == "string" and node.output.shape):
        if shapes.size(node.output.shape) and not any("Restore" in reader.op for reader in node.consumers):
            yield node.value.ravel().tolist()
    for asset in graph.owner.assets.values() if graph.owner else ():
        if asset.path:
            with asset.path.open("rb") as file:
                yield file.read(_BYTES_OF_AN_ASSET).splitlines() or [b""]


def _examples(parser: Node, random: np.random.Generator) -> list[bytes]:
    """With every feature that the parser asks for, but that some lack those with a default."""
    examples = [Example() for _ in range(_CHOICES)]
    for key, tensor, length, has_default in _features(parser):
        dtype = tensor.dtype or DType("int64")
        words = suitable(tensor, random) if dtype == "string" else []
        for example in examples[_CHOICES // 4 if has_default else 0 :]:
            feature = example.features.feature[key]
            if words:
                feature.bytes_list.value.extend(words[index] for index in random.integers(len(words), size=length))
            elif dtype.is_float:
                feature.float_list.value.extend(random.standard_normal(length))
            else:
                feature.int64_list.value.extend(random.integers(min(table_sizes(tensor), default=2), size=length))
    return [example.SerializeToString(deterministic=True) for example in examples]


def _features(parser: Node) -> Iterator[tuple[str, Tensor, int, bool]]:
    """For each its key, the output with its values, their number, and whether it may be left out."""
    attrs, inputs, outputs = parser.attrs, parser.inputs, parser.outputs
    sparse, dense = len(attrs["sparse_types"]), len(attrs["Tdense"])
    holders = (walks.origin(tensor).node for tensor in inputs[2 : len(inputs) - dense])
    keys = [key.decode() for node in holders if node.op == "Const" for key in node.value.flat]
    keys = keys or [*attrs.get("sparse_keys", ()), *attrs.get("dense_keys", ())]
    values = [*outputs[sparse : 2 * sparse], *outputs[3 * sparse :]]
    for index, (key, tensor) in enumerate(zip(keys, values, strict=False)):
        if 0 <= (own := index - sparse) < dense:
            shape = attrs["dense_shapes"][own] or ()
            yield key, tensor, math.prod(size or 1 for size in shape), bool(shapes.size(inputs[own - dense].shape))
        else:
            yield key, tensor, 1, False


def _noise(random: np.random.Generator) -> bytes:
    """A second of it, as a WAV file."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(random.normal(0, random.uniform(100, 5000), 16000).astype("<i2").tobytes())
    return buffer.getvalue()
