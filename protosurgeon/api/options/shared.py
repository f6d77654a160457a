"""The groups of options that several verbs take."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from protosurgeon.api.options.declaration import Keyword, Option, declared_in
from protosurgeon.api.options.parsing import Name, Names
from protosurgeon.support.choices import Format, TargetName
from protosurgeon.support.paths import PathLike

DEFAULT_PREFIX = "model"


class Loading(TypedDict, total=False):
    """These say how to load. With several models, give a value once for all, or once for each."""

    checkpoint: Annotated[
        PathLike | Sequence[PathLike | None] | None,
        Option("The checkpoint (its prefix, file or folder), an .npz, or Keras weights.", "PREFIX"),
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
        Option("Where to look for vocabulary files.", "DIR"),
    ]
    allow_code: Annotated[
        bool, Option("Load a Keras file that runs Python code of its own.", default=False)
    ]
    custom_objects: Annotated[
        PathLike | Sequence[PathLike | None] | None,
        Option("Python that defines a Keras file's own layers. It allows code.", "FILE.py"),
    ]


class Forcing(TypedDict, total=False):
    force: Annotated[
        bool,
        Option(
            "Replace an input, a model in a folder, or a file that has the default name.",
            default=False,
        ),
    ]


class Placing(TypedDict, total=False):
    output: Annotated[
        PathLike | None,
        Option("Where to write. The suffix picks the format.", "PATH", short_flag="-o"),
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
    """These change the inputs. Each takes a dict by the inputs' names, or texts as shown."""

    input_shape: Annotated[
        Mapping[Name, str | Iterable[int | None] | None] | str | Iterable[str] | None,
        Option("An input's shape: x=?,224,224,3.", "NAME=SIZES"),
    ]
    set: Annotated[
        Mapping[Name, Any] | str | Iterable[str] | None,
        Option("Fix an input's value: is_training=false.", "NAME=VALUE"),
    ]


_PixelRange = Annotated[
    str | tuple[float, float] | None,
    Option("What the pixel values 0 and 255 are to a float input: -1,1.", "LOW,HIGH"),
]
_Seed = Annotated[int, Option("The seed of generated inputs.", "N", default=0, minimum=0)]
_AllowSideEffects = Annotated[
    bool, Option("Run graphs that touch files, Python or the network.", default=False)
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
    verify: Annotated[bool, Option("Run source and result before writing.", default=False)]


class Rewriting(Saving, Loading, Feeding, Verifying, total=False):
    """These are taken by each verb whose result can be compared with its source."""


class Fetching(TypedDict, total=False):
    outputs: Annotated[Names, Option("The output nodes or tensors: a,b:1.", "NAMES")]


class Cutting(TypedDict, total=False):
    inputs: Annotated[Names, Option("The input nodes or tensors: a,b:1.", "NAMES")]


class Narrowing(Cutting, Fetching, Feeding, total=False):
    """These settle a model's inputs and outputs."""


class Selecting(TypedDict, total=False):
    only: Annotated[Names, Option("Change only the weights that match these globs.", "GLOB")]
    keep: Annotated[Names, Option("Leave the weights that match these globs as they are.", "GLOB")]


class Targeting(TypedDict, total=False):
    target: Annotated[TargetName | None, Option("The runtime to deploy to.", "NAME")]
    target_ops: Annotated[
        PathLike | None, Option("A runtime of your own: a file with an OpList or op names.", "FILE")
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
