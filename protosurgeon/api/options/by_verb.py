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

_ExposeState = Annotated[
    bool,
    Option(
        "Turn the state that variables carry between calls into inputs and outputs.", default=False
    ),
]


class SaveOptions(Formatting, Forcing, total=False):
    pass


class InspectOptions(Loading, total=False):
    nodes: Annotated[
        Names, Option("Show the details of the nodes whose names match these globs.", "GLOB")
    ]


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
    against: Annotated[
        Any, Option("Color the nodes that differ from those of this other model.", "OTHER")
    ]
    shade: Annotated[
        CostName | None, Option("Shade each box by what it costs.", "COST", noun="cost")
    ]
    output: Annotated[
        PathLike | None,
        Option("The .svg, .png or .dot file to write the picture to.", "PATH", short_flag="-o"),
    ]


class RunOptions(Loading, Narrowing, Running, total=False):
    output: Annotated[
        PathLike | None, Option("The .npz file to write the values to.", "PATH", short_flag="-o")
    ]


class ProfileOptions(Loading, Narrowing, Running, total=False):
    depth: Annotated[
        int | None, Option("Add up the costs of the scopes below this depth.", "N", minimum=1)
    ]
    measure: Annotated[
        bool,
        Option("Run the model, to time it and to count the iterations of its loops.", default=True),
    ]


class ReduceOptions(Targeting, Saving, Loading, Narrowing, total=False):
    fails: Annotated[
        str | Callable[["Model"], object] | None,
        Option("A shell command that fails on the model, with {} for the model's path.", "COMMAND"),
    ]
    opset: Annotated[int | None, Option("The ONNX opset of --target.", "N")]


class InferShapesOptions(Saving, Loading, Feeding, total=False):
    pass


class ConvertOptions(InferShapesOptions, total=False):
    add_shapes: Annotated[
        bool, Option("Record every node's output shapes in its _output_shapes attr.", default=False)
    ]


class MergeOptions(Fetching, Rewriting, total=False):
    scope: Annotated[
        Names,
        Option(
            "The name scope to put each model's nodes under, in the order of the models.", "NAME"
        ),
    ]
    connect: Annotated[
        Mapping[Name, Name] | str | Iterable[str] | None,
        Option(
            "Feed an input of one model from a tensor of another, as in dec/z=enc/logits.",
            "INPUT=TENSOR",
        ),
    ]
    share: Annotated[
        Shares,
        Option(
            "Feed several models from one placeholder: image, "
            "or image=a/x,b/input where their names differ.",
            "INPUT",
        ),
    ]
    combine: Annotated[
        Combination | None,
        Option("Combine the models' outputs into one tensor.", "HOW", noun="way to combine"),
    ]


class EnsembleOptions(Narrowing, Rewriting, total=False):
    weights: Annotated[
        str | Sequence[float | str] | None,
        Option("The weight of each model in the average. The weights are equal by default.", "W,W"),
    ]
    input_collections: Annotated[Names, Option("The collections that hold the inputs.", "KEYS")]
    output_collections: Annotated[Names, Option("The collections that hold the outputs.", "KEYS")]
    copy: Annotated[
        Paths, Option("Copy a file from the last model's folder into the output folder.", "FILE")
    ]


class FreezeOptions(Narrowing, Selecting, Rewriting, total=False):
    moving_averages: Annotated[
        bool,
        Option(
            "Freeze the exponential moving averages of the weights, in place of the weights.",
            default=False,
        ),
    ]
    expose_state: _ExposeState
    keep_devices: Annotated[bool, Option("Keep the nodes' device assignments.", default=False)]


class UnfreezeOptions(Selecting, Rewriting, total=False):
    pass


class ExtractOptions(Narrowing, Rewriting, total=False):
    pass


class OptimizeOptions(Narrowing, Rewriting, total=False):
    inference: Annotated[
        bool, Option("Turn training flags off, and remove dropout.", default=False)
    ]
    quantize: Annotated[
        Quantization | None,
        Option(
            "Store the weights in a smaller dtype, to shrink the file.",
            "TYPE",
            noun="way to quantize",
        ),
    ]
    precision: Annotated[
        Precision | None,
        Option("The floating-point dtype to compute in.", "TYPE", noun="precision"),
    ]
    layout: Annotated[
        Layout | None,
        Option("Convert NCHW ops to NHWC, so that the graph runs on a CPU.", "LAYOUT"),
    ]


class TransformOptions(Narrowing, Rewriting, total=False):
    plugin: Annotated[
        Paths, Option("A Python file whose rules are added as transforms.", "FILE.py")
    ]


class ExportOptions(Targeting, Placing, Forcing, Loading, Narrowing, Proving, total=False):
    opset: Annotated[int | None, Option("The ONNX opset.", "N")]
    expose_state: _ExposeState
    channels_first: Annotated[
        bool, Option("Make the image inputs and outputs of an ONNX file NCHW.")
    ]
    quantize: Annotated[
        ExportQuantization | None,
        Option("Quantize the model, to make the file smaller.", "TYPE", noun="way to quantize"),
    ]
    max_error: Annotated[
        float | None,
        Option(
            "The largest mean error that quantizing may cause in each output. "
            "With inf, no layer is left in float.",
            "E",
            minimum=0,
            may_be_infinite=True,
        ),
    ]
    io: Annotated[
        IntegerDtype | None,
        Option(
            "The integer dtype of the inputs and outputs of an int8 file.",
            "TYPE",
            noun="dtype for --io",
        ),
    ]
    verify: Annotated[bool, Option("Run the result and compare it with the source.", default=True)]
