"""Runs a verb that writes a model, and reports on what it wrote."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError, VerificationError
from protosurgeon.support.terminal import printable
from protosurgeon.support.wording import count

from .console import progress, report, report_finding, say

if TYPE_CHECKING:
    from protosurgeon.model.model import Model


def make(
    verb: Callable[..., Model], options: Mapping[str, Any], as_json: bool, default: str = ""
) -> None:
    """Calls the verb with the options. `default` is the name to write to where -o gives none."""
    output = options["output"]
    if output is None:
        if not default:
            raise SurgeryError("Say where to write the result, with -o.")
        output = require_free(_in_format(default, options.get("format")), options["force"])
    try:
        with progress():
            model = verb(**{**options, "output": output})
    except VerificationError as error:
        facts = {"output": None, "verification": error.verification}
        report_finding(facts if as_json else error, as_json, has_found=True)
    if as_json:
        report(_facts(model, output), as_json)
    else:
        say(*_lines(model, output))


def require_free(default_name: str, force: bool) -> str:
    """Returns a default name, unless it is taken and --force is not given."""
    if os.path.lexists(default_name) and not force:
        raise SurgeryError(
            f"'{default_name}' exists already. Name the output with -o, or replace it with --force."
        )
    return default_name


def _in_format(default_name: str, format: str | None) -> str:
    from protosurgeon.formats.saving import FOLDER_FORMATS

    if not format:
        return default_name
    stem = Path(default_name).stem
    return stem if format in FOLDER_FORMATS else f"{stem}.{format}"


def _facts(model: Model, output: str) -> dict[str, Any]:
    return {
        "output": output,
        "nodes": len(model.graph),
        "inputs": model.inputs,
        "outputs": model.outputs,
        "notes": model.notes,
        "steps": model.steps,
        "costs": model.costs,
        "quantization": model.quantization,
        "verification": model.verification,
    }


def _lines(model: Model, output: str) -> list[str]:
    lines = [printable(note) for note in model.notes]
    if model.verification is not None:
        lines.append(str(model.verification))
    if model.has_graph and not output.lower().endswith(".npz"):
        size = count(len(model.graph), "node")
    else:
        size = count(len(model.weights), "weight")
    lines.append(printable(f"Wrote {output}: {size}."))
    return lines
