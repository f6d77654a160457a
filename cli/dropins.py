"""TensorFlow's tools as commands, with the flags of the originals.

Those take `--flag`, `--flag=true` and `--flag true` alike, which argparse can parse and typer not.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typer import Context

import protosurgeon as ps
from protosurgeon.api.options.parsing import name_list
from protosurgeon.support.terminal import printable

from .console import progress, say

if TYPE_CHECKING:
    from argparse import Namespace

    from protosurgeon.runtime.schemas import GraphDef

_REQUIRED = object()
_FLOAT32_ENUM = "1"


def freeze_graph(context: Context) -> None:
    """Do as tensorflow.python.tools.freeze_graph does.

    Example: protosurgeon freeze_graph --input_checkpoint=run/model --output_node_names=y
    --output_graph=f.pb
    """
    from protosurgeon import tf_tools

    flags = _parse(
        context,
        output_graph=_REQUIRED,
        output_node_names=_REQUIRED,
        input_binary=False,
        clear_devices=True,
        saved_model_tags="serve",
        input_graph="",
        input_saver="",
        input_checkpoint="",
        initializer_nodes="",
        input_meta_graph="",
        input_saved_model_dir="",
        variable_names_whitelist="",
        variable_names_blacklist="",
        variable_names_denylist="",
        restore_op_name="",
        filename_tensor_name="",
        checkpoint_version="",
    )
    without_output: dict[str, Any] = vars(flags) | {"output_graph": ""}
    with progress():
        frozen = tf_tools.freeze_graph(**without_output)
    _write(frozen, flags.output_graph, binary=True)


def optimize_for_inference(context: Context) -> None:
    """Do as tensorflow.python.tools.optimize_for_inference does.

    Example: protosurgeon optimize_for_inference --input=f.pb --output=o.pb --input_names=x
    --output_names=y
    """
    from protosurgeon import tf_tools

    flags = _parse(
        context,
        input=_REQUIRED,
        output=_REQUIRED,
        output_names=_REQUIRED,
        input_names="",
        placeholder_type_enum=_FLOAT32_ENUM,
        placeholder_to_const_names="",
        frozen_graph=True,
        toco_compatible=False,
    )
    with progress():
        optimized = tf_tools.optimize_for_inference(
            flags.input,
            name_list(flags.input_names),
            name_list(flags.output_names),
            _enums(flags.placeholder_type_enum),
            placeholder_to_const_names=name_list(flags.placeholder_to_const_names),
        )
    _write(optimized, flags.output, binary=flags.frozen_graph)


def strip_unused(context: Context) -> None:
    """Do as tensorflow.python.tools.strip_unused does.

    Example: protosurgeon strip_unused --input_graph=f.pb --output_graph=o.pb --input_node_names=x
    --output_node_names=y
    """
    from protosurgeon import tf_tools

    flags = _parse(
        context,
        input_graph=_REQUIRED,
        output_graph=_REQUIRED,
        output_node_names=_REQUIRED,
        input_node_names="",
        placeholder_type_enum=_FLOAT32_ENUM,
        input_binary=False,
        output_binary=True,
    )
    with progress():
        stripped = tf_tools.strip_unused(
            flags.input_graph,
            name_list(flags.input_node_names),
            name_list(flags.output_node_names),
            _enums(flags.placeholder_type_enum),
        )
    _write(stripped, flags.output_graph, binary=flags.output_binary)


def transform_graph(context: Context) -> None:
    """Do as the Graph Transform Tool does.

    Example: protosurgeon transform_graph --in_graph=f.pb --out_graph=o.pb --outputs=y
    --transforms=fold_constants
    """
    from protosurgeon import tf_tools

    flags = _parse(
        context,
        in_graph=_REQUIRED,
        out_graph=_REQUIRED,
        transforms=_REQUIRED,
        inputs="",
        outputs="",
        output_as_text=False,
    )
    with progress():
        transformed = tf_tools.TransformGraph(
            flags.in_graph, name_list(flags.inputs), name_list(flags.outputs), [flags.transforms]
        )
    _write(transformed, flags.out_graph, binary=not flags.output_as_text)


def summarize_graph(context: Context) -> None:
    """Do as the Graph Transform Tool's summarize_graph does.

    Example: protosurgeon summarize_graph --in_graph=f.pb
    """
    from protosurgeon.runtime.remote import fetched

    flags = _parse(context, in_graph=_REQUIRED, print_structure=False)
    with fetched(flags.in_graph) as local:
        model = ps.load(local)
        say(ps.inspect(model))
        if flags.print_structure:
            say(ps.inspect(model, nodes="*"))


DROP_INS = [freeze_graph, optimize_for_inference, strip_unused, transform_graph, summarize_graph]


def _parse(context: Context, **defaults: Any) -> Namespace:
    """Parses a command's flags. Those whose default is a bool are switches, and the rest text."""
    import argparse

    description, _, example = (context.command.help or "").partition("\n")
    parser = argparse.ArgumentParser(
        context.command_path, description=description, epilog=example, allow_abbrev=False
    )
    for name, default in defaults.items():
        flag = f"--{name}"
        if isinstance(default, bool):
            parser.add_argument(
                flag, nargs="?", const=True, default=default, type=_boolean, metavar="true"
            )
        else:
            parser.add_argument(flag, required=default is _REQUIRED, default=default)
    return parser.parse_args(context.args)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "1", "false", "0"):
        raise ValueError(text)  # argparse words the refusal.
    return text.lower() in ("true", "1")


def _enums(text: str) -> int | list[int]:
    """Returns the one dtype for all inputs, or the list with one for each."""
    parts = name_list(text)
    if not all(part.isdecimal() for part in parts):
        raise ps.SurgeryError(
            f"--placeholder_type_enum takes numbers, such as 1 for float32, not '{text}'."
        )
    enums = [int(part) for part in parts]
    return enums[0] if len(enums) == 1 else enums


def _write(graph_def: GraphDef, path: str, binary: bool) -> None:
    from protosurgeon.runtime.remote import uploading

    with progress(), uploading(path) as local:
        ps.save(graph_def, local, format="pb" if binary else "pbtxt")
    say(printable(f"Wrote {path}: {len(graph_def.node):,} nodes."))
