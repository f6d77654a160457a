"""Works out which inputs and outputs of two models stand for each other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.support.wording import listing


@dataclass
class Ends:
    """One model's inputs and outputs, from the names that the user knows to full tensor names."""

    model: Model
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)

    def find(self, label: str, keys: Mapping[str, str]) -> str | None:
        """Returns the tensor that a key or a name means in this model, if it has one."""
        name = keys.get(label) or keys.get(label.removesuffix(":0")) or label
        return full_name(name) if names.node_of(name) in self.model.graph else None

    def needed_placeholders(self) -> list[Node]:
        return needed_placeholders(self.model, self.inputs.values(), self.outputs.values())


class Matching:
    """The ends of a reference and a result, under common labels.

    A name of the form `a=b` is `a` in the reference and `b` in the result.
    """

    def __init__(
        self,
        reference: Model,
        result: Model,
        inputs: Sequence[str],
        outputs: Sequence[str],
        pinned: Iterable[str],
    ) -> None:
        self.reference = Ends(reference)
        self.result = Ends(result)
        self.notes: list[str] = []
        self.lost: list[str] = []
        """The outputs of the reference that the result should have, and has not."""
        self.unnamed: list[str] = []
        """The outputs that are compared although the user knows nothing of them."""
        self._apart: dict[str, tuple[str | None, str | None]] = {}

        for label, ours, theirs in _paired(outputs):
            self.reference.outputs[label] = reference.tensor(ours, reference.outputs).name
            self.result.outputs[label] = result.tensor(theirs, result.outputs).name
        if not outputs:
            self._take_common_outputs()
        self._add_later_ports()
        for label, ours, theirs in _paired(inputs):
            self.reference.inputs[label] = reference.tensor(ours, reference.inputs).name
            self.result.inputs[label] = result.tensor(theirs, result.inputs).name
        for label, name in reference.resolve(pinned, reference.inputs).items():
            self.reference.inputs[label] = full_name(name)
        self._add_needed_inputs()
        self._account_for_outputs_apart()

    def _take_common_outputs(self) -> None:
        ours = self.reference.model.likely_outputs()
        theirs = self.result.model.likely_outputs()
        found = {
            label: (self.reference.find(label, ours), self.result.find(label, theirs))
            for label in (*theirs, *ours)
        }
        for label in ours:
            is_also_an_input = label in self.reference.model.inputs
            if is_also_an_input and label not in self.result.model.outputs:
                # In a frozen graph, the input has taken the key's name.
                found[label] = (found[label][0], self.result.find(f"{label}_1", {}))
                found.pop(f"{label}_1", None)
        for label, (in_reference, in_result) in found.items():
            if in_reference and in_result:
                self.reference.outputs[label] = in_reference
                self.result.outputs[label] = in_result
            else:
                self._apart[label] = (in_reference, in_result)
        if self.reference.outputs:
            self.notes.append(f"Took {listing(self.reference.outputs)} as the outputs.")
        else:
            self._pair_lone_outputs(ours, theirs)

    def _pair_lone_outputs(self, ours: Mapping[str, str], theirs: Mapping[str, str]) -> None:
        if len(ours) != 1 or len(theirs) != 1:
            raise SurgeryError(
                f"The models have no output in common: one has {listing(ours, 3)}, the other "
                f"{listing(theirs, 3)}. Pair them with --outputs A=B."
            )
        (label,) = ours
        (other,) = theirs
        self.reference.outputs[label] = full_name(ours[label])
        self.result.outputs[label] = full_name(theirs[other])
        self.notes.append(f"Compared output '{label}' with '{other}'.")
        self._apart.clear()

    def _account_for_outputs_apart(self) -> None:
        """Tells lost outputs from guesses such as a loss, which need inputs of their own."""
        model = self.reference.model
        for label, (name, _) in self._apart.items():
            if name is None:
                continue
            needs_more = needed_placeholders(model, self.reference.inputs.values(), [name])
            is_guessed_in_a_training_graph = not model.outputs and bool(model.store.variables)
            if model.outputs or not (needs_more or is_guessed_in_a_training_graph):
                self.lost.append(label)
        if others := [label for label in self._apart if label not in self.lost]:
            self.notes.append(
                f"Did not compare {listing(others)}, which only one of the models has."
            )

    def _add_later_ports(self) -> None:
        """Adds those of outputs that are named as whole nodes. Some ops leave garbage in them."""
        sides = (self.reference, self.result)
        for label in list(self.reference.outputs):
            ours, theirs = (side.model.graph[side.outputs[label]] for side in sides)
            named = [side.model.outputs.get(label, label) for side in sides]
            if named != [ours.name, theirs.name]:
                continue
            if _has_scratch_outputs(ours) or _has_scratch_outputs(theirs):
                continue
            for our_port, their_port in zip(ours.outputs[1:], theirs.outputs[1:], strict=False):
                is_plain = our_port.dtype is not None and not our_port.dtype.is_opaque
                is_always_there = ours.op not in kinds.SWITCHES
                if is_plain and is_always_there and our_port.name not in self.reference.outputs:
                    self.reference.outputs[our_port.name] = our_port.name
                    self.result.outputs[our_port.name] = their_port.name
                    self.unnamed.append(our_port.name)

    def _add_needed_inputs(self) -> None:
        """Adds the placeholders of both models. Only the result's cut the other model too."""
        reference = self.reference
        result = self.result
        for node in result.needed_placeholders():
            name = _as_fed(node)
            label = _label_of(name, result.model)
            twin = reference.find(label, reference.model.inputs)
            label = self._label_in_use(twin) or label
            result.inputs[label] = name
            if twin:
                reference.inputs[label] = twin
        for node in reference.needed_placeholders():
            if node.op == "PlaceholderWithDefault" and result.model.inputs:
                continue  # The result was made with that default, and does not take the input.
            name = _as_fed(node)
            label = self._label_in_use(name) or _label_of(name, reference.model)
            reference.inputs[label] = name

        only_ours = [label for label in reference.inputs if label not in result.inputs]
        only_theirs = [label for label in result.inputs if label not in reference.inputs]
        if len(only_ours) == len(only_theirs) == 1:
            result.inputs[only_ours[0]] = result.inputs.pop(only_theirs[0])
            self.notes.append(f"Fed '{only_ours[0]}' and '{only_theirs[0]}' alike.")

    def _label_in_use(self, name: str | None) -> str | None:
        """Returns the label under which a tensor of the reference is fed already."""
        return next((label for label, own in self.reference.inputs.items() if own == name), None)


def full_name(reference: str) -> str:
    """Returns a tensor's name with its port."""
    node, port = names.split(reference)
    return f"{node}:{port}"


def needed_placeholders(model: Model, inputs: Iterable[str], outputs: Iterable[str]) -> list[Node]:
    """Returns the placeholders that the outputs need besides the inputs, and that must be fed."""
    graph = model.graph
    fed = [graph.tensor(name) for name in inputs]
    fetched = [graph.tensor(name) for name in outputs]
    needed = walks.upstream((tensor.node for tensor in fetched if tensor not in fed), stop=fed)
    return [
        node
        for node in graph.find(op=kinds.PLACEHOLDERS)
        if node in needed and node.name not in model.assets and node.name not in model.state
        if node.op != "PlaceholderWithDefault" or _is_worth_feeding(node, model)
    ]


def _is_worth_feeding(with_default: Node, model: Model) -> bool:
    """Tells whether it is a flag or a float, whose default may hide a fault, and not a size."""
    dtype = with_default.attrs["dtype"]
    return not model.inputs and bool(dtype == "bool" or dtype.is_float)


def _has_scratch_outputs(node: Node) -> bool:
    skips_vectors = any(node.attrs.get(key) is False for key in ("compute_uv", "compute_v"))
    return skips_vectors or node.op in kinds.FUSED_BATCH_NORMS


def _paired(typed: Iterable[str]) -> list[tuple[str, str, str]]:
    """Returns for each name its label, its name in the reference and its name in the result."""
    halves = [name.partition("=") for name in typed]
    return [(ours, ours, theirs or ours) for ours, _, theirs in halves]


def _label_of(name: str, model: Model) -> str:
    keys = {full_name(own): key for key, own in model.inputs.items()}
    return keys.get(name, names.canonical(name))


def _as_fed(placeholder: Node) -> str:
    """Returns the name to feed. One that stands for a port of a cut node goes by that port."""
    for consumer, port in placeholder.output.uses:
        if consumer.op == "IdentityN" and placeholder.name == f"{consumer.name}/input_{port}":
            return f"{consumer.name}:{port}"
    return placeholder.output.name
