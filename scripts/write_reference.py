"""Writes the reference pages from the code: python scripts/write_reference.py [FOLDER]"""

import inspect
import re
import sys
from pathlib import Path

import typer
from protosurgeon.cli.app import app
from protosurgeon.cli.commands import COMMANDS

import protosurgeon as ps
from protosurgeon import tf_tools
from protosurgeon.api import options

MEMBERS = {
    "Model": "graph inputs outputs copy tensor likely_inputs likely_outputs",
    "Graph": "find upstream downstream between topological get tensor add constant replace insert_after bypass remove "
    "rename move_scope collapse splice prune unique_name copy to_graph_def",
    "Node": "name op device attrs inputs controls outputs output producers consumers value set_input become "
    "become_constant editing",
    "Tensor": "name dtype shape consumers uses",
    "Rule": "apply explain",
    "Drawing": "svg",
}
FIELDS = {"Model": "initializers state notes steps costs exported verification"}
GROUPS = ("Loading", "Checking", "Converting", "Verifying", "Rewriting")


def one_line(text):
    return " ".join((text or "").split())


def table(heading, rows):
    yield f"| {' | '.join(heading)} |"
    yield "|---" * len(heading) + "|"
    yield from (
        "| " + " | ".join(one_line(cell).replace("|", "\\|") for cell in row) + " |" for row in rows
    )
    yield ""


def flag_rows(flags):
    for flag in flags:
        value = "" if flag.is_flag else f" {flag.metavar}"
        yield f"`{', '.join([*flag.opts, *flag.secondary_opts])}{value}`", flag.help


def commands():
    found = [typer.main.get_command(app).commands[command.__name__] for command in COMMANDS]
    flags = {
        command: [flag for flag in command.params if flag.param_type_name == "option"]
        for command in found
    }
    uses = [(flag.name, flag.help) for own in flags.values() for flag in own]
    common = {
        flag.name: flag
        for own in flags.values()
        for flag in own
        if uses.count((flag.name, flag.help)) > 4
    }
    yield "# Commands\n\nThe drop-ins for TensorFlow's tools have [a page of their own](moving.md).\n"
    for command, own in flags.items():
        shared = [
            flag for flag in own if flag.name in common and flag.help == common[flag.name].help
        ]
        models = [
            argument.metavar + "..." * (argument.nargs < 0)
            for argument in command.params
            if argument not in own
        ]
        yield f"## {command.name} {' '.join(models)}\n\n{one_line(command.help.partition('Example')[0])}\n"
        if particular := [flag for flag in own if flag not in shared]:
            yield from table(["Flag", "Does"], flag_rows(particular))
        yield f"Common flags: {', '.join(f'`{flag.opts[-1]}`' for flag in shared)}.\n"
    yield "## Common flags\n"
    yield from table(["Flag", "Does"], flag_rows(common.values()))


def transforms():
    yield "# Transforms\n\nThe passes of [`transform`](optimizing.md#named-passes). `...` marks a list.\n"
    yield from table(
        ["Transform", "Does"], ((f"`{name}`", does) for name, does in ps.list_transforms().items())
    )


def call_of(name, item, is_method=False):
    if not inspect.isfunction(item):
        return f"`{name}`"
    shown = []
    for parameter in list(inspect.signature(item).parameters.values())[is_method:]:
        group = re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))
        shown.append(
            parameter.replace(
                name=group[1] if group else parameter.name, annotation=parameter.empty
            )
        )
    return f"`{name}{inspect.Signature(shown)}`"


def api():
    items = {name: getattr(ps, name) for name in ps.__all__}
    classes = {name: item for name, item in items.items() if inspect.isclass(item)}
    yield "# API\n\n`import protosurgeon as ps`. Each command is a function, with its flags as keywords.\n"
    yield "## Functions\n"
    functions = (
        (call_of(name, item), inspect.getdoc(item))
        for name, item in items.items()
        if name not in classes
    )
    yield from table(["Function", "Does"], functions)
    yield "Given `output`, a function writes its result. The groups of keywords are [these flags](commands.md):\n"
    keywords = (
        (name, ", ".join(f"`{key}`" for key in getattr(options, name).__annotations__))
        for name in GROUPS
    )
    yield from table(["Group", "Keywords"], keywords)
    for name, item in classes.items():
        yield f"## {name}\n\n{one_line(inspect.getdoc(item))}\n"
        fields = FIELDS.get(name, "").split() or [
            key for key in inspect.get_annotations(item) if key[0] != "_"
        ]
        if fields:
            yield f"Fields: {', '.join(f'`{field}`' for field in fields)}.\n"
        if members := [(member, getattr(item, member)) for member in MEMBERS.get(name, "").split()]:
            yield from table(
                ["Member", "Does"], ((call_of(key, one, True), one.__doc__) for key, one in members)
            )
    yield "## protosurgeon.tf_tools\n\n[TensorFlow's tools](moving.md), by their own signatures.\n"
    for name, item in vars(tf_tools).items():
        if inspect.isfunction(item) and item.__module__ == tf_tools.__name__ and name[0] != "_":
            yield f"- {call_of(name, item)}"


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "docs"
    for page in (commands, transforms, api):
        notice = "<!-- Written by scripts/write_reference.py. -->\n\n"
        (folder / f"{page.__name__}.md").write_text(notice + "\n".join(page()).strip() + "\n")
