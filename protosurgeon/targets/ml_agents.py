"""Finds the nodes that Unity's ML-Agents looks up by name."""

from __future__ import annotations

from protosurgeon.model.model import Model
from protosurgeon.ops import kinds

_ACTIONS = ("action", "continuous_actions", "discrete_actions")
_OUTPUTS = (
    *_ACTIONS,
    "deterministic_continuous_actions",
    "deterministic_discrete_actions",
    "action_probs",
    "value_estimate",
    "recurrent_out",
    "version_number",
    "memory_size",
    "is_continuous_control",
    "action_output_shape",
    "continuous_action_output_shape",
    "discrete_action_output_shape",
)


def named_outputs(model: Model) -> list[str]:
    """Returns the outputs and constants of every brain. A brain is a scope that has an action."""
    graph = model.graph
    prefixes: dict[str, None] = {}
    for node in graph:
        scope, slash, name = node.name.rpartition("/")
        if name in _ACTIONS and node.op not in kinds.PLACEHOLDERS:
            prefixes[scope + slash] = None
    candidates = [prefix + name for prefix in prefixes for name in _OUTPUTS]
    return [name for name in candidates if name in graph]
