"""The targets. Each is data: what it takes, and which of the general rewrites it needs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import protos
from protosurgeon.graph.graph import Graph
from protosurgeon.ops.registry import Op, Registry
from protosurgeon.passes.batch_norm import FUSED_NORMS
from protosurgeon.runtime.onnx_files import OnnxNode
from protosurgeon.runtime.schemas import OpList
from protosurgeon.support.files import explained
from protosurgeon.support.wording import not_found
from protosurgeon.targets import unity

_HERE = Path(__file__).parent
_FIRST_OPSET_WITH_ROUND_AND_SIZES = 11

_FOR_CONVERTERS = frozenset(
    {"EnsureShape", "GuaranteeConst", "PlaceholderWithDefault", "Erfc", "BlockLSTM", "BlockLSTMV2"}
    | {"DynamicPartition", "DynamicStitch", "ParallelDynamicStitch", *FUSED_NORMS}
)


@dataclass(frozen=True)
class Target:
    name: str
    format: Literal["graphdef", "onnx", "litert"]
    suffix: str
    runtime: str
    """What runs the file, as the report calls it."""
    registry_file: Path | None = None
    """The ops, attrs and dtypes of a TensorFlow."""
    op_list_file: Path | None = None
    """The only ops that it runs: TensorFlow's with a kernel, or ONNX's."""
    avoids: frozenset[str] = frozenset()
    """Ops to lower before a converter sees them."""
    limits: frozenset[str] = frozenset()
    """What its kernels lack, though no registry says so. `limits.LIMITS` has each."""
    opsets: range = range(0)
    opset: int = 0
    is_for_ml_agents: bool = False
    prepare: Callable[[Graph], None] | None = None
    """A last rewrite, of the copy that tf2onnx gets."""
    misreadings: Callable[[OnnxNode], Iterable[str]] | None = None
    """Why its importer would get a node wrong, though it knows the op."""

    @cached_property
    def registry(self) -> Mapping[str, Op] | None:
        return _read_registry(self.registry_file) if self.registry_file else None

    @cached_property
    def op_list(self) -> frozenset[str] | None:
        return _read_names(self.op_list_file) if self.op_list_file else None


def _tensorflow(version: str, *limits: str) -> Target:
    found = frozenset({"channels first", "groups", "high rank", *limits})
    return Target(
        f"tf{version}",
        "graphdef",
        ".pb",
        f"TensorFlow {version}",
        _HERE / f"tf{version}.pbtxt",
        limits=found,
    )


def _onnx(name: str, runtime: str, opsets: range, opset: int, *avoids: str) -> Target:
    lowered, limits = _FOR_CONVERTERS | {"OneHot", *avoids}, _PLAIN | _FOR_TF2ONNX
    return Target(
        name, "onnx", ".onnx", runtime, avoids=lowered, limits=limits, opsets=opsets, opset=opset
    )


def _unity(target: Target, op_list: str, *further: str) -> Target:
    lowered, limits = (
        target.avoids | {"Einsum", "MatrixBandPart", "ReverseV2"},
        target.limits | {"flags", "functions", *further},
    )
    return replace(
        target, op_list_file=_HERE / op_list, avoids=lowered, limits=limits, is_for_ml_agents=True
    )


_BEFORE_1_15 = ("functions", "contrib", "batched argmax")
_EARLY = (*_BEFORE_1_15, "softmax rank", "dilation", "wide indices", "argmax pooling")
_PLAIN = frozenset(
    {"channels first", "batch statistics", "frames", "branches", "assertions", "eight-bit"}
)
_FOR_TF2ONNX = frozenset(
    {"signed division", "shifted noise", "open dilation", "nearest by ratio", "centred nearest"}
)
_FOR_BARRACUDA = (
    "channel multiplier",
    "groups",
    "idle casts",
    "integer quotients",
    "many axes",
    "open range",
    "uneven margins",
)
_MOBILE = replace(
    _tensorflow("1.13", *_BEFORE_1_15, "doubles", "slim dtypes"), op_list_file=_HERE / "android.txt"
)

_SENTIS = _unity(_onnx("unity", "Unity Sentis", range(7, 16), 15), "sentis.txt")
_BARRACUDA = _unity(
    _onnx(
        "barracuda",
        "Unity Barracuda",
        range(9, 10),
        9,
        "Erf",
        "Softplus",
        "Softsign",
        "ResizeBilinear",
    ),
    "barracuda.txt",
    *_FOR_BARRACUDA,
)

_ALL = (
    replace(_SENTIS, misreadings=unity.misread_by_sentis),
    replace(_BARRACUDA, misreadings=unity.misread_by_barracuda, prepare=unity.separate_products),
    replace(
        _tensorflow("1.7", *_EARLY), name="unity-tfsharp", suffix=".bytes", is_for_ml_agents=True
    ),
    _tensorflow("1.4", *_EARLY),
    _tensorflow("1.7", *_EARLY),
    _tensorflow("1.13", *_BEFORE_1_15),
    _tensorflow("1.15"),
    replace(_MOBILE, name="android", runtime="TensorFlow Mobile 1.13"),
    Target(
        "litert",
        "litert",
        ".tflite",
        "LiteRT",
        avoids=_FOR_CONVERTERS | {"Erf", "Softplus"},
        limits=_PLAIN | {"functions", "doubles", "norm epsilon"},
    ),
    _onnx("onnx", "ONNX", range(9, 19), 17),
)
TARGETS = {target.name: target for target in _ALL}


def choose(name: str | None, ops_file: Path | None, opset: int | None) -> Target:
    """`ops_file` describes a runtime of the user's own, which takes a GraphDef unless `name` says otherwise."""
    if name is None and ops_file is None:
        raise SurgeryError(f"Name a --target: {', '.join(TARGETS)}.")
    if name is not None and name not in TARGETS:
        raise not_found("target", name, TARGETS)
    target = (
        TARGETS[name]
        if name
        else Target("custom", "graphdef", ".pb", "the runtime of --target-ops")
    )
    if ops_file:
        with explained("read", ops_file):
            is_registry = re.search(rb"\{|\x12", ops_file.read_bytes()) is not None
        if target.format == "litert" or (is_registry and target.format != "graphdef"):
            raise SurgeryError(
                f"--target-ops cannot describe {target.name} that way. Give it a list of ONNX ops, or drop --target."
            )
        target = (
            replace(target, registry_file=ops_file)
            if is_registry
            else replace(target, op_list_file=ops_file)
        )
    if opset is not None and opset not in target.opsets:
        takes = (
            f"opsets {target.opsets[0]} to {target.opsets[-1]}" if target.opsets else "no --opset"
        )
        raise SurgeryError(f"The target {target.name} takes {takes}, not {opset}.")
    opset = opset or target.opset
    if target.opsets and opset < _FIRST_OPSET_WITH_ROUND_AND_SIZES:
        target = replace(
            target,
            avoids=target.avoids | {"Round", "Rint"},
            limits=target.limits | {"resize by ratio"},
        )
    return replace(target, opset=opset)


def _read_names(path: Path) -> frozenset[str]:
    with explained("read", path):
        return frozenset(
            re.findall(r"[\w>]+", re.sub(r"#.*", "", path.read_text("utf-8-sig", errors="replace")))
        )


def _read_registry(path: Path) -> Mapping[str, Op]:
    if path.parent == _HERE:
        return Registry(path)
    return {op.name: Op(op) for op in protos.read_as(OpList(), path).op}
