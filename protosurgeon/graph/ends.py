"""The declared inputs, or outputs, of a model."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from protosurgeon.graph import names


def _forgetting(method: Any) -> Any:
    def change(self: Ends, *arguments: Any, **options: Any) -> Any:
        vars(self).clear()
        return method(self, *arguments, **options)

    return change


class Ends(dict[str, str]):
    """From the name that users know each by, to its tensor's name. Passes ask about every node, so it has an index."""

    __setitem__, __delitem__, __ior__ = map(
        _forgetting, (dict.__setitem__, dict.__delitem__, dict.__ior__)
    )
    clear, pop, popitem = map(_forgetting, (dict.clear, dict.pop, dict.popitem))
    setdefault, update = map(_forgetting, (dict.setdefault, dict.update))

    @cached_property
    def keys_by_node(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, name in self.items():
            found.setdefault(names.node_of(name), []).append(key)
        return found

    def tensors_at(self, node_name: str) -> list[str]:
        return [self[key] for key in self.keys_by_node.get(node_name, ())]
