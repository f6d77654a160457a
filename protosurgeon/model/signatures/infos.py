"""Reads the TensorInfos of a SignatureDef."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from protosurgeon.runtime.schemas import TensorInfo

RESERVED_PREFIX = "__saved_model"
"""TensorFlow keeps the signatures whose keys begin so for itself."""


def tensors_of(infos: Mapping[str, TensorInfo]) -> dict[str, str]:
    """Returns the tensor behind each key of a SignatureDef's inputs or outputs.

    The components of a sparse or ragged tensor get keys of their own.
    """
    return {label: name for key in sorted(infos) for label, name in components(key, infos[key])}


def components(key: str, info: TensorInfo) -> Iterator[tuple[str, str]]:
    """Yields the key and the name of each tensor that one input or output consists of."""
    if info.HasField("coo_sparse"):
        yield f"{key}/indices", info.coo_sparse.indices_tensor_name
        yield f"{key}/values", info.coo_sparse.values_tensor_name
        yield f"{key}/dense_shape", info.coo_sparse.dense_shape_tensor_name
    for index, component in enumerate(info.composite_tensor.components):
        yield from components(f"{key}/{index}", component)
    if info.name:
        yield key, info.name
