"""Formats text for terminals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_ELLIPSIS = "..."


def printable(text: str) -> str:
    """Spells out control characters, so that a name from a model cannot command the terminal."""
    if text.isprintable():
        return text
    return "".join(_printable_character(character) for character in text)


def _printable_character(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def lines(rows: Iterable[str]) -> str:
    """Joins rows into printable lines."""
    return "\n".join(printable(row) for row in rows)


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Returns a line for each row, with the columns aligned."""
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    aligned = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        aligned.append(indent + "  ".join(cells).rstrip())
    return aligned


def shortened(name: str, width: int = 60) -> str:
    """Cuts the middle out of a name that is too long. The end says most, so more of it stays."""
    if len(name) <= width:
        return name
    head_length = width // 3
    tail_length = width - head_length - len(_ELLIPSIS)
    return name[:head_length] + _ELLIPSIS + name[-tail_length:]


def byte_size(size: float, sign: str = "") -> str:
    """Returns a size such as `1.5 MB`. With `sign="+"`, it begins with its sign."""
    for unit, decimals in (("B", 0), ("kB", 1), ("MB", 1)):
        if abs(size) < 1000:
            return f"{size:{sign}.{decimals}f} {unit}"
        size /= 1000
    return f"{size:{sign},.1f} GB"


def milliseconds(seconds: float) -> str:
    """Returns a time such as `1.25 ms`."""
    return f"{seconds * 1000:,.2f} ms"
