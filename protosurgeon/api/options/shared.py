"""The groups of options that several verbs take."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from protosurgeon.api.options.declaration import Keyword, Option, declared_in
from protosurgeon.api.options.parsing import Name, Names
from protosurgeon.support.choices import Format, TargetName
from protosurgeon.support.paths import PathLike

DEFAULT_PREFIX = "model"


class Loading(TypedDict, total=False):
    """These say how to load a model. With several models, give one value, or one for each."""

    checkpoint: Annotated[
        PathLike | Sequence[PathLike | None] | None,
        Option(
            "The checkpoint to take the weights from (its prefix, a file or its folder), "
            "or a Keras weights file.",
            "PREFIX",
        ),
    ]
    signature: Annotated[
        str | Sequence[str | None] | None,
        Option("The signature or traced function to use, in place of serving_default.", "KEY"),
    ]
    tags: Annotated[
        str | Sequence[str | None] | None,
        Option("The tags of the SavedModel's graph to use, in place of serve.", "A,B"),
    ]
    assets: Annotated[
        PathLike | Sequence[PathLike | None] | None,
        Option("The folder that holds the model's assets, such as vocabulary files.", "DIR"),
    ]
    allow_code: Annotated[
        bool,
        Option(
            "Allow a Keras file to run Python code of its own, such as a Lambda layer.",
            default=False,
        ),
    ]
    custom_objects: Annotated[
        PathLike | Sequence[PathLike | None] | None,
        Option(
            "A Python file that defines a Keras model's custom layers and functions. "
            "It implies --allow-code.",
            "FILE.py",
        ),
    ]


class Forcing(TypedDict, total=False):
    force: Annotated[
        bool,
        Option(
            "Allow overwriting an input, a model in the output folder, "
            "or an existing file that has the default name.",
            default=False,
        ),
    ]


class Placing(TypedDict, total=False):
    output: Annotated[
        PathLike | None,
        Option(
            "The path to write the result to. Its suffix picks the format.", "PATH", short_flag="-o"
        ),
    ]


class Formatting(TypedDict, total=False):
    format: Annotated[
        Format | None, Option("The format to write, whatever the suffix says.", "FORMAT")
    ]
    name: Annotated[
        str, Option("The prefix of a checkpoint's files.", "PREFIX", default=DEFAULT_PREFIX)
    ]


class Saving(Placing, Formatting, Forcing, total=False):
    """These say where and how to write the result. Without `output`, it is only returned."""


class Feeding(TypedDict, total=False):
    """These change the inputs. Each takes a dict by input name, or strings as shown."""

    input_shape: Annotated[
        Mapping[Name, str | Iterable[int | None] | None] | str | Iterable[str] | None,
        Option(
            "Set the shape of an input, with ? for a dynamic size, as in x=?,224,224,3.",
            "NAME=SIZES",
        ),
    ]
    set: Annotated[
        Mapping[Name, Any] | str | Iterable[str] | None,
        Option("Replace an input by a constant, as in is_training=false.", "NAME=VALUE"),
    ]


_PixelRange = Annotated[
    str | tuple[float, float] | None,
    Option(
        "The values that the pixel values 0 and 255 map to in a float input, such as -1,1.",
        "LOW,HIGH",
    ),
]
_Seed = Annotated[int, Option("The seed of generated inputs.", "N", default=0, minimum=0)]
_AllowSideEffects = Annotated[
    bool,
    Option(
        "Allow running a graph that reads or writes files, calls Python or uses the network.",
        default=False,
    ),
]


class Proving(TypedDict, total=False):
    """These say how to verify. `feeds` takes an .npz, a folder of images or a dict of arrays."""

    feeds: Annotated[
        PathLike | Mapping[str, Any] | None,
        Option("Real inputs to verify with: an .npz, or a folder of images.", "PATH"),
    ]
    pixel_range: _PixelRange
    batch_size: Annotated[
        int, Option("The batch size of generated inputs.", "N", default=2, minimum=1)
    ]
    seed: _Seed
    atol: Annotated[float, Option("The absolute tolerance.", "X", default=1e-4, minimum=0)]
    rtol: Annotated[float, Option("The relative tolerance.", "X", default=1e-4, minimum=0)]
    allow_side_effects: _AllowSideEffects


class Running(TypedDict, total=False):
    """These say what to run a model on. An input that `feeds` lacks is generated."""

    feeds: Annotated[
        PathLike | Mapping[str, Any] | None,
        Option("The inputs: an .npz, a folder of images or, in Python, a dict.", "PATH"),
    ]
    pixel_range: _PixelRange
    batch_size: Annotated[
        int, Option("The batch size of generated inputs.", "N", default=1, minimum=1)
    ]
    seed: _Seed
    allow_side_effects: _AllowSideEffects


class Verifying(Proving, total=False):
    verify: Annotated[
        bool,
        Option(
            "Run the source and the result, and write the result only if their outputs agree.",
            default=False,
        ),
    ]


class Rewriting(Saving, Loading, Feeding, Verifying, total=False):
    """These are taken by each verb whose result can be compared with its source."""


class Fetching(TypedDict, total=False):
    outputs: Annotated[Names, Option("The output nodes or tensors, such as a,b:1.", "NAMES")]


class Cutting(TypedDict, total=False):
    inputs: Annotated[
        Names,
        Option(
            "The input nodes or tensors, such as a,b:1. An inner tensor becomes a placeholder.",
            "NAMES",
        ),
    ]


class Narrowing(Cutting, Fetching, Feeding, total=False):
    """These settle a model's inputs and outputs."""


class Selecting(TypedDict, total=False):
    only: Annotated[Names, Option("Change only the weights whose names match these globs.", "GLOB")]
    keep: Annotated[
        Names, Option("Leave the weights whose names match these globs unchanged.", "GLOB")
    ]


class Targeting(TypedDict, total=False):
    target: Annotated[TargetName | None, Option("The runtime to deploy to.", "NAME")]
    target_ops: Annotated[
        PathLike | None,
        Option(
            "A file that lists the ops of a custom runtime, as an OpList or as op names.", "FILE"
        ),
    ]


COMMON_GROUPS = (Saving, Loading, Feeding, Proving)
"""The groups that most verbs take, and that the reference describes once for all."""


def keywords_of(group: type) -> list[Keyword]:
    """Returns a verb's keywords in the order of its help, where the common ones come last."""
    common = list(Rewriting.__annotations__)
    keywords = declared_in(group)
    own = [keyword for keyword in keywords if keyword.name not in common]
    shared = [keyword for keyword in keywords if keyword.name in common]
    return own + sorted(shared, key=lambda keyword: common.index(keyword.name))
