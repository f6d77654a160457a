"""The nodes that Unity's ML-Agents looks up by name."""

from __future__ import annotations

from protosurgeon.model.model import Model
from protosurgeon.ops import kinds

_ACTIONS = ("action", "continuous_actions", "discrete_actions")
_OTHERS = (
    *("deterministic_continuous_actions", "deterministic_discrete_actions"),
    *(
        "action_probs",
        "value_estimate",
        "recurrent_out",
        "version_number",
        "memory_size",
        "is_continuous_control",
    ),
    *("action_output_shape", "continuous_action_output_shape", "discrete_action_output_shape"),
)


def named_outputs(model: Model) -> list[str]:
    """The outputs and constants of every brain. A brain is a scope that has an action."""
    graph = model.graph
    actions = graph.find(
        where=lambda node: (
            node.name.rpartition("/")[2] in _ACTIONS and node.op not in kinds.PLACEHOLDERS
        )
    )
    brains = dict.fromkeys(node.name.removesuffix(node.name.rpartition("/")[2]) for node in actions)
    return [
        brain + name for brain in brains for name in (*_ACTIONS, *_OTHERS) if brain + name in graph
    ]
