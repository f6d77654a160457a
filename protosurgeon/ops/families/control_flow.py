"""Ops that pass tensors on: identities, checks, conds, loops and calls."""

from __future__ import annotations

from functools import reduce

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Fact, Output, either
from protosurgeon.ops.records import Record, Trait
from protosurgeon.ops.rules import SCALAR, from_attr, like_first, passed_on, repeated, scalar


def _ensured(attrs: Attrs, x: Fact) -> Fact:
    return x._replace(shape=sizes.agreed_shape(x.shape, attrs["shape"]))


def _switched(attrs: Attrs, x: Fact, _selector: Fact) -> list[Output]:
    return repeated(x, attrs.get("num_outs", 2))


def _merged(_: Attrs, *inputs: Fact) -> list[Output]:
    return [reduce(either, inputs), SCALAR]


_IDENTITY = {Trait.IDENTITY, Trait.MOVES_VALUES, Trait.SAFE}

RECORDS = [
    # Identities and checks
    Record("Identity", _IDENTITY, passed_on, kernel=lambda _, x: x),
    Record("RefIdentity Snapshot", _IDENTITY, passed_on),
    Record("StopGradient PreventGradient", _IDENTITY | {Trait.BLOCKS_GRADIENT}, passed_on),
    Record("IdentityN", shape=lambda _, *inputs: list(inputs)),
    Record("GuaranteeConst DebugGradientIdentity XlaClusterOutput XlaSharding", shape=passed_on),
    Record("DeepCopy", {Trait.SCRATCH}, like_first),
    Record("CheckNumerics CheckNumericsV2", shape=passed_on),
    Record("EnsureShape", shape=_ensured),
    Record("Print", {Trait.REPORTS}, passed_on),
    Record("Assert PrintV2", {Trait.REPORTS}),
    Record("_Retval", shape=passed_on),
    Record("NoOp ControlTrigger _Arg"),
    # TensorFlow 1 conds and loops
    Record("Switch", {Trait.SWITCH, Trait.SAFE}, _switched),
    # _SwitchN has a port for each branch of a Case, and an index for its predicate.
    Record("RefSwitch _SwitchN", {Trait.SWITCH}, _switched),
    Record("Merge", {Trait.MERGE, Trait.SAFE}, _merged),
    Record("RefMerge", {Trait.MERGE}, _merged),
    Record("Enter RefEnter", {Trait.ENTER}, passed_on),
    Record("Exit RefExit", {Trait.EXIT}, passed_on),
    Record("NextIteration RefNextIteration", {Trait.NEXT_ITERATION}, passed_on),
    Record("LoopCond ToBool DeviceIndex", shape=scalar),
    # The shapes of these come from the functions that they call.
    Record("PartitionedCall StatefulPartitionedCall", {Trait.CALL}),
    Record("If StatelessIf", {Trait.IF}),
    Record("Case StatelessCase", {Trait.CASE}),
    Record("While StatelessWhile", {Trait.WHILE}),
    Record("XlaCallModule", shape=from_attr("Sout")),
    # Calls that leave the graph
    Record("PyFunc* EagerPyFunc*", effect="calls Python"),
    Record("Abort", effect="ends the process"),
    Record("Rpc* TryRpc RemoteCall Collective* Nccl*", effect="opens connections"),
    Record(
        "Send Recv _Send _Recv HostSend HostRecv _HostSend _HostRecv", effect="opens connections"
    ),
]
