"""Builds a While from expressions, for a lowering that repeats a step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from protosurgeon.graph import names
from protosurgeon.graph.attrs import FunctionName
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.node import Node
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.matching import Match
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.substitution import substitute
from protosurgeon.runtime.schemas import FunctionDef

_RESULTS = "results"


class Variable(NamedTuple):
    """Holds the first value of a loop variable, and its dtype."""

    value: Any
    dtype: str


def repeat(
    root: Node,
    count: Any,
    step: Callable[..., Sequence[Any]],
    state: Sequence[Variable],
    invariants: Sequence[Variable],
) -> list[Any]:
    """Returns the state after `count` steps. A target without loops unrolls a fixed count.

    `step` takes the iteration's number, the state and the invariants, and returns the next state.
    """
    variables = [Variable(0, "int32"), Variable(count, "int32"), *state, *invariants]
    dtypes = [variable.dtype for variable in variables]

    def condition(iteration: Any, end: Any, *rest: Any) -> list[Any]:
        return [op.Less(iteration, end)]

    def body(iteration: Any, end: Any, *rest: Any) -> list[Any]:
        return [iteration + 1, end, *step(iteration, *rest), *rest[len(state) :]]

    library = root.graph.library
    loop = op.StatelessWhile(
        *[variable.value for variable in variables],
        T=dtypes,
        cond=_define(library, f"{root.op}_cond", condition, dtypes, ["bool"]),
        body=_define(library, f"{root.op}_body", body, dtypes, dtypes),
    )
    return [loop[2 + index] for index in range(len(state))]


def _define(
    library: Library,
    name: str,
    compute: Callable[..., Sequence[Any]],
    argument_dtypes: Sequence[str],
    result_dtypes: Sequence[str],
) -> FunctionName:
    """Adds a function that returns what `compute` makes of its arguments."""
    proto = FunctionDef()
    signature = proto.signature
    signature.name = names.unique(name, library)
    for index, dtype in enumerate(argument_dtypes):
        signature.input_arg.add(name=f"argument_{index}", type=DType.of(dtype).enum)
    results = proto.node_def.add(name=_RESULTS, op="IdentityN")
    for index, dtype in enumerate(result_dtypes):
        result = signature.output_arg.add(name=f"result_{index}", type=DType.of(dtype).enum)
        results.attr["T"].list.type.append(result.type)
        proto.ret[result.name] = f"{_RESULTS}:output:{index}"

    body = library.add(proto).body
    arguments = [op.Identity(argument.output) for argument in body.arguments]
    substitute(Match(body[_RESULTS]), tuple(compute(*arguments)), after_effects=False)
    return FunctionName(signature.name)
