"""Builds a While that runs one step of a recurrence for each row of some sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from protosurgeon.graph.attrs import FunctionName
from protosurgeon.graph.tensor import Tensor
from protosurgeon.passes.control_flow.outline import (
    Scope,
    declare_function,
    declare_shapes,
    set_results,
)


class Step(NamedTuple):
    """What one step gives."""

    states: Sequence[Tensor]
    outputs: Sequence[Tensor]


StepFunction: TypeAlias = Callable[[Scope, Tensor, Sequence[Tensor], Sequence[Tensor]], Step]
"""From the time, the states and the invariants, it builds one step in the body of the loop."""


def scan(
    scope: Scope,
    step: StepFunction,
    states: Sequence[Tensor],
    invariants: Sequence[Tensor],
    *,
    step_count: Tensor,
    length: Tensor,
    output_count: int,
) -> Step:
    """Returns the last states, and the stacked outputs of all steps.

    Each output of a step has the shape and the dtype of the first state. Its stack has `length`
    rows, and those after `step_count` are zero.
    """
    graph = scope.graph
    dtype = states[0].dtype
    shape = scope.add("Shape", states[0])
    lists = [
        scope.add("TensorListReserve", shape, length, element_dtype=dtype)
        for _ in range(output_count)
    ]
    start = graph.constant(0, name=graph.unique_name(f"{scope.name}/start")).output
    inputs = [start, step_count, *lists, *states, *invariants]

    predicate = scope.add("Less", start, step_count)
    cond = declare_function(graph.library, f"{scope.name}_cond", inputs, [predicate])
    time, limit, *_ = cond.body.arguments
    set_results(cond, [Scope(cond.body, scope.name).add("Less", time, limit)])

    body = declare_function(graph.library, f"{scope.name}_body", inputs, inputs)
    arguments = [argument.output for argument in body.body.arguments]
    inner = Scope(body.body, scope.name)
    set_results(body, _iteration(inner, step, arguments, output_count, len(states)))

    functions = {"cond": FunctionName(cond.name), "body": FunctionName(body.name)}
    loop = scope.add("While", *inputs, **functions).node
    declare_shapes(loop)
    _, _, *results = loop.outputs
    stacks = [
        scope.add("TensorListStack", filled, shape, element_dtype=dtype)
        for filled in results[:output_count]
    ]
    return Step(results[output_count : output_count + len(states)], stacks)


def _iteration(
    scope: Scope,
    step: StepFunction,
    arguments: Sequence[Tensor],
    output_count: int,
    state_count: int,
) -> list[Tensor]:
    time, limit, *others = arguments
    lists = others[:output_count]
    states = others[output_count : output_count + state_count]
    invariants = others[output_count + state_count :]
    done = step(scope, time, states, invariants)
    written = [
        scope.add("TensorListSetItem", elements, time, output)
        for elements, output in zip(lists, done.outputs, strict=True)
    ]
    return [scope.add("AddV2", time, 1), limit, *written, *done.states, *invariants]
