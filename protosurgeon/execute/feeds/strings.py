"""Generates strings that a model is likely to understand: words, Examples, sound and images."""

from __future__ import annotations

import base64
import io
import math
import wave
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from protosurgeon.execute.feeds.images import encode_jpegs
from protosurgeon.execute.feeds.ranges import ZEROS, Range, normal
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.usage import SAME_VALUES, table_sizes, uses
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import Example

_CHOICES = 8
_BYTES_OF_AN_ASSET = 2**22
_SAMPLES_A_SECOND = 16_000
_IMAGE_SHAPE = (48, 64, 3)
_RAW_ELEMENTS = 8

_FOREIGN_TEXTS = ("", "a", "the cat", " one  two\tthree ", "The Cat, sat!", "Ça va, Émile?")
"""The empty string stands for a missing feature."""
_WORDS_IN_A_LONG_TEXT = 150
_IMAGE_DECODERS = ("DecodeImage", "DecodeJpeg", "DecodePng", "DecodeGif", "DecodeAndCropJpeg")
_SAME_STRINGS = SAME_VALUES | {"TensorListFromTensor", "TensorListGetItem", "TensorArrayReadV3"}


class _Feature(NamedTuple):
    key: str
    values: Tensor
    length: int = 1
    has_default: bool = False


class Strings:
    """Draws strings for one trial. The numbers in an Example come from the trial's range."""

    def __init__(
        self, sources: Iterable[Sequence[bytes]], values: Range, random: np.random.Generator
    ) -> None:
        self._words = _words_from(sources, random)
        self._values = values
        self._random = random

    def suitable(self, tensor: Tensor) -> list[bytes]:
        """Returns some values that the first op to interpret the strings accepts."""
        random = self._random
        for decoder in _decoders(tensor):
            if decoder.op in kinds.EXAMPLE_PARSERS:
                return self._examples(_features(decoder))
            if decoder.op in _IMAGE_DECODERS:
                return encode_jpegs([_picture(random) for _ in range(_CHOICES)])
            if decoder.op == "DecodeBase64":
                return [base64.urlsafe_b64encode(text) for text in self.suitable(decoder.output)]
            if decoder.op == "DecodeWav":
                return [_sound(random) for _ in range(_CHOICES)]
            if decoder.op == "DecodeRaw":
                return [_raw_numbers(decoder, random) for _ in range(_CHOICES)]
            if decoder.op == "StringToNumber":
                return self._numerals(decoder.attrs["out_type"])
        return self._words

    def _numerals(self, dtype: DType) -> list[bytes]:
        draw = self._values.floats if dtype.is_float else self._values.integers
        numbers = draw(self._random, (_CHOICES,)) if draw else np.arange(1, 4)
        return [str(number).encode() for number in numbers.astype(dtype.numpy)]

    def _examples(self, features: list[_Feature]) -> list[bytes]:
        if self._values is ZEROS:  # The emptiest Example leaves all it can to the defaults.
            features = [feature for feature in features if not feature.has_default]
        examples = [Example() for _ in range(_CHOICES)]
        for key, tensor, length, _ in features:
            rows = self._feature_values(tensor, (_CHOICES, length))
            for example, row in zip(examples, rows, strict=True):
                feature = example.features.feature[key]
                if tensor.dtype == "string":
                    feature.bytes_list.value.extend(row)
                elif tensor.dtype == "float32":
                    feature.float_list.value.extend(row)
                else:
                    feature.int64_list.value.extend(row.astype(np.int64))
        return [example.SerializeToString(deterministic=True) for example in examples]

    def _feature_values(self, tensor: Tensor, shape: tuple[int, int]) -> Array:
        random = self._random
        if tensor.dtype == "string":
            return random.choice(np.array(self.suitable(tensor), object), shape)
        if tensor.dtype == "float32":
            return np.asarray((self._values.floats or normal(0, 1))(random, shape))
        if self._values.integers and not table_sizes(tensor):
            return np.asarray(self._values.integers(random, shape))
        return random.integers(min(table_sizes(tensor), default=2), size=shape)


def holds_numbers(tensor: Tensor) -> bool:
    """Tells whether numbers are parsed from the strings."""
    parsers = kinds.EXAMPLE_PARSERS | {"StringToNumber"}
    return any(decoder.op in parsers for decoder in _decoders(tensor))


def _decoders(tensor: Tensor) -> Iterator[Node]:
    """Yields the ops that read the strings, also where a loop takes them one at a time."""
    for consumer, index in uses(tensor, _SAME_STRINGS):
        if index == 0:
            yield consumer
        elif consumer.op == "TensorArrayScatterV3":
            for reader, _ in uses(consumer.output, _SAME_STRINGS):
                yield reader


def _words_from(sources: Iterable[Sequence[bytes]], random: np.random.Generator) -> list[bytes]:
    """Returns words of the model's own. Capitals and punctuation show how it tidies its text."""
    words = []
    for vocabulary in sources:
        indices = [0, -1, *random.integers(len(vocabulary), size=_CHOICES)]
        words += [vocabulary[index] for index in indices]
    capitalized = [word.title() for word in words[::4]]
    punctuated = [word + b"!" for word in words[1::4]]
    texts = [*words, *capitalized, *punctuated, *(text.encode() for text in _FOREIGN_TEXTS)]
    chosen = random.integers(len(texts), size=_WORDS_IN_A_LONG_TEXT)
    return [*texts, b" ".join(texts[index] for index in chosen)]


def vocabularies(model: Model) -> Iterator[Sequence[bytes]]:
    """Yields the string constants of the model, and the stored keys and files of its tables."""
    for keys, _ in model.store.tables.values():
        if keys.dtype == "string":
            yield [key for key in keys.read().flat if key] or [b""]
    for node in model.graph.find(op="Const"):
        if node.attrs["dtype"] != "string":
            continue
        if any("Restore" in consumer.op for consumer in node.consumers):
            continue
        if node.value.ndim and node.value.size:
            yield node.value.ravel().tolist()
    for asset in model.assets.values():
        if asset.path:
            with asset.path.open("rb") as file:
                yield file.read(_BYTES_OF_AN_ASSET).splitlines() or [b""]


def _features(parser: Node) -> list[_Feature]:
    """Returns the sparse features of a parser, and then the dense ones."""
    sparse_count = len(parser.attrs["sparse_types"])
    dense_count = len(parser.attrs["Tdense"])
    first_default = len(parser.inputs) - dense_count
    keys = _feature_keys(parser, parser.inputs[2:first_default])

    sparse_values = parser.outputs[sparse_count : 2 * sparse_count]
    features = [_Feature(key, values) for key, values in zip(keys, sparse_values, strict=False)]
    dense = zip(
        keys[sparse_count:],
        parser.outputs[3 * sparse_count :],
        parser.attrs["dense_shapes"],
        parser.inputs[first_default:],
        strict=False,
    )
    for key, values, shape, default in dense:
        length = math.prod(size or 1 for size in shape or ())
        features.append(_Feature(key, values, length, bool(shapes.size(default.shape))))
    ragged_values = parser.outputs[3 * sparse_count + dense_count :]
    ragged = zip(keys[sparse_count + dense_count :], ragged_values, strict=False)
    return features + [_Feature(key, values) for key, values in ragged]


def _feature_keys(parser: Node, key_inputs: Iterable[Tensor]) -> list[str]:
    if parser.op == "ParseSingleExample":
        return [*parser.attrs["sparse_keys"], *parser.attrs["dense_keys"]]
    holders = [walks.origin(tensor).node for tensor in key_inputs]
    return [key.decode() for node in holders if node.op == "Const" for key in node.value.flat]


def _picture(random: np.random.Generator) -> Array:
    """Returns noise on a background of a random color."""
    background = random.integers(0, 128, _IMAGE_SHAPE[-1])
    return np.asarray(background + random.integers(0, 128, _IMAGE_SHAPE), np.uint8)


def _sound(random: np.random.Generator) -> bytes:
    """Returns a second of noise as a WAV file."""
    samples = random.normal(0, random.uniform(100, 5000), _SAMPLES_A_SECOND)
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, _SAMPLES_A_SECOND, 0, "NONE", ""))
        sound.writeframes(samples.astype("<i2").tobytes())
    return buffer.getvalue()


def _raw_numbers(decoder: Node, random: np.random.Generator) -> bytes:
    """Returns the bytes of as many numbers as the Reshape behind a DecodeRaw takes."""
    count = _RAW_ELEMENTS
    for consumer, index in uses(decoder.output, frozenset({"Cast", "Identity"})):
        if consumer.op == "Reshape" and index == 0:
            shape = constants.value_of(consumer.inputs[1])
            count = count if shape is None else abs(math.prod(shape.tolist()))
    return random.uniform(0, 100, count).astype(decoder.attrs["out_type"].numpy).tobytes()
