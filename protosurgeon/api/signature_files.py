"""Holds the steps by which `export` puts all of a model's signatures into one file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from protosurgeon.api.changes import changes_of
from protosurgeon.api.options.by_verb import CheckOptions, ExportOptions
from protosurgeon.api.sources import Sources
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.targets.target import Target


def to_export(
    model: Model, target: Target, options: ExportOptions | CheckOptions
) -> dict[str, Signature]:
    """Returns the signatures, with the main one first, if the file is to hold several."""
    is_narrowed = options["signature"] or options["inputs"] or options["outputs"]
    is_calibrated = options.get("quantize") == "int8"  # The feeds are for one signature.
    if is_narrowed or is_calibrated or not target.backend.holds_signatures:
        return {}
    interface = model.interface
    if model.outputs and not interface.keys_of(interface.main):
        return {}
    signatures = interface.distinct()
    return signatures if len(signatures) > 1 else {}


def sources_for(key: str, sources: Sources) -> Sources:
    """Returns the sources as --signature would choose from them."""
    return sources._replace(hows=[replace(how, signature=key) for how in sources.hows])


def keep_only(key: str, model: Model) -> None:
    """Makes a signature the main one, and drops the others, since each is exported by itself."""
    model.interface.choose(key)
    model.interface.keep_main()


def options_for(
    key: str, signatures: Mapping[str, Signature], options: ExportOptions
) -> ExportOptions:
    """Returns a signature's share of the options. The main one has all that no other claims."""
    is_main = key == next(iter(signatures))
    claimed = {name for signature in signatures.values() for name in signature.inputs}

    def own(by_input: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: item
            for name, item in by_input.items()
            if name in signatures[key].inputs or (is_main and name not in claimed)
        }

    changes = changes_of(options)
    shared = options.copy()
    shared["input_shape"] = own(changes.input_shape)
    shared["set"] = own(changes.values)
    if not is_main:
        shared["feeds"] = None
    return shared


def add_report(main: Model, key: str, other: Model) -> None:
    """Adds the notes and verdicts of another signature's export to those of the main one."""
    sentences = [note for note in other.notes if not note.startswith(" ")]  # Tables are indented.
    main.notes += [f"{key}: {note}" for note in sentences if note not in main.notes]
    ours = main.verification
    theirs = other.verification
    if ours is not None and theirs is not None:
        verdicts = [replace(one, output=f"{key}: {one.output}") for one in theirs.outputs]
        tried = ours.tried + theirs.tried
        main.verification = replace(ours, outputs=[*ours.outputs, *verdicts], tried=tried)
