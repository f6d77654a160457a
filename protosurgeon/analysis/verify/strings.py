"""Strings that a model is likely to understand."""

from __future__ import annotations

import io
import math
import wave
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.usage import SAME_VALUES, table_sizes, uses
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import model_of
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import Example

_CHOICES = 8
_BYTES_OF_AN_ASSET = 2**22
_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


class _Feature(NamedTuple):
    key: str
    values: Tensor
    length: int = 1
    has_default: bool = False


def suitable(
    tensor: Tensor, random: np.random.Generator, words: list[bytes] | None = None
) -> list[bytes]:
    """Some values to choose from."""
    words = words or _words(tensor.node.graph.library.main, random)
    for reader, index in uses(tensor, SAME_VALUES):
        if index == 0 and reader.op in _PARSERS:
            return _examples(_features(reader), words, random)
        if reader.op == "DecodeWav":
            return [_noise(random) for _ in range(_CHOICES)]
        if reader.op == "StringToNumber":
            return [b"1", b"2", b"3"]
    return words


def far_end(tensor: Tensor, random: np.random.Generator) -> bytes | None:
    """What a model may not take: an example that leaves all to the defaults, or a negative fraction."""
    for reader, index in uses(tensor, SAME_VALUES):
        if index == 0 and reader.op in _PARSERS:
            required = (feature for feature in _features(reader) if not feature.has_default)
            return _examples(required, _words(tensor.node.graph.library.main, random), random)[0]
        if reader.op == "StringToNumber":
            return b"-1.5"
    return None


def _words(graph: Graph, random: np.random.Generator) -> list[bytes]:
    """Capitals and punctuation show how a model tidies its text."""
    words = [
        source[index]
        for source in _vocabularies(graph)
        for index in (0, -1, *random.integers(len(source), size=_CHOICES))
    ]
    untidy = [*(word.title() for word in words[::4]), *(word + b"!" for word in words[1::4])]
    return [*words, *untidy, b"a", b"the cat", b"one two three", b"The Cat, sat!"]


def _vocabularies(graph: Graph) -> Iterator[Sequence[bytes]]:
    for node in graph.find(
        op="Const", where=lambda node: node.output.dtype == "string" and node.output.shape
    ):
        if shapes.size(node.output.shape) and not any(
            "Restore" in reader.op for reader in node.consumers
        ):
            yield node.value.ravel().tolist()
    model = model_of(graph)
    for asset in model.assets.values() if model else ():
        if asset.path:
            with asset.path.open("rb") as file:
                yield file.read(_BYTES_OF_AN_ASSET).splitlines() or [b""]


def _examples(
    features: Iterable[_Feature], words: list[bytes], random: np.random.Generator
) -> list[bytes]:
    examples = [Example() for _ in range(_CHOICES)]
    for key, tensor, length, _ in features:
        dtype = tensor.dtype or DType("int64")
        texts = suitable(tensor, random, words) if dtype == "string" else []
        for example in examples:
            feature = example.features.feature[key]
            if texts:
                feature.bytes_list.value.extend(
                    texts[index] for index in random.integers(len(texts), size=length)
                )
            elif dtype.is_float:
                feature.float_list.value.extend(random.standard_normal(length))
            else:
                feature.int64_list.value.extend(
                    random.integers(min(table_sizes(tensor), default=2), size=length)
                )
    return [example.SerializeToString(deterministic=True) for example in examples]


def _features(parser: Node) -> Iterator[_Feature]:
    attrs, inputs, outputs = parser.attrs, parser.inputs, parser.outputs
    sparse, dense = len(attrs["sparse_types"]), len(attrs["Tdense"])
    holders = (walks.origin(tensor).node for tensor in inputs[2 : len(inputs) - dense])
    keys = [key.decode() for node in holders if node.op == "Const" for key in node.value.flat]
    keys = keys or [*attrs.get("sparse_keys", ()), *attrs.get("dense_keys", ())]
    values = [*outputs[sparse : 2 * sparse], *outputs[3 * sparse :]]
    for index, (key, tensor) in enumerate(zip(keys, values, strict=False)):
        if 0 <= (own := index - sparse) < dense:
            shape = attrs["dense_shapes"][own] or ()
            yield _Feature(
                key,
                tensor,
                math.prod(n or 1 for n in shape),
                bool(shapes.size(inputs[own - dense].shape)),
            )
        else:
            yield _Feature(key, tensor)


def _noise(random: np.random.Generator) -> bytes:
    """A second of it, as a WAV file."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(
            random.normal(0, random.uniform(100, 5000), 16000).astype("<i2").tobytes()
        )
    return buffer.getvalue()
