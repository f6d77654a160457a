"""Opens the calls of a model, so that a report can speak of its layers."""

from __future__ import annotations

import re
from collections.abc import Iterable

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.edit import pruning
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.limits import MAX_ADDED_NODES
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import NodeDef

_CALL = r"(?:Stateful)?PartitionedCall(?:_\d+)?"
_CALL_SCOPE = re.compile(rf"(?<![^/]){_CALL}/")
_PLUMBING_NAME = re.compile(rf"(?<![^/]){_CALL}(/(Identity|output|NoOp|effects)(_\d+)?)?$")
"""Matches a call, and the nodes that pass on its results or join its side effects."""
_PLUMBING_OPS = ("Identity", "IdentityN", "NoOp")
_FAILURES_ON_FAULTS = (SurgeryError, LookupError, ValueError, TypeError)


def opened(model: Model) -> Model:
    """Returns a copy with its calls inlined and without its saver, or the model if it has no call.

    The nodes have the names that --inputs and --outputs take. The copy is only for reading.
    """
    if not model.package.has_objects and not _has_calls(model.graph):
        return model
    try:
        return model if _inlined_size(model.graph) > MAX_ADDED_NODES else _opened_copy(model)
    except _FAILURES_ON_FAULTS:
        return model  # A broken or recursive graph must still be shown, so that it can be mended.


def drop_call_scopes(graph: Graph) -> None:
    """Takes scopes such as `StatefulPartitionedCall/` out of the names that do not need them."""
    old_names: dict[str, str] = {}
    for node in graph:
        short_name = _CALL_SCOPE.sub("", node.name)
        if short_name not in graph:
            old_names.setdefault(short_name, node.name)
    if old_names:
        graph.unchecked.rename({old: new for new, old in old_names.items()})


def _has_calls(graph: Graph) -> bool:
    return bool(graph.library) and any(calls.is_plain_call(node) for node in graph)


def _inlined_size(graph: Graph) -> int:
    """Returns how many nodes inlining could add. Nested calls can double that at each level."""
    library = graph.library

    def called_by(protos: Iterable[NodeDef]) -> list[str]:
        return [name for proto in protos for name in library.called_by(proto) if name in library]

    def callees(name: str) -> list[str]:
        return called_by(library[name].node_protos())

    called = called_by(node.header for node in graph)
    sizes: dict[str, int] = {}
    for name in walks.ordered(called, callees):
        own_size = len(list(library[name].node_protos()))
        sizes[name] = own_size + sum(sizes[callee] for callee in callees(name))
    return sum(sizes[name] for name in called)


def _opened_copy(original: Model) -> Model:
    # The report of a plain graph does not wait for these imports.
    from protosurgeon.formats.saver import remove_savers
    from protosurgeon.passes.control_flow.control import drop_needless_controls
    from protosurgeon.passes.control_flow.inline import inline_calls

    model = original.copy()
    graph = model.graph
    model.package.drop_duplicates(graph)
    remove_savers(model)
    if model.package.has_objects:
        _drop_traces_of_saving(graph)
    ends = {node.name for node in graph if not node.has_consumers}
    inline_calls(graph, keep=ends, keep_gradients=False)
    pruning.drop_unused_functions(graph)
    drop_needless_controls(graph)
    _drop_plumbing(model)
    return model


def _drop_traces_of_saving(graph: Graph) -> None:
    """Removes the idle consumers of variables and the serial numbers that saving adds."""
    for variable in graph.find(op=kinds.VARIABLES):
        own = [node for node in variable.consumers if node.name.startswith(f"{variable.name}/")]
        pruning.sweep(node for node in own if node.op in ("ReadVariableOp", "NoOp"))
    for table in graph.find(op=kinds.TABLES):
        table.attrs.discard("shared_name")


def _drop_plumbing(model: Model) -> None:
    """Makes consumers and signatures read the nodes that compute the results of calls."""
    graph = model.graph
    plumbing = _plumbing(graph)
    # Without a signature, a call that nothing reads is fetched by its own name.
    fetched = {node for node in plumbing if not node.has_consumers and not model.signatures}
    sources: dict[Tensor, Tensor] = {}
    for node in plumbing:
        node.controls = []
        for port, source in enumerate(node.inputs):
            sources[Tensor(node, port)] = sources.get(source, source)
    graph.unchecked.redirect(sources)
    for signature in model.signatures.values():
        for key, name in list(signature.outputs.items()):
            if names.node_of(name) in graph and graph.tensor(name) in sources:
                signature.outputs[key] = sources[graph.tensor(name)]
    for node in reversed(plumbing):
        if not node.has_consumers and not node.is_exposed and node not in fetched:
            graph.unchecked.discard([node])


def _plumbing(graph: Graph) -> list[Node]:
    """Returns the nodes that are left of calls, producers first."""
    found = dict.fromkeys(graph.find(_PLUMBING_NAME, op=_PLUMBING_OPS))
    return walks.ordered(found, lambda node: [one for one in node.producers if one in found])
