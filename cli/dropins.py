"""TensorFlow's tools as commands, with the flags of the originals.

Those take `--flag`, `--flag=true` and `--flag true` alike, which argparse can parse and typer cannot.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from typer import Context

import protosurgeon as ps
from protosurgeon.support.terminal import printable

from .console import progress, say

REQUIRED = object()


def _parse(context: Context, **defaults: Any) -> Any:
    import argparse

    description, _, example = (context.command.help or "").partition("\n")
    parser = argparse.ArgumentParser(
        context.command_path, description=description, epilog=example, allow_abbrev=False
    )
    for name, default in defaults.items():
        if isinstance(default, bool):
            parser.add_argument(
                f"--{name}", nargs="?", const=True, default=default, type=_is_true, metavar="true"
            )
        else:
            parser.add_argument(f"--{name}", required=default is REQUIRED, default=default)
    return parser.parse_args(context.args)


def _is_true(text: str) -> bool:
    return ("false", "true", "0", "1").index(text.lower()) % 2 == 1


def _names(text: str) -> list[str]:
    from protosurgeon.api.options import name_list

    return name_list(text)


def _enums(text: str) -> int | list[int]:
    if not all(part.isdecimal() for part in _names(text)):
        raise ps.SurgeryError(
            f"--placeholder_type_enum takes numbers, such as 1 for float32, not '{text}'."
        )
    return int(text) if len(_names(text)) == 1 else list(map(int, _names(text)))


def _write(make: Callable[[], Any], path: str, binary: bool) -> None:
    with progress():
        graph_def = make()
        ps.save(graph_def, path, format="pb" if binary else "pbtxt")
    say(printable(f"Wrote {path}: {len(graph_def.node):,} nodes."))


def freeze_graph(context: Context) -> None:
    """As tensorflow.python.tools.freeze_graph.

    Example: protosurgeon freeze_graph --input_checkpoint=run/model --output_node_names=y --output_graph=f.pb
    """
    from protosurgeon import tf_tools

    texts = (
        "input_graph",
        "input_saver",
        "input_checkpoint",
        "initializer_nodes",
        "input_meta_graph",
        "input_saved_model_dir",
    )
    lists = ("variable_names_whitelist", "variable_names_blacklist", "variable_names_denylist")
    ignored = ("restore_op_name", "filename_tensor_name", "checkpoint_version")
    flags = _parse(
        context,
        output_graph=REQUIRED,
        output_node_names=REQUIRED,
        input_binary=False,
        clear_devices=True,
        saved_model_tags="serve",
        **dict.fromkeys((*texts, *lists, *ignored), ""),
    )
    _write(
        lambda: tf_tools.freeze_graph(**{**vars(flags), "output_graph": ""}),
        flags.output_graph,
        binary=True,
    )


def optimize_for_inference(context: Context) -> None:
    """As tensorflow.python.tools.optimize_for_inference.

    Example: protosurgeon optimize_for_inference --input=f.pb --output=o.pb --input_names=x --output_names=y
    """
    from protosurgeon import tf_tools

    required = dict.fromkeys(("input", "output", "output_names"), REQUIRED)
    optional = {"input_names": "", "placeholder_type_enum": "1", "placeholder_to_const_names": ""}
    flags = _parse(context, **required, **optional, frozen_graph=True, toco_compatible=False)
    ends = (
        _names(flags.input_names),
        _names(flags.output_names),
        _enums(flags.placeholder_type_enum),
    )
    pinned = _names(flags.placeholder_to_const_names)
    _write(
        lambda: tf_tools.optimize_for_inference(flags.input, *ends, False, pinned),
        flags.output,
        flags.frozen_graph,
    )


def strip_unused(context: Context) -> None:
    """As tensorflow.python.tools.strip_unused.

    Example: protosurgeon strip_unused --input_graph=f.pb --output_graph=o.pb --input_node_names=x --output_node_names=y
    """
    from protosurgeon import tf_tools

    required = dict.fromkeys(("input_graph", "output_graph", "output_node_names"), REQUIRED)
    flags = _parse(
        context,
        **required,
        input_node_names="",
        placeholder_type_enum="1",
        input_binary=False,
        output_binary=True,
    )
    ends = (
        _names(flags.input_node_names),
        _names(flags.output_node_names),
        _enums(flags.placeholder_type_enum),
    )
    _write(
        lambda: tf_tools.strip_unused(flags.input_graph, *ends),
        flags.output_graph,
        flags.output_binary,
    )


def transform_graph(context: Context) -> None:
    """As the Graph Transform Tool.

    Example: protosurgeon transform_graph --in_graph=f.pb --out_graph=o.pb --outputs=y --transforms=fold_constants
    """
    from protosurgeon import tf_tools

    required = dict.fromkeys(("in_graph", "out_graph", "transforms"), REQUIRED)
    flags = _parse(context, **required, inputs="", outputs="", output_as_text=False)
    arguments = _names(flags.inputs), _names(flags.outputs), [flags.transforms]
    _write(
        lambda: tf_tools.TransformGraph(flags.in_graph, *arguments),
        flags.out_graph,
        not flags.output_as_text,
    )


def summarize_graph(context: Context) -> None:
    """As the Graph Transform Tool's summarize_graph.

    Example: protosurgeon summarize_graph --in_graph=f.pb
    """
    flags = _parse(context, in_graph=REQUIRED, print_structure=False)
    model = ps.load(flags.in_graph)
    say(ps.inspect(model), *[ps.inspect(model, nodes="*")] * flags.print_structure)


DROP_INS = [freeze_graph, optimize_for_inference, strip_unused, transform_graph, summarize_graph]
