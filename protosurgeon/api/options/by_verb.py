"""The options of each verb."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from protosurgeon.api.options.declaration import Option
from protosurgeon.api.options.parsing import Name, Names, Paths, Shares
from protosurgeon.api.options.shared import (
    Feeding,
    Fetching,
    Forcing,
    Formatting,
    Loading,
    Narrowing,
    Placing,
    Proving,
    Rewriting,
    Running,
    Saving,
    Selecting,
    Targeting,
)
from protosurgeon.support.choices import (
    Combination,
    CostName,
    ExportQuantization,
    IntegerDtype,
    Layout,
    Precision,
    Quantization,
)
from protosurgeon.support.paths import PathLike

if TYPE_CHECKING:
    from protosurgeon.model.model import Model

_ExposeState = Annotated[bool, Option("Make carried state an input and an output.", default=False)]


class SaveOptions(Formatting, Forcing, total=False):
    pass


class InspectOptions(Loading, total=False):
    nodes: Annotated[Names, Option("List in full the nodes that match these globs.", "GLOB")]


class CheckOptions(Targeting, Loading, Narrowing, total=False):
    pass


class VerifyOptions(Loading, Narrowing, Proving, total=False):
    pass


class DrawOptions(Loading, total=False):
    depth: Annotated[int | None, Option("Collapse scopes below this depth.", "N", minimum=1)]
    around: Annotated[Names, Option("Draw only the neighbors of these nodes.", "NODE")]
    radius: Annotated[
        int, Option("How many edges away a neighbor may be.", "N", default=2, minimum=0)
    ]
    against: Annotated[Any, Option("Color what changed since this model.", "OTHER")]
    shade: Annotated[
        CostName | None, Option("Shade each box by what it costs.", "COST", noun="cost")
    ]
    output: Annotated[
        PathLike | None, Option("Where to write: a .svg, .png or .dot.", "PATH", short_flag="-o")
    ]


class RunOptions(Loading, Narrowing, Running, total=False):
    output: Annotated[
        PathLike | None, Option("Where to write the values: an .npz.", "PATH", short_flag="-o")
    ]


class ProfileOptions(Loading, Narrowing, Running, total=False):
    depth: Annotated[int | None, Option("Add up the scopes below this depth.", "N", minimum=1)]
    measure: Annotated[
        bool, Option("Run the model, to time it and to count its loops.", default=True)
    ]


class ReduceOptions(Targeting, Saving, Loading, Narrowing, total=False):
    fails: Annotated[
        str | Callable[["Model"], object] | None,
        Option("A command that fails on the model, with {} for its path.", "COMMAND"),
    ]
    opset: Annotated[int | None, Option("The ONNX opset of --target.", "N")]


class InferShapesOptions(Saving, Loading, Feeding, total=False):
    pass


class ConvertOptions(InferShapesOptions, total=False):
    add_shapes: Annotated[bool, Option("Record every node's shapes.", default=False)]


class MergeOptions(Fetching, Rewriting, total=False):
    scope: Annotated[Names, Option("Each model's scope, in order.", "NAME")]
    connect: Annotated[
        Mapping[Name, Name] | str | Iterable[str] | None,
        Option("Feed a tensor of one model from another's: dec/z=enc/logits.", "INPUT=TENSOR"),
    ]
    share: Annotated[
        Shares, Option("One placeholder for all: image, or image=a/x,b/input.", "INPUT")
    ]
    combine: Annotated[
        Combination | None, Option("Join the outputs into one.", "HOW", noun="way to combine")
    ]


class EnsembleOptions(Narrowing, Rewriting, total=False):
    weights: Annotated[
        str | Sequence[float | str] | None, Option("Each model's weight. Equal by default.", "W,W")
    ]
    input_collections: Annotated[Names, Option("The collections that hold the inputs.", "KEYS")]
    output_collections: Annotated[Names, Option("The collections that hold the outputs.", "KEYS")]
    copy: Annotated[Paths, Option("Bring a file from the last model's folder.", "FILE")]


class FreezeOptions(Narrowing, Selecting, Rewriting, total=False):
    moving_averages: Annotated[bool, Option("Take the weights' EMA shadows.", default=False)]
    expose_state: _ExposeState
    keep_devices: Annotated[bool, Option("Keep the nodes' devices.", default=False)]


class UnfreezeOptions(Selecting, Rewriting, total=False):
    pass


class ExtractOptions(Narrowing, Rewriting, total=False):
    pass


class OptimizeOptions(Narrowing, Rewriting, total=False):
    inference: Annotated[
        bool, Option("Turn training flags off, and remove dropout.", default=False)
    ]
    quantize: Annotated[
        Quantization | None, Option("Store the weights smaller.", "TYPE", noun="way to quantize")
    ]
    precision: Annotated[
        Precision | None, Option("The floats to compute in.", "TYPE", noun="precision")
    ]
    layout: Annotated[Layout | None, Option("Make an NCHW graph run on a CPU.", "LAYOUT")]


class TransformOptions(Narrowing, Rewriting, total=False):
    plugin: Annotated[Paths, Option("Add the rules of a Python file.", "FILE.py")]


class ExportOptions(Targeting, Placing, Forcing, Loading, Narrowing, Proving, total=False):
    opset: Annotated[int | None, Option("The ONNX opset.", "N")]
    expose_state: _ExposeState
    channels_first: Annotated[bool, Option("Take and give images as NCHW, in an ONNX file.")]
    quantize: Annotated[
        ExportQuantization | None, Option("Make the file smaller.", "TYPE", noun="way to quantize")
    ]
    max_error: Annotated[
        float | None,
        Option(
            "The mean error that quantizing may cost each output. "
            "With inf, no layer is left in float.",
            "E",
            minimum=0,
            may_be_infinite=True,
        ),
    ]
    io: Annotated[
        IntegerDtype | None,
        Option("Take and give integers, in an int8 file.", "TYPE", noun="dtype for --io"),
    ]
    verify: Annotated[bool, Option("Run the result and compare it with the source.", default=True)]
