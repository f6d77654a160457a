"""Lists the targets, and chooses one by the user's options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.saving import Destination
from protosurgeon.support.paths import PathLike, as_path
from protosurgeon.support.wording import listing, not_found
from protosurgeon.targets import gpu_delegate, ml_agents
from protosurgeon.targets.backends.graphdef import GraphDefBackend
from protosurgeon.targets.backends.litert import detection
from protosurgeon.targets.backends.litert.backend import LiteRtBackend
from protosurgeon.targets.backends.onnx.backend import OnnxBackend
from protosurgeon.targets.backends.unity.backend import BarracudaBackend, SentisBackend
from protosurgeon.targets.limits import (
    common,
    control_flow,
    converters,
    litert,
    old_tensorflow,
    unity,
)
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.op_files import BUNDLED
from protosurgeon.targets.target import Target

_TF_1_15 = (
    common.VARIABLES,
    control_flow.CUDNN,
    common.CHANNELS_FIRST,
    common.GROUPED_CONVOLUTIONS,
    old_tensorflow.HIGH_RANK,
)
_TF_1_13 = (*_TF_1_15, *control_flow.BEFORE_TENSORFLOW_1_15, old_tensorflow.BATCHED_ARGMAX_POOLING)
_TF_1_7 = (
    old_tensorflow.ARGMAX_POOLING,
    *_TF_1_13,
    old_tensorflow.SOFTMAX_RANK,
    old_tensorflow.DILATION,
    old_tensorflow.INT64_INDICES,
)


def _tensorflow(version: str, limits: Sequence[Limit]) -> Target:
    backend = GraphDefBackend(registry_file=BUNDLED / f"tf{version}.pbtxt")
    return Target(f"tf{version}", f"TensorFlow {version}", backend, limits)


_ALL = (
    Target(
        name="unity",
        runtime="Unity Sentis",
        backend=SentisBackend(opset=15, opsets=range(9, 16), op_list_file=BUNDLED / "sentis.txt"),
        limits=unity.SENTIS,
        default_outputs=ml_agents.named_outputs,
        pin_inputs=ml_agents.pin_sequence_length,
    ),
    Target(
        name="barracuda",
        runtime="Unity Barracuda",
        backend=BarracudaBackend(
            opset=9, opsets=range(9, 10), op_list_file=BUNDLED / "barracuda.txt", layout="all_first"
        ),
        limits=unity.BARRACUDA,
        default_outputs=ml_agents.named_outputs,
        pin_inputs=ml_agents.pin_sequence_length,
    ),
    Target(
        name="unity-tfsharp",
        runtime="TensorFlow 1.7",
        backend=GraphDefBackend(
            registry_file=BUNDLED / "tf1.7.pbtxt", suffixes=(".bytes", ".pb", ".pbtxt")
        ),
        limits=_TF_1_7,
        default_outputs=ml_agents.named_outputs,
    ),
    _tensorflow("1.4", _TF_1_7),
    _tensorflow("1.7", _TF_1_7),
    _tensorflow("1.13", _TF_1_13),
    _tensorflow("1.15", _TF_1_15),
    Target(
        name="android",
        runtime="TensorFlow Mobile 1.13",
        backend=GraphDefBackend(
            registry_file=BUNDLED / "tf1.13.pbtxt", kernels_file=BUNDLED / "android.txt"
        ),
        limits=(*_TF_1_13, common.FLOAT64, old_tensorflow.MOBILE_DTYPES),
    ),
    Target(
        name="litert",
        runtime="LiteRT",
        backend=LiteRtBackend(),
        limits=litert.LIMITS,
        default_outputs=detection.post_process_outputs,
        hardware_notes=gpu_delegate.notes,
    ),
    Target(
        name="onnx",
        runtime="ONNX",
        backend=OnnxBackend(opset=17, opsets=range(9, 19)),
        limits=(*converters.EVERY_CONVERTER, control_flow.UNSTACKED_LISTS),
    ),
)
TARGETS = {target.name: target for target in _ALL}

_CUSTOM = Target("custom", "the runtime of --target-ops", GraphDefBackend(), [common.VARIABLES])


def choose(
    name: str | None,
    target_ops: PathLike | None = None,
    opset: int | None = None,
    channels_first: bool = False,
) -> Target:
    """Returns the target that the options describe, provided that its tools are installed.

    `target_ops` describes the user's own runtime, which takes a GraphDef unless a name is given.
    """
    if name is None and not target_ops:
        raise SurgeryError(f"Name a --target: {', '.join(TARGETS)}.")
    if name is not None and name not in TARGETS:
        raise not_found("target", name, TARGETS)
    target = _CUSTOM if name is None else TARGETS[name]

    backend = target.backend
    if target_ops:
        backend = backend.with_target_ops(target.name, as_path(target_ops))
    if opset is not None:
        backend = backend.with_opset(target.name, opset)
    if channels_first:
        backend = backend.with_channels_first(target.name)
    backend.require_tools()
    return replace(target, backend=backend)


def destination(target: Target, output: PathLike, format: str | None, force: bool) -> Destination:
    """Returns where a target's file goes. Another target's suffix is refused, as is any format."""
    suffix = Path(output).suffix.lower()
    suffixes = target.backend.suffixes
    is_known = any(suffix in other.backend.suffixes for other in _ALL)
    if format or (is_known and suffix not in suffixes):
        raise SurgeryError(
            f"The target {target.name} writes {listing(suffixes, last='or')}, and no other format."
        )
    return Destination(output, "pbtxt" if suffix == ".pbtxt" else "pb", force)
