"""The commands."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

import protosurgeon as ps
from protosurgeon.support import terminal
from protosurgeon.support.wording import count

from .console import free_default, make, progress, report
from .flags import (
    CONVERTING,
    EXPORTING,
    FEEDING,
    LOADING,
    REWRITING,
    VERIFYING,
    Inputs,
    Json,
    Keep,
    Model,
    Models,
    Only,
    Outputs,
    Quantize,
    TargetName,
    TargetOps,
    taking,
)

_FAULTS_SHOWN = 40


@taking(LOADING)
def inspect(
    model: Model,
    nodes: Annotated[
        list[str] | None, Option(metavar="GLOB", help="List these nodes in full.")
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Show a model's inputs, likely outputs, ops and weights.

    Example: protosurgeon inspect model.pb --nodes 'conv1/*'
    """
    with progress():
        summary = ps.inspect(model, nodes=nodes, **options)
    report(summary, json)


@taking([*LOADING, *FEEDING])
def check(
    model: Model,
    target: TargetName = None,
    target_ops: TargetOps = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    json: Json = False,
    **options: Any,
) -> None:
    """List a model's structural faults, or what a target would refuse. Exits 1 if there are any.

    Example: protosurgeon check model.pb --target litert
    """
    with progress():
        faults = ps.check(
            model, target=target, target_ops=target_ops, inputs=inputs, outputs=outputs, **options
        )
    more = (
        f" The first {_FAULTS_SHOWN} are above; --json has all."
        if len(faults) > _FAULTS_SHOWN
        else ""
    )
    lines = [
        *map(str, faults[:_FAULTS_SHOWN]),
        f"{count(len(faults), 'fault')}.{more}" if faults else "No faults.",
    ]
    report({"ok": not faults, "faults": faults} if json else terminal.lines(lines), json)
    sys.exit(bool(faults))


@taking(CONVERTING)
def convert(
    model: Model,
    add_shapes: Annotated[bool, Option("--add-shapes", help="Record every node's shapes.")] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Write the same graph in another format.

    Example: protosurgeon convert model.pb -o model.pbtxt
    """
    make(partial(ps.convert, model, add_shapes=add_shapes), options, json)


@taking(REWRITING)
def merge(
    models: Models,
    scope: Annotated[
        list[str] | None, Option(metavar="NAME", help="Each model's scope, in order.")
    ] = None,
    connect: Annotated[
        list[str] | None,
        Option(metavar="INPUT=TENSOR", help="Feed a tensor of one model from another's."),
    ] = None,
    share: Annotated[
        list[str] | None,
        Option(metavar="INPUT", help="One placeholder for all: image, or image=a/x,b/input."),
    ] = None,
    combine: Annotated[
        str | None, Option(metavar="HOW", help="Join the outputs: sum, mean, max or concat.")
    ] = None,
    outputs: Outputs = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Make one graph from several. Writes merged.pb unless -o says otherwise.

    Example: protosurgeon merge enc.pb dec.pb --connect dec/z=enc/logits --verify
    """
    verb = partial(
        ps.merge,
        models,
        scope=scope,
        connect=connect,
        share=share,
        combine=combine,
        outputs=outputs,
    )
    make(verb, options, json, default="merged.pb")


@taking(REWRITING)
def freeze(
    model: Model,
    inputs: Inputs = None,
    outputs: Outputs = None,
    only: Only = None,
    keep: Keep = None,
    moving_averages: Annotated[
        bool, Option("--moving-averages", help="Take the weights' EMA shadows.")
    ] = False,
    expose_state: Annotated[
        bool, Option("--expose-state", help="Make carried state an input and an output.")
    ] = False,
    keep_devices: Annotated[
        bool, Option("--keep-devices", help="Keep the nodes' devices.")
    ] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Turn variables and tables into constants. Writes frozen.pb unless -o says otherwise.

    Example: protosurgeon freeze run7/ --outputs logits --verify
    """
    switches = {
        "moving_averages": moving_averages,
        "expose_state": expose_state,
        "keep_devices": keep_devices,
    }
    verb = partial(ps.freeze, model, inputs=inputs, outputs=outputs, only=only, keep=keep)
    make(verb, options | switches, json, default="frozen.pb")


@taking(REWRITING)
def unfreeze(
    model: Model, only: Only = None, keep: Keep = None, json: Json = False, **options: Any
) -> None:
    """Turn a frozen graph's weights back into variables. Writes the checkpoint unfrozen/ unless -o says otherwise.

    Example: protosurgeon unfreeze frozen.pb -o trainable
    """
    make(partial(ps.unfreeze, model, only=only, keep=keep), options, json, default="unfrozen")


@taking(REWRITING)
def ensemble(
    models: Models,
    weights: Annotated[
        str | None, Option(metavar="W,W", help="Each model's weight. Equal by default.")
    ] = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    input_collections: Annotated[
        list[str] | None, Option(metavar="KEYS", help="Collections that hold the inputs.")
    ] = None,
    output_collections: Annotated[
        list[str] | None, Option(metavar="KEYS", help="Collections that hold the outputs.")
    ] = None,
    copy: Annotated[
        list[str] | None, Option(metavar="FILE", help="Bring a file from the last model's folder.")
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Average models on common inputs. Writes the checkpoint ensemble/ unless -o says otherwise.

    Example: protosurgeon ensemble run1/ run2/ --weights 0.7,0.3 --outputs logits
    """
    collections = {"input_collections": input_collections, "output_collections": output_collections}
    verb = partial(ps.ensemble, models, weights=weights, inputs=inputs, outputs=outputs, copy=copy)
    make(verb, options | collections, json, default="ensemble")


@taking(REWRITING)
def extract(
    model: Model, inputs: Inputs = None, outputs: Outputs = None, json: Json = False, **options: Any
) -> None:
    """Keep the part between some tensors. Writes extracted.pb unless -o says otherwise.

    Example: protosurgeon extract model.pb --inputs conv/Relu --outputs logits
    """
    make(
        partial(ps.extract, model, inputs=inputs, outputs=outputs),
        options,
        json,
        default="extracted.pb",
    )


@taking(REWRITING)
def optimize(
    model: Model,
    inputs: Inputs = None,
    outputs: Outputs = None,
    inference: Annotated[
        bool, Option("--inference", help="Turn training flags off, and remove dropout.")
    ] = False,
    quantize: Quantize = None,
    layout: Annotated[
        str | None, Option(metavar="nhwc", help="Make an NCHW graph run on a CPU.")
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """The same function, smaller and faster. Writes optimized.pb unless -o says otherwise.

    Example: protosurgeon optimize frozen.pb --inference --verify
    """
    verb = partial(
        ps.optimize,
        model,
        inputs=inputs,
        outputs=outputs,
        inference=inference,
        quantize=quantize,
        layout=layout,
    )
    make(verb, options, json, default="optimized.pb")


@taking(REWRITING)
def transform(
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="The model to transform.", show_default=False)
    ] = None,
    transforms: Annotated[
        str | None, Option(metavar="RECIPE", help="Named passes, in order.")
    ] = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    plugin: Annotated[
        list[str] | None, Option(metavar="FILE.py", help="Add the rules of a Python file.")
    ] = None,
    listing: Annotated[bool, Option("--list", help="Describe every transform.")] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run named passes, in the Graph Transform Tool's syntax. Writes transformed.pb unless -o says otherwise.

    Example: protosurgeon transform frozen.pb --transforms 'remove_nodes(op=Identity) fold_constants'
    """
    if listing:
        described = ps.list_transforms(plugin)
        report(
            described
            if json
            else terminal.lines(
                line for item in described.items() for line in (item[0], f"    {item[1]}")
            ),
            json,
        )
    elif model is None or transforms is None:
        raise ps.SurgeryError("Give a MODEL and --transforms, or --list to see what there is.")
    else:
        verb = partial(
            ps.transform, model, transforms, inputs=inputs, outputs=outputs, plugin=plugin
        )
        make(verb, options, json, default="transformed.pb")


@taking(EXPORTING)
def export(
    model: Model,
    target: TargetName = None,
    target_ops: TargetOps = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    opset: Annotated[int | None, Option(metavar="N", help="The ONNX opset.")] = None,
    quantize: Quantize = None,
    verify: Annotated[bool, Option(help="Run the result and compare it with the source.")] = True,
    json: Json = False,
    **options: Any,
) -> None:
    """Make a file that a deployment runtime runs. Writes exported.* unless -o says otherwise.

    Example: protosurgeon export model.keras --target unity -o brain.onnx
    """
    from protosurgeon.targets.catalog import choose

    choices = {
        "target": target,
        "target_ops": target_ops,
        "opset": opset,
        "quantize": quantize,
        "verify": verify,
    }
    verb = partial(ps.export, model, inputs=inputs, outputs=outputs)
    make(verb, options | choices, json, default=f"exported{choose(target, target_ops).suffix}")


@taking(LOADING)
def diff(a: Model, b: Model, json: Json = False, **options: Any) -> None:
    """Show what changed from one model to another. Exits 1 if anything did.

    Example: protosurgeon diff before.pb after.pb
    """
    with progress():
        found = ps.diff(a, b, **options)
    report(found, json)
    sys.exit(bool(found))


@taking(LOADING)
def draw(
    model: Model,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="PATH", help="A .svg, .png or .dot.")
    ] = None,
    depth: Annotated[
        int | None, Option(metavar="N", help="Collapse scopes below this depth.")
    ] = None,
    around: Annotated[
        list[str] | None, Option(metavar="NODE", help="Draw only the neighbours of a node.")
    ] = None,
    radius: Annotated[int, Option(metavar="N", help="How many steps --around goes.")] = 2,
    against: Annotated[
        str | None, Option(metavar="OTHER", help="Colour what changed since this model.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Replace a file that has the default name.")
    ] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Draw a model, through Graphviz. Writes graph.svg unless -o says otherwise.

    Example: protosurgeon draw model.pb --depth 2 -o model.png
    """
    output = output or free_default("graph.svg", force)
    with progress():
        drawing = ps.draw(
            model,
            output=output,
            depth=depth,
            around=around,
            radius=radius,
            against=against,
            **options,
        )
    report(
        {"output": output, "boxes": drawing.boxes}
        if json
        else terminal.printable(f"Wrote {output}."),
        json,
    )


@taking(VERIFYING)
def verify(
    reference: Model,
    result: Model,
    inputs: Inputs = None,
    outputs: Outputs = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Run two models on the same inputs. Exits 1 unless every output is proved equal.

    Example: protosurgeon verify before.pb after.pb --feeds sample.npz
    """
    with progress():
        verification = ps.verify(reference, result, inputs=inputs, outputs=outputs, **options)
    report(verification, json)
    sys.exit(not verification)


COMMANDS: list[Callable[..., None]] = [
    inspect,
    check,
    convert,
    merge,
    ensemble,
    freeze,
    unfreeze,
    extract,
    optimize,
    transform,
    export,
    verify,
    diff,
    draw,
]
