"""The table of what each pass did to a model."""

from __future__ import annotations

from protosurgeon.model.model import Model
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.support import terminal

_COLUMN_WIDTH = 10


def report_steps(result: Model, manager: PassManager) -> None:
    """Gives a model its `steps`, and adds them to its notes as a table."""
    result.steps = list(manager.steps.values())
    rows = [_row("", "nodes", "constants")]
    rows.append(_row("before", f"{manager.before.nodes:,}", terminal.byte_size(manager.before.bytes)))
    for step in result.steps:
        rows.append(_row(step.name, f"{step.nodes:+,}", terminal.byte_size(step.bytes, "+")))
    rows.append(_row("after", f"{manager.size.nodes:,}", terminal.byte_size(manager.size.bytes)))
    result.notes += terminal.table(rows)


def _row(title: str, nodes: str, constants: str) -> list[str]:
    return [title, nodes.rjust(_COLUMN_WIDTH), constants.rjust(_COLUMN_WIDTH)]
