"""Joins .tflite files of one signature each into one file, in which they share their weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from protosurgeon.runtime import litert_files

_SUBGRAPH_FIELDS = (
    "condSubgraphIndex",
    "bodySubgraphIndex",
    "thenSubgraphIndex",
    "elseSubgraphIndex",
    "initSubgraphIndex",
)
"""Names the options by which WHILE, IF and CALL_ONCE refer to a subgraph."""


def joined(files: Sequence[bytes]) -> bytes:
    """Returns a file with the signatures of all. The first file's graph stays the primary one."""
    whole, *parts = [litert_files.unpacked(data) for data in files]
    whole.metadata = None  # It names the oldest runtime that runs the first file alone.
    whole.operatorCodes = whole.operatorCodes or []
    buffer_indices: dict[bytes, int] = {}
    for index, buffer in enumerate(whole.buffers):
        buffer_indices.setdefault(_content(buffer), index)
    for part in parts:
        _share_buffers(whole, part, buffer_indices)
        _append_subgraphs(whole, part)
    return litert_files.serialized(whole)


def _content(buffer: Any) -> bytes:
    return b"" if buffer.data is None else bytes(buffer.data)


def _share_buffers(whole: Any, part: Any, buffer_indices: dict[bytes, int]) -> None:
    """Points the part's tensors at the buffers of the whole, which gains those that it lacks."""
    for subgraph in part.subgraphs:
        for tensor in subgraph.tensors:
            buffer = part.buffers[tensor.buffer]
            content = _content(buffer)
            if content not in buffer_indices:
                buffer_indices[content] = len(whole.buffers)
                whole.buffers.append(buffer)
            tensor.buffer = buffer_indices[content]


def _append_subgraphs(whole: Any, part: Any) -> None:
    first_subgraph = len(whole.subgraphs)
    for subgraph in part.subgraphs:
        for operator in subgraph.operators or ():
            operator.opcodeIndex += len(whole.operatorCodes)
            options = operator.builtinOptions
            for field in _SUBGRAPH_FIELDS:
                if hasattr(options, field):
                    setattr(options, field, getattr(options, field) + first_subgraph)
    for signature in part.signatureDefs:
        signature.subgraphIndex += first_subgraph
    whole.operatorCodes += part.operatorCodes or []
    whole.subgraphs += part.subgraphs
    whole.signatureDefs += part.signatureDefs
