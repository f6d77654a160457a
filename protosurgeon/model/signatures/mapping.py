"""The signatures of a model, as users read and change them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.model.signatures.infos import RESERVED_PREFIX
from protosurgeon.model.signatures.interface import DEFAULT_SIGNATURE
from protosurgeon.model.signatures.signature import Endpoints, Signature
from protosurgeon.support.arguments import require
from protosurgeon.support.wording import not_found

if TYPE_CHECKING:
    from protosurgeon.model.model import Model


class Signatures(MutableMapping[str, Signature]):
    """A model's signatures by key. It checks what is assigned, and stores a copy of it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._interface = model.interface

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._interface.by_key))

    def __len__(self) -> int:
        return len(self._interface.by_key)

    def __contains__(self, key: object) -> bool:
        return key in self._interface.by_key

    def __getitem__(self, key: str) -> Signature:
        require("key", key, str)
        if key not in self:
            raise not_found("signature", key, self, self._model.origin.quoted_path)
        return self._interface.by_key[key]

    def __setitem__(self, key: str, signature: Signature) -> None:
        """Adds a signature, or replaces one under all the keys that it has."""
        interface = self._interface
        _require_usable(key)
        new = self._checked(signature)
        old = interface.by_key.get(key)
        is_first = not interface.by_key and not interface.main.outputs
        if old is None:
            interface.put({key: new})
        else:
            new.trace = old.trace
            interface.put(dict.fromkeys(interface.keys_of(old), new))
        if old is interface.main or is_first or self._takes_over_as_default(key):
            interface.set_main(new)

    def __delitem__(self, key: str) -> None:
        interface = self._interface
        signature = self[key]
        interface.drop([key])
        if signature is interface.main and not interface.keys_of(signature):
            interface.set_main(Signature({}, {}))
            interface.choose_default()

    def rename(self, new_keys: Mapping[str, str]) -> None:
        """Gives signatures new keys, all at once."""
        require("new_keys", new_keys, Mapping[str, str])
        moved: dict[str, Signature] = {}
        for old, new in new_keys.items():
            _require_usable(new)
            if new in moved or (new in self and new not in new_keys):
                raise SurgeryError(f"There is a signature '{new}' already. Delete it first.")
            moved[new] = self[old]
        self._interface.drop(new_keys)
        self._interface.put(moved)
        if self._takes_over_as_default(DEFAULT_SIGNATURE) and DEFAULT_SIGNATURE in moved:
            self._interface.choose(DEFAULT_SIGNATURE)

    def _takes_over_as_default(self, key: str) -> bool:
        """Inputs and outputs without a key are written as the default signature, so they yield."""
        return key == DEFAULT_SIGNATURE and not self._interface.keys_of(self._interface.main)

    def _checked(self, signature: Any) -> Signature:
        if not isinstance(signature, Signature):
            raise TypeError(f"Expected a ps.Signature, not {type(signature).__name__}.")
        if not signature.outputs:
            raise SurgeryError("A signature needs at least one output.")
        checked = signature.copy()
        checked.inputs = self._tensor_names(signature.inputs, self._model.inputs)
        checked.outputs = self._tensor_names(signature.outputs, self._model.outputs)
        checked.trace = None
        return checked

    def _tensor_names(self, endpoints: Endpoints, keys: Endpoints) -> dict[str, str]:
        """Returns the full name of each tensor, which may be given by one of the model's keys."""
        graph = self._model.graph
        found = {}
        for key, name in endpoints.items():
            is_tensor_name = ":" in name and names.node_of(name) in graph
            tensor = graph.tensor(name) if is_tensor_name else self._model.tensor(name, keys)
            if frames_of(tensor.node):
                raise SurgeryError(
                    f"'{name}' lies inside a while loop. Name a tensor before or after the loop."
                )
            found[key] = tensor.name
        return found

    def __repr__(self) -> str:
        return repr(dict(self))


def _require_usable(key: str) -> None:
    require("key", key, str)
    if not key or key.startswith(RESERVED_PREFIX):
        raise SurgeryError(f"{key!r} cannot be the key of a signature. Choose another.")
