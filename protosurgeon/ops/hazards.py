"""Ops that reach outside the process."""

from __future__ import annotations

import re
from functools import cache

from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import NodeDef

_EFFECTS = {
    "calls Python": r"(Eager)?PyFunc.*|GeneratorDataset",
    "ends the process": "Abort",
    "runs a graph that is held in a string": "DatasetFromGraph",
    "opens connections": (
        r"Rpc.*|TryRpc|DataService.*|RegisterDataset.*|RemoteCall|Collective.*|Nccl.*|_?(Host)?(Send|Recv)"
    ),
    "writes files": (
        rf"{'|'.join(kinds.SAVES - {'ShardedFilename', 'ShardedFilespec'})}|WriteFile|SaveDataset.*|DatasetToTFRecord"
        r"|CreateSummary(File|Db)Writer|.*Snapshot.*Dataset.*|DistributedSave|DumpTensor|CalibrationStatisticsSaver"
        r"|CacheDataset.*|Debug(Identity|NanCount|NumericSummary).*|FileSystemSetConfiguration"
    ),
    "reads files": (
        rf"{'|'.join(kinds.RESTORES)}|DTensorRestoreV2|ReadFile|MatchingFiles.*|.*Reader(V2)?|ReaderRead.*|RecordInput"
        r"|(TFRecord|TextLine|FixedLengthRecord|CSV|Sql|LMDB|Load)Dataset.*|InitializeTableFromTextFile.*"
        r"|GenerateVocabRemapping|LoadAndRemapMatrix|Skipgram|ImmutableConst"
    ),
}
_HARMLESS_VALUES = {
    "output_stream": (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)"),
    "vocab_file": (b"",),
    "descriptor_source": (b"local://",),
}


def side_effect(node: NodeDef) -> str | None:
    """What a node does beyond computing, such as "writes files"."""
    for key, harmless in _HARMLESS_VALUES.items():
        if (
            key in node.attr
            and node.attr[key].s not in harmless
            and not node.attr[key].s.startswith(b"bytes://")
        ):
            return "writes files" if key == "output_stream" else "reads files"
    return _effect_of(node.op.removeprefix("Experimental"))


@cache
def _effect_of(op: str) -> str | None:
    return next((effect for effect, pattern in _EFFECTS.items() if re.fullmatch(pattern, op)), None)
