"""Knows what Unity's ML-Agents looks up by name, and which of its releases take a brain."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.support.wording import listing
from protosurgeon.surgery.endpoints import adjust_inputs

VERSION = "version_number"
CONSTANTS = {
    VERSION: "float32",
    "memory_size": "float32",
    "is_continuous_control": "int32",
    "action_output_shape": "int32",
    "continuous_action_output_shape": "float32",
    "discrete_action_output_shape": "float32",
}
"""Holds the dtype in which the releases on Sentis read each constant."""

_CONSTANTS_OF_ACTIONS = {
    "continuous_actions": ["continuous_action_output_shape"],
    "discrete_actions": ["discrete_action_output_shape"],
}
_CONSTANTS_OF_THE_OLDER_ACTION = ["is_continuous_control", "action_output_shape"]
_ACTIONS = ("action", *_CONSTANTS_OF_ACTIONS)
_OUTPUTS = (
    *_ACTIONS,
    "deterministic_continuous_actions",
    "deterministic_discrete_actions",
    "action_probs",
    "value_estimate",
    "recurrent_out",
    *CONSTANTS,
)
_MEMORY = "recurrent_in"
_IMAGE_PREFIXES = ("visual_observation_", "obs_")
_OBSERVATION_PREFIXES = (*_IMAGE_PREFIXES, "vector_observation", "state", "observation_")
_IMAGE_RANK = 4
_VERSION_WITH_SPLIT_MEMORY = 2


class Releases(NamedTuple):
    """Describes the releases of ML-Agents that run on one of Unity's runtimes."""

    by_version: Mapping[int, str]
    """Names those that take each `version_number`."""
    others: str
    """Tells the users of the other releases what to do."""


ON_BARRACUDA = Releases({2: "1.x and 2.x", 3: "2.x"}, "For 3.x and 4.x, use --target unity.")
ON_SENTIS = Releases(
    {2: "3.x and 4.x", 3: "3.x and 4.x"}, "For earlier releases, use --target barracuda."
)


def named_outputs(model: Model) -> list[str]:
    """Returns the outputs and constants of every brain."""
    candidates = [prefix + name for prefix in _prefixes_of_brains(model) for name in _OUTPUTS]
    return [name for name in candidates if name in model.graph]


def pin_sequence_length(model: Model, kept: Collection[str]) -> dict[str, Any]:
    """Makes a recurrent brain take one step at a time, and returns the inputs that this set.

    The inputs in `kept` stay inputs.
    """
    fed = [model.tensor(name, model.inputs).node.name for name in model.inputs]
    scopes = [name.removesuffix(_MEMORY) for name in fed if _unscoped(name) == _MEMORY]
    lengths = [f"{scope}sequence_length" for scope in scopes]
    values = {name: 1 for name in lengths if name in fed and name not in kept}
    adjust_inputs(model, {}, values)
    if values:
        model.notes.append(
            f"Set {listing(values)} to 1, as ML-Agents does. Use --set for another value."
        )
    return values


def _prefixes_of_brains(model: Model) -> list[str]:
    """Returns how the names in each brain begin. A brain is a scope that has an action."""
    prefixes: dict[str, None] = {}
    for node in model.graph:
        scope, slash, name = node.name.rpartition("/")
        if name in _ACTIONS and node.op not in kinds.PLACEHOLDERS:
            prefixes[scope + slash] = None
    return list(prefixes)


def is_visual_observation(label: str, tensor: Tensor) -> bool:
    """Returns whether ML-Agents feeds an input with the images of a camera."""
    return label.startswith(_IMAGE_PREFIXES) and len(tensor.shape or ()) == _IMAGE_RANK


def describe_releases(
    releases: Releases, inputs: Collection[str], outputs: Mapping[str, Tensor]
) -> list[str]:
    """Returns a note on the releases that take a file with these ends, if it holds a brain."""
    acts = any(_unscoped(label) in _ACTIONS for label in outputs)
    observes = any(_unscoped(label).startswith(_OBSERVATION_PREFIXES) for label in inputs)
    if not acts or not (observes or VERSION in outputs):
        return []
    values = {label: _number_in(outputs[label]) for label in CONSTANTS if label in outputs}
    version = values.get(VERSION) or 0
    if missing := [name for name in _required_constants(outputs) if values.get(name) is None]:
        cause = f"the file lacks {listing(missing)}"
    elif version not in releases.by_version:
        cause = f"its {VERSION} is {version}"
    elif version == _VERSION_WITH_SPLIT_MEMORY and values["memory_size"]:
        cause = (
            "it is recurrent: 1.x expects a different memory layout, and later releases reject it"
        )
    else:
        taking = releases.by_version[version]
        return [f"ML-Agents {taking} can use the file as a Behavior's model. {releases.others}"]
    return [
        f"No release of ML-Agents that reads ONNX takes this brain, since {cause}. "
        "Its network still runs in Sentis, or through --target unity-tfsharp."
    ]


def _unscoped(label: str) -> str:
    return label.rpartition("/")[2]


def _number_in(tensor: Tensor) -> int | None:
    value = constants.value_of(tensor)
    return None if value is None else int(value.sum())


def _required_constants(outputs: Collection[str]) -> list[str]:
    of_actions = [name for action in outputs for name in _CONSTANTS_OF_ACTIONS.get(action, ())]
    return [VERSION, "memory_size", *(of_actions or _CONSTANTS_OF_THE_OLDER_ACTION)]
