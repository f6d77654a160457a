"""The table of what each pass did to a model."""

from __future__ import annotations

from protosurgeon.model.model import Model
from protosurgeon.rewrite.pipeline import PassManager, Size
from protosurgeon.support import terminal

_COLUMN_WIDTH = 10


def report_steps(result: Model, manager: PassManager) -> None:
    """Gives a model its `steps`, and adds them to its notes as a table."""
    result.steps = list(manager.steps.values())
    rows = [_row("", "nodes", "constants"), _size_row("before", manager.before)]
    for step in result.steps:
        rows.append(_row(step.name, f"{step.nodes:+,}", terminal.byte_size(step.bytes, "+")))
    rows.append(_size_row("after", manager.size))
    result.notes += terminal.table(rows)


def _size_row(title: str, size: Size) -> list[str]:
    return _row(title, f"{size.nodes:,}", terminal.byte_size(size.bytes))


def _row(title: str, nodes: str, constants: str) -> list[str]:
    return [title, nodes.rjust(_COLUMN_WIDTH), constants.rjust(_COLUMN_WIDTH)]
