"""The verb that replaces calls by the bodies of their functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.changes import adjust
from protosurgeon.api.options.shared import Rewriting
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import destination_of, finish_rewrite
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.functions.calls import is_plain_call
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.support.wording import count, listing

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(Rewriting)
def inline(model: Source, **options: Unpack[Rewriting]) -> Model:
    """Returns the model with its function calls inlined. If, Case and While are kept.

    Args:
        model: The model whose calls to inline.
    """
    sources = sources_of([model], options)
    destination = destination_of(sources, options)
    with sources.blaming_faults():
        (result,) = sources.load(destination)
        changes = adjust(result, options)
        result.package.drop_duplicates(result.graph)
        _note_shared_functions(result)
        inlined = inline_calls(result.graph, keep={node.name for node in result.graph})
        drop_unused_functions(result.graph)
        result.notes.append(f"Inlined {count(inlined, 'call')}.")
        return finish_rewrite(result, sources, changes, destination, options)


def _note_shared_functions(model: Model) -> None:
    """Names the signatures that have a function in common, and get a copy of it each."""
    graph = model.graph
    callers: dict[str, dict[Node, str]] = {}
    for key, signature in model.interface.distinct().items():
        needed = graph.upstream(*signature.outputs.values())
        for call in [node for node in needed if is_plain_call(node)]:
            for function in graph.library.reachable_from([call.header]):
                callers.setdefault(function.name, {}).setdefault(call, key)
    groups = [set(keys.values()) for keys in callers.values()]
    if sharing := sorted({key for group in groups if len(group) > 1 for key in group}):
        model.notes.append(
            f"The signatures {listing(sharing)} shared functions, and each has its own copy now. "
            "An edit of one copy leaves the others as they are."
        )
