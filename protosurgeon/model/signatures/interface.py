"""The part of a model that holds its signatures, and its declared inputs and outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.ops import kinds
from protosurgeon.support.wording import listing

DEFAULT_SIGNATURE = "serving_default"


class Interface:
    """Keeps every signature in step with the graph.

    The main signature has the model's own inputs and outputs, and need not have a key. Keys that
    stand for one function share one Signature object, so that no edit can reach only one of them.
    """

    def __init__(self) -> None:
        self.main = Signature({}, {})
        self.state: dict[str, str] = {}
        self.live = [self.main]
        """The signatures whose tensors must stay: each once, and the main one first."""
        self._by_key: dict[str, Signature] = {}
        self._absorbed: set[str] = set()
        """The keys that came with merged models. They last only as long as their tensors do."""
        self._wired: set[str] = set()
        """Those among them whose inputs and outputs went into the main signature."""
        self._inputs_by_signature: list[Collection[str]] = []
        self._input_nodes: set[str] = set()

    @property
    def by_key(self) -> Mapping[str, Signature]:
        return self._by_key

    def keys_of(self, signature: Signature) -> list[str]:
        return [key for key, other in self._by_key.items() if other is signature]

    def distinct(self) -> dict[str, Signature]:
        """Returns each signature once, under the first of its keys, and the main one first."""
        first_keys: dict[int, str] = {}
        for key in self.keys_from_main():
            first_keys.setdefault(id(self._by_key[key]), key)
        return {key: self._by_key[key] for key in first_keys.values()}

    def keys_from_main(self) -> list[str]:
        """Returns the main signature's keys, and then the others in alphabetical order."""
        own = sorted(self.keys_of(self.main))
        return own + sorted(self._by_key.keys() - own)

    def other_keys(self) -> list[str]:
        """Returns the keys of the signatures that the main one does not stand for."""
        keys = sorted(self._by_key.keys() - self._wired)
        return [key for key in keys if self._by_key[key] != self.main]

    def put(self, signatures: Mapping[str, Signature]) -> None:
        self._by_key.update(signatures)
        self._absorbed.difference_update(signatures)
        self._wired.difference_update(signatures)
        self._list_live()

    def drop(self, keys: Iterable[str]) -> None:
        """Drops keys. The model's own inputs and outputs stay, even where they lose their key."""
        for key in list(keys):
            del self._by_key[key]
            self._absorbed.discard(key)
            self._wired.discard(key)
        self._list_live()

    def keep_main(self) -> list[str]:
        """Drops the other signatures, and returns the keys of those that are a loss."""
        lost = self.other_keys()
        self.drop(key for key, signature in self._by_key.items() if signature is not self.main)
        return lost

    def set_main(self, signature: Signature) -> None:
        self.main = signature
        self._list_live()

    def choose(self, key: str) -> None:
        """Makes a signature's inputs and outputs the model's own."""
        self.set_main(self._by_key[key])

    def choose_default(self) -> None:
        """Chooses the serving signature or the only one, where there is such a one."""
        distinct = self.distinct()
        if DEFAULT_SIGNATURE in self._by_key:
            self.choose(DEFAULT_SIGNATURE)
        elif len(distinct) == 1:
            self.choose(*distinct)

    def input_nodes(self) -> Collection[str]:
        """Returns the names of the nodes that are fed, as the same object until they change."""
        if len(self.live) == 1:
            return self.main.inputs.keys_by_node
        current: list[Collection[str]] = [one.inputs.keys_by_node for one in self.live]
        if current != self._inputs_by_signature:
            self._inputs_by_signature = current
            self._input_nodes = {name for node_names in current for name in node_names}
        return self._input_nodes

    def is_input(self, node_name: str) -> bool:
        return any(node_name in signature.inputs.keys_by_node for signature in self.live)

    def is_endpoint(self, node_name: str) -> bool:
        for signature in self.live:
            if node_name in signature.inputs.keys_by_node:
                return True
            if node_name in signature.outputs.keys_by_node:
                return True
        return False

    def input_names(self) -> list[str]:
        return [name for signature in self.live for name in signature.inputs.values()]

    def output_names(self) -> list[str]:
        return [name for signature in self.live for name in signature.outputs.values()]

    def outputs_at(self, node_name: str) -> list[str]:
        """Returns the names of the outputs that one node produces."""
        found = []
        for signature in self.live:
            outputs = signature.outputs
            if node_name in outputs.keys_by_node:
                found += [outputs[key] for key in outputs.keys_by_node[node_name]]
        return found

    def follow_replacement(self, old: Tensor, new: Tensor) -> None:
        """Makes each output that was one tensor another."""
        for signature in self._all():
            outputs = signature.outputs
            for key in outputs.keys_by_node.get(old.node.name, ()):
                if names.canonical(outputs[key]) == old.reference:
                    outputs[key] = new.reference
        for fed, fetched in self.state.items():
            if fetched == old.reference:
                self.state[fed] = new.reference

    def copy(self) -> Interface:
        copies = {id(signature): signature.copy() for signature in self._all()}
        copy = Interface()
        copy.state.update(self.state)
        copy._by_key = {key: copies[id(signature)] for key, signature in self._by_key.items()}
        copy._absorbed = set(self._absorbed)
        copy._wired = set(self._wired)
        copy.set_main(copies[id(self.main)])
        return copy

    def rename(self, renaming: Renaming) -> None:
        is_scoping = not renaming.nodes
        for signature in self._all():
            is_main = signature is self.main
            keep_keys = not is_main or (is_scoping and bool(self.keys_of(signature)))
            signature.inputs = signature.inputs.renamed(renaming, keep_keys)
            signature.outputs = signature.outputs.renamed(renaming, keep_keys)
        self.state = {
            renaming.reference(fed): renaming.reference(fetched)
            for fed, fetched in self.state.items()
        }

    def restrict(self, graph: Graph) -> None:
        self.drop([key for key in self._by_key if not self._lasts(key, graph)])
        for signature in self.live:
            signature.inputs = signature.inputs.restricted(graph)
            signature.outputs = signature.outputs.restricted(graph)
        self.state = {
            fed: fetched
            for fed, fetched in self.state.items()
            if _is_placeholder(graph, fed) and names.node_of(fetched) in graph
        }

    def absorb(self, other: Interface, scope: str) -> None:
        """Takes over the state, and files the other model's signatures under its scope.

        Which inputs and outputs remain the model's own depends on how they are wired.
        """
        self.state |= other.state
        scoped = {f"{scope}/{key}": signature for key, signature in other.by_key.items()}
        for signature in scoped.values():
            signature.trace = None  # The other model's object graph stays behind.
        self._by_key |= scoped
        self._absorbed.update(scoped)
        self._wired.update(scoped.keys() - {f"{scope}/{key}" for key in other.other_keys()})

    def _lasts(self, key: str, graph: Graph) -> bool:
        """Tells whether enough of a signature is left. The main one may lose some outputs."""
        signature = self._by_key[key]
        outputs = signature.outputs.restricted(graph)
        if signature is self.main:
            return bool(outputs) or not signature.outputs
        if key in self._absorbed and signature.inputs.restricted(graph) != signature.inputs:
            return False
        return outputs == signature.outputs

    def _all(self) -> list[Signature]:
        return _each_once([self.main, *self._by_key.values()])

    def _list_live(self) -> None:
        own = [signature for key, signature in self._by_key.items() if key not in self._absorbed]
        self.live = _each_once([self.main, *own])


def left_out(keys: Collection[str], why: str) -> str:
    """Returns the note for signatures that a result lacks."""
    noun = "signature" if len(keys) == 1 else "signatures"
    return f"Left out the {noun} {listing(keys, most=12)}. {why}"


def _each_once(signatures: Iterable[Signature]) -> list[Signature]:
    return list({id(signature): signature for signature in signatures}.values())


def _is_placeholder(graph: Graph, name: str) -> bool:
    node = graph.get(name)
    return node is not None and node.op in kinds.PLACEHOLDERS
