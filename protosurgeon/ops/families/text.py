"""Ops on strings, and the parsers that turn strings into tensors."""

from __future__ import annotations

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Fact, Output
from protosurgeon.ops.families.reductions import reduced_shape
from protosurgeon.ops.records import Record, Trait
from protosurgeon.ops.rules import SCALAR, VECTOR, fixed, like_first, repeated, scalar
from protosurgeon.ops.sizes import Sizes


def _joined_shape(_: Attrs, *parts: Fact) -> Sizes | None:
    """Infers the shape of StringJoin, whose inputs are scalars or else all have one shape."""
    shapes = [part.shape for part in parts if part.shape != SCALAR]
    return sizes.agreed_shape(*shapes) if shapes else SCALAR


def _substring_shape(_: Attrs, strings: Fact, position: Fact, _length: Fact) -> Sizes:
    return sizes.broadcast(strings.sizes, position.sizes)


def _features(
    dense_shapes: list[Sizes | None], sparse_count: int, batch: Sizes | None
) -> list[Output]:
    """Returns the sparse and then the dense outputs of a parser of Example protos."""
    rank = None if batch is None else len(batch) + 1
    dense = [None if batch is None or shape is None else (*batch, *shape) for shape in dense_shapes]
    return [
        *repeated((None, rank), sparse_count),
        *repeated(VECTOR, sparse_count),
        *repeated((rank,), sparse_count),
        *dense,
    ]


def _parse_example_shape(attrs: Attrs, serialized: Fact, *_: Fact) -> list[Output]:
    return _features(attrs["dense_shapes"], attrs["Nsparse"], serialized.of_rank(1))


def _parse_example_v2_shape(attrs: Attrs, serialized: Fact, *_: Fact) -> list[Output]:
    ragged = repeated(VECTOR, 2 * len(attrs["ragged_value_types"]))
    return [*_features(attrs["dense_shapes"], attrs["num_sparse"], serialized.shape), *ragged]


def _single_sequence_shape(attrs: Attrs, *_: Fact) -> list[Output]:
    return [
        *_features(attrs["context_dense_shapes"], attrs["Ncontext_sparse"], SCALAR),
        *_features(attrs["feature_list_dense_shapes"], attrs["Nfeature_list_sparse"], VECTOR),
    ]


def _sequence_shape(attrs: Attrs, serialized: Fact, *_: Fact) -> list[Output]:
    batch = serialized.sizes
    steps = (*batch, None)
    context_count = len(attrs["context_ragged_value_types"])
    list_count = len(attrs["feature_list_ragged_value_types"])
    splits = VECTOR if batch else None  # for one example, the kernel gives scalars instead
    return [
        *_features(attrs["context_dense_shapes"], attrs["Ncontext_sparse"], batch),
        *repeated(VECTOR, context_count),
        *repeated(splits, context_count),
        *_features(attrs["feature_list_dense_shapes"], attrs["Nfeature_list_sparse"], steps),
        *repeated(batch, attrs["Nfeature_list_dense"]),
        *repeated(VECTOR, list_count),
        *repeated(splits, list_count),
        *repeated(VECTOR, list_count),
    ]


def _csv_shape(_: Attrs, records: Fact, *defaults: Fact) -> list[Output]:
    return repeated(records.shape, len(defaults))


def _padded_raw_shape(attrs: Attrs, strings: Fact, length: Fact) -> Sizes:
    return (*strings.sizes, sizes.divide(length.as_size, attrs["out_type"].itemsize))


_FINGERPRINT_BYTES = 8
_PARSER = {Trait.EXAMPLE_PARSER}

RECORDS = [
    # One string for each string
    Record("AsString StringToNumber StringLength StringToHashBucket*", shape=like_first),
    Record("StringLower StringStrip StringUpper UnicodeScript UnicodeTranscode", shape=like_first),
    Record("RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace", shape=like_first),
    Record("DecodeBase64 EncodeBase64 DecodeCompressed DecodeJSONExample", shape=like_first),
    Record("Substr", shape=_substring_shape),
    # Joining and splitting
    Record("StringJoin", shape=_joined_shape),
    Record("ReduceJoin", shape=reduced_shape),
    Record("StringFormat SerializeTensor", shape=scalar),
    Record("StringSplit StringSplitV2", shape=fixed((None, 2), VECTOR, (2,))),
    Record("StringNGrams", shape=lambda _, _data, splits: [VECTOR, splits.of_rank(1)]),
    Record("UnicodeDecode UnicodeDecodeWithOffsets", shape=fixed(VECTOR, VECTOR, VECTOR)),
    Record("UnicodeEncode", shape=lambda _, _x, splits: (sizes.subtract(splits.size_at(0), 1),)),
    Record("Fingerprint", shape=lambda _, data, _method: (data.size_at(0), _FINGERPRINT_BYTES)),
    # Parsers
    Record("ParseExample", _PARSER, _parse_example_shape),
    Record("ParseExampleV2", _PARSER, _parse_example_v2_shape),
    Record(
        "ParseSingleExample",
        _PARSER,
        lambda attrs, *_: _features(attrs["dense_shapes"], attrs["num_sparse"], ()),
    ),
    Record("ParseSingleSequenceExample", shape=_single_sequence_shape),
    Record("ParseSequenceExampleV2", shape=_sequence_shape),
    Record("DecodeCSV", shape=_csv_shape),
    Record("DecodeRaw", shape=lambda _, strings: (*strings.sizes, None)),
    Record("DecodePaddedRaw", shape=_padded_raw_shape),
]
