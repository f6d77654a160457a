"""Traces a Python function into a GraphDef."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.engine import gist
from protosurgeon.runtime.schemas import GraphDef
from protosurgeon.support.silence import silenced


class Spec(NamedTuple):
    """The dtype and the static shape of an argument."""

    dtype: int
    shape: tuple[int | None, ...] | None


class Traced(NamedTuple):
    """A function as a graph, which has a placeholder for each argument and each capture."""

    graph_def: GraphDef
    arguments: list[str]
    constants: dict[str, Any]
    """The value of each placeholder that stands for a captured tensor."""
    variables: dict[str, Any]
    """The present value of each placeholder that stands for a captured variable."""
    results: list[str]
    pack: Callable[[Sequence[Any]], Any]
    """Puts an item for each result into the tuples, lists and dicts that the function returned."""


def trace(function: Callable[..., Any], specs: Sequence[Spec], title: str) -> Traced:
    """Calls a function on symbolic tensors. Errors call the function by its title."""
    with silenced():
        tf = import_module("tensorflow")
        tensor_specs = [tf.TensorSpec(spec.shape, tf.as_dtype(spec.dtype)) for spec in specs]
        try:
            concrete = tf.function(function).get_concrete_function(*tensor_specs)
        except Exception as error:  # Tracing runs the user's code, which may raise anything.
            raise SurgeryError(f"TensorFlow cannot trace {title}: {gist(error)}.") from error
        _require_tensors(tf, concrete.structured_outputs, title)
        constants, variables = _captured_values(tf, concrete, title)
        return Traced(
            graph_def=concrete.graph.as_graph_def(),
            arguments=[tensor.op.name for tensor in concrete.inputs[: len(specs)]],
            constants=constants,
            variables=variables,
            results=[tensor.name for tensor in concrete.outputs],
            pack=partial(tf.nest.pack_sequence_as, concrete.structured_outputs),
        )


def _require_tensors(tf: Any, returned: Any, title: str) -> None:
    results = tf.nest.flatten(returned) or [returned]
    for result in results:
        if not isinstance(result, tf.Tensor):
            raise SurgeryError(
                f"Expected dense tensors from {title}, but it returns {type(result).__name__}."
            )


def _captured_values(tf: Any, concrete: Any, title: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the values of the captured tensors and variables, by their placeholders' names."""
    by_handle = {id(variable.handle): variable for variable in concrete.variables}
    constants = {}
    variables = {}
    for outer, placeholder in concrete.graph.captures:
        if tf.is_symbolic_tensor(outer):
            raise SurgeryError(
                f"The tensor '{outer.name}', which {title} uses, "
                "belongs to a tf.Graph and has no value. Pass it as an array."
            )
        if id(outer) in by_handle:
            variables[placeholder.op.name] = by_handle[id(outer)].numpy()
        elif outer.dtype in (tf.resource, tf.variant):
            raise SurgeryError(
                f"A table or another resource that {title} uses cannot be copied into the graph. "
                "Load the tf.function with ps.load, and add the result with graph.splice."
            )
        else:
            constants[placeholder.op.name] = outer.numpy()
    return constants, variables
