"""The flags that several commands share. Each is the library's keyword of the same name."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

Command = TypeVar("Command", bound=Callable[..., None])

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A GraphDef, checkpoint, SavedModel or Keras file.",
        show_default=False,
    ),
]
Models = Annotated[
    list[str], Argument(metavar="MODEL", help="Two or more models.", show_default=False)
]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Inputs = Annotated[
    list[str] | None, Option(metavar="NAMES", help="Input nodes or tensors, by commas or repeated.")
]
Outputs = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Output nodes or tensors, by commas or repeated."),
]
Quantize = Annotated[str | None, Option(metavar="float16|int8", help="Store the weights smaller.")]
_TARGETS = "unity, barracuda, unity-tfsharp, tf1.4, tf1.7, tf1.13, tf1.15, android, litert or onnx."
TargetName = Annotated[str | None, Option(metavar="NAME", help=_TARGETS)]
TargetOps = Annotated[
    str | None, Option(metavar="FILE", help="A runtime of your own: an OpList, or op names.")
]
Only = Annotated[list[str] | None, Option(metavar="GLOB", help="Change only these weights.")]
Keep = Annotated[list[str] | None, Option(metavar="GLOB", help="Leave these weights as they are.")]


def _flag(
    name: str, kind: Any, help: str, *spellings: str, metavar: str | None = None
) -> Parameter:
    option = Option(*spellings or [f"--{name.replace('_', '-')}"], help=help, metavar=metavar)
    default, kind = (False, kind) if kind is bool else (None, kind | None)
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )


LOADING = [
    _flag(
        "checkpoint",
        list[str],
        "The checkpoint: its prefix, a file or its folder.",
        metavar="PREFIX",
    ),
    _flag("signature", list[str], "The signature to use (serving_default).", metavar="KEY"),
    _flag("tags", list[str], "Which graph of a SavedModel (serve).", metavar="A,B"),
    _flag("assets", list[str], "Where to look for vocabulary files.", metavar="DIR"),
    _flag("allow_code", bool, "Load a Keras file that runs Python code of its own."),
]
SAVING = [
    _flag(
        "output",
        str,
        "Where to write. The suffix picks the format.",
        "-o",
        "--output",
        metavar="PATH",
    ),
    _flag(
        "format",
        str,
        "checkpoint or saved-model for a folder; pb, pbtxt or meta.",
        metavar="FORMAT",
    ),
    _flag("name", str, "The prefix of a checkpoint's files (model).", metavar="PREFIX"),
    _flag(
        "force", bool, "Replace an input, a model in a folder, or a file that has the default name."
    ),
]
FEEDING = [
    _flag(
        "input_shape",
        list[str],
        "An input's shape: x=?,224,224,3. Repeatable.",
        metavar="NAME=SIZES",
    ),
    _flag("set", list[str], "Fix an input: is_training=false. Repeatable.", metavar="NAME=VALUE"),
]
PROVING = [
    _flag("feeds", str, "Real inputs to verify with, by name.", metavar="FILE.npz"),
    _flag("batch_size", int, "The batch size of generated inputs (2).", metavar="N"),
    _flag("seed", int, "The seed of generated inputs (0).", metavar="N"),
    _flag("atol", float, "The absolute tolerance (1e-4).", metavar="X"),
    _flag("rtol", float, "The relative tolerance (1e-4).", metavar="X"),
    _flag("allow_side_effects", bool, "Run graphs that touch files, Python or the network."),
]
CONVERTING = [*SAVING, *LOADING, *FEEDING]
VERIFYING = [*LOADING, *FEEDING, *PROVING]
EXPORTING = [*(flag for flag in SAVING if flag.name in ("output", "force")), *VERIFYING]
REWRITING = [*CONVERTING, _flag("verify", bool, "Run source and result before writing."), *PROVING]


def taking(flags: list[Parameter]) -> Callable[[Command], Command]:
    """Shows typer a group of flags in the place of a command's `**options`."""

    def decorate(command: Command) -> Command:
        own = [
            p for p in signature(command).parameters.values() if p.kind is not Parameter.VAR_KEYWORD
        ]
        command.__dict__["__signature__"] = signature(command).replace(parameters=[*own, *flags])
        command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in (*own, *flags)
        }
        return command

    return decorate
