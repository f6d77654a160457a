"""Writes the reference pages from the code: python scripts/write_reference.py [FOLDER]"""

import ast
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import typer
from protosurgeon.cli.commands import COMMANDS
from protosurgeon.cli.parser import make_app

import protosurgeon as ps
from protosurgeon import tf_tools
from protosurgeon.api.options.declaration import declared_in
from protosurgeon.api.options.shared import COMMON_GROUPS

NOTICE = "<!-- Written by scripts/write_reference.py. -->"
COMMANDS_FOR_A_COMMON_FLAG = 5

Blocks = Iterator[str]
"""The headings, paragraphs and tables of a page."""


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def table(heading: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    lines = [table_row(heading), "|---" * len(heading) + "|"]
    lines += [table_row(row) for row in rows]
    return "\n".join(lines)


def table_row(cells: Sequence[str | None]) -> str:
    escaped = [one_line(cell).replace("|", "\\|") for cell in cells]
    return f"| {' | '.join(escaped)} |"


# commands.md


def commands_page() -> Blocks:
    by_name = typer.main.get_command(make_app()).commands
    commands = [by_name[function.__name__] for function in COMMANDS]
    all_flags = [flag for command in commands for flag in flags_of(command)]
    uses = Counter(flag_row(flag) for flag in all_flags)
    common = [row for row, times in uses.items() if times >= COMMANDS_FOR_A_COMMON_FLAG]

    yield "# Commands"
    yield "The drop-ins for TensorFlow's tools have [a page of their own](moving.md)."
    for command in commands:
        yield from command_section(command, common)
    yield "## Common flags"
    yield table(["Flag", "Does"], common)


def command_section(command: Any, common: Sequence[tuple[str, str]]) -> Blocks:
    flags = flags_of(command)
    arguments = [parameter for parameter in command.params if parameter not in flags]
    usage = [f"{one.metavar}..." if one.nargs < 0 else one.metavar for one in arguments]
    description, _, _ = command.help.partition("Example")
    yield f"## {command.name} {' '.join(usage)}"
    yield one_line(description)
    if own := [flag_row(flag) for flag in flags if flag_row(flag) not in common]:
        yield table(["Flag", "Does"], own)
    shared = [f"`{flag.opts[-1]}`" for flag in flags if flag_row(flag) in common]
    yield f"Common flags: {', '.join(shared)}."


def flags_of(command: Any) -> list[Any]:
    return [parameter for parameter in command.params if parameter.param_type_name == "option"]


def flag_row(flag: Any) -> tuple[str, str]:
    usage = ", ".join([*flag.opts, *flag.secondary_opts])
    if not flag.is_flag:
        usage += f" {flag.metavar}"
    return f"`{usage}`", flag.help


# transforms.md


def transforms_page() -> Blocks:
    rows = [(f"`{name}`", does) for name, does in ps.list_transforms().items()]
    yield "# Transforms"
    yield "The passes of [`transform`](optimizing.md#named-passes). `...` marks a list."
    yield table(["Transform", "Does"], rows)


# api.md


def api_page() -> Blocks:
    public = {name: getattr(ps, name) for name in ps.__all__}
    classes = {name: item for name, item in public.items() if inspect.isclass(item)}
    functions = {name: item for name, item in public.items() if name not in classes}
    verbs = {name: item for name, item in functions.items() if is_verb(item)}
    for_rules = {name: item for name, item in functions.items() if name not in verbs}

    yield "# API"
    yield "`import protosurgeon as ps`. Each command is a function, with its flags as keywords."
    yield f"- **Verbs:** {links(verbs)}.\n- **Classes:** {links(classes, 'class-')}."
    yield "## Verbs"
    for name, function in verbs.items():
        yield from verb_section(name, function)
    yield "## Common keywords"
    for group in COMMON_GROUPS:
        rows = [(f"`{keyword.name}`", keyword.description) for keyword in declared_in(group)]
        yield f"### {group.__name__}"
        yield one_line(group.__doc__)
        yield table(["Keyword", "Does"], rows)
    yield "## Patterns and rules"
    yield function_table(for_rules)
    yield "## Classes"
    for name, item in classes.items():
        yield f"### class {name}"
        yield one_line(item.__doc__)
        if members := public_members(item):
            yield table(["Member", "Does"], [(f"`{one.usage}`", one.doc) for one in members])
    yield "## protosurgeon.tf_tools"
    yield "These are [TensorFlow's tools](moving.md), by their own signatures."
    yield function_table(functions_in(tf_tools))


def is_verb(function: object) -> bool:
    return function.__module__.startswith("protosurgeon.api.")


def links(names: Iterable[str], anchor_prefix: str = "") -> str:
    return ", ".join(f"[{name}](#{anchor_prefix}{name.lower()})" for name in names)


def verb_section(name: str, function: Callable[..., object]) -> Blocks:
    description, parameters = parse_docstring(function)
    groups = [group for group in COMMON_GROUPS if group.__annotations__.keys() <= parameters.keys()]
    common = {keyword for group in groups for keyword in group.__annotations__}
    own = [(f"`{key}`", text) for key, text in parameters.items() if key not in common]
    yield f"### {name}"
    yield f"`ps.{usage_of(name, inspect.unwrap(function))}`"
    yield one_line(description)
    yield table(["Parameter", "Does"], own)
    if groups:
        yield f"Common keywords: {links(group.__name__ for group in groups)}."


def parse_docstring(function: Callable[..., object]) -> tuple[str, dict[str, str]]:
    """Returns a function's description, and that of each parameter in its `Args:` section."""
    description, _, section = (inspect.getdoc(function) or "").partition("\nArgs:\n")
    entries = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", section, re.MULTILINE)
    return description, dict(entries)


def functions_in(module: Any) -> dict[str, Any]:
    """Returns the public functions that a module defines."""
    return {
        name: item
        for name, item in vars(module).items()
        if inspect.isfunction(item) and item.__module__ == module.__name__ and is_public(name)
    }


def function_table(functions: dict[str, Any]) -> str:
    rows = [(f"`{usage_of(name, item)}`", inspect.getdoc(item)) for name, item in functions.items()]
    return table(["Function", "Does"], rows)


def usage_of(name: str, item: object) -> str:
    """Returns the name, and for a function its parameters, without `self` and without types."""
    if not inspect.isfunction(item) and not inspect.ismethod(item):
        return name
    parameters = inspect.signature(item).parameters.values()
    untyped = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return f"{name}{inspect.Signature(untyped)}"


def is_public(name: str) -> bool:
    return not name.startswith("_")


class Member(NamedTuple):
    name: str
    usage: str
    doc: str | None


def public_members(cls: type) -> list[Member]:
    """Returns the attributes, properties and methods of a class, in the order of its source.

    Python keeps no docstrings of attributes, so all are read from the source.
    """
    (definition,) = ast.parse(inspect.getsource(cls)).body
    docs: dict[str, str | None] = {}
    for name, doc in definitions(definition.body):
        docs[name] = docs.get(name) or doc  # A property's setter has no docstring of its own.
    return [
        Member(name, usage_of(name, getattr(cls, name, None)), doc)
        for name, doc in docs.items()
        if is_public(name)
    ]


def definitions(body: list[ast.stmt]) -> Iterator[tuple[str, str | None]]:
    """Yields the name and the docstring of each member that the body of a class defines."""
    for statement, following in pairwise([*body, None]):
        if isinstance(statement, ast.FunctionDef):
            yield statement.name, ast.get_docstring(statement)
            yield from attributes_set_in(statement)
        for target in assigned_by(statement):
            if isinstance(target, ast.Name):
                yield target.id, string_in(following)


def attributes_set_in(method: ast.FunctionDef) -> Iterator[tuple[str, str | None]]:
    if method.name not in ("__init__", "__post_init__"):
        return
    for statement, following in pairwise([*method.body, None]):
        for target in assigned_by(statement):
            if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
                yield target.attr, string_in(following)


def assigned_by(statement: ast.stmt) -> list[ast.AST]:
    """Returns what a statement assigns to, with the parts of any tuple that it unpacks into."""
    if isinstance(statement, ast.AnnAssign):
        return [statement.target]
    if not isinstance(statement, ast.Assign):
        return []
    targets = []
    for target in statement.targets:
        targets += target.elts if isinstance(target, ast.Tuple) else [target]
    return targets


def string_in(statement: ast.stmt | None) -> str | None:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return str(statement.value.value)
    return None


PAGES = {"commands.md": commands_page, "transforms.md": transforms_page, "api.md": api_page}


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "docs"
    for name, page in PAGES.items():
        (folder / name).write_text("\n\n".join([NOTICE, *page()]) + "\n")


if __name__ == "__main__":
    main()
