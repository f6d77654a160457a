"""The commands. Each passes its flags to the verb of the same name, and prints what comes back."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

import protosurgeon as ps
from protosurgeon.api.options import by_verb
from protosurgeon.api.options.shared import Loading
from protosurgeon.support import terminal
from protosurgeon.support.wording import count

from .console import progress, report, report_finding, say
from .writing import make, require_free

_FAULTS_SHOWN = 40

_MODEL_HELP = "A GraphDef, checkpoint, SavedModel or Keras file."
_MODEL = Argument(metavar="MODEL", help=_MODEL_HELP, show_default=False)
_MODELS = Argument(metavar="MODEL", help="Two or more models.", show_default=False)

Model = Annotated[str, _MODEL]
Models = Annotated[list[str], _MODELS]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]


def inspect(model: Model, json: Json = False, **options: Any) -> None:
    """Show a model's inputs, likely outputs, ops and weights.

    Example: protosurgeon inspect model.pb --nodes 'conv1/*'
    """
    with progress():
        summary = ps.inspect(model, **options)
    report(summary, json)


def check(model: Model, json: Json = False, **options: Any) -> None:
    """List a model's structural faults, or what a target would refuse. Exits 1 if there are any.

    Example: protosurgeon check model.pb --target litert
    """
    with progress():
        faults = ps.check(model, **options)
    facts = {"ok": not faults, "faults": faults, "notes": faults.notes}
    found = facts if json else _list_faults(faults)
    report_finding(found, json, has_found=bool(faults))


def _list_faults(faults: "ps.Faults") -> str:
    notes = [f"note: {note}" for note in faults.notes]
    if not faults:
        return terminal.lines([*notes, "No faults."])
    total = f"{count(len(faults), 'fault')}."
    if len(faults) > _FAULTS_SHOWN:
        total += f" The first {_FAULTS_SHOWN} are above; --json has all."
    shown = [str(fault) for fault in faults[:_FAULTS_SHOWN]]
    return terminal.lines([*notes, *shown, total])


def convert(model: Model, json: Json = False, **options: Any) -> None:
    """Write the same graph in another format.

    Example: protosurgeon convert model.pb -o model.pbtxt
    """
    make(partial(ps.convert, model), options, json)


def merge(models: Models, json: Json = False, **options: Any) -> None:
    """Merge several models into one graph. Writes merged.pb unless -o says otherwise.

    Example: protosurgeon merge enc.pb dec.pb --connect dec/z=enc/logits --verify
    """
    make(partial(ps.merge, models), options, json, default="merged.pb")


def ensemble(models: Models, json: Json = False, **options: Any) -> None:
    """Average models on common inputs. Writes the checkpoint ensemble/ unless -o says otherwise.

    Example: protosurgeon ensemble run1/ run2/ --weights 0.7,0.3 --outputs logits
    """
    make(partial(ps.ensemble, models), options, json, default="ensemble")


def freeze(model: Model, json: Json = False, **options: Any) -> None:
    """Turn variables and tables into constants. Writes frozen.pb unless -o says otherwise.

    Example: protosurgeon freeze run7/ --outputs logits --verify
    """
    make(partial(ps.freeze, model), options, json, default="frozen.pb")


def unfreeze(model: Model, json: Json = False, **options: Any) -> None:
    """Turn weights back into variables. Writes the checkpoint unfrozen/ unless -o says otherwise.

    Example: protosurgeon unfreeze frozen.pb -o trainable
    """
    make(partial(ps.unfreeze, model), options, json, default="unfrozen")


def extract(model: Model, json: Json = False, **options: Any) -> None:
    """Extract the subgraph between some tensors. Writes extracted.pb unless -o says otherwise.

    Example: protosurgeon extract model.pb --inputs conv/Relu --outputs logits
    """
    make(partial(ps.extract, model), options, json, default="extracted.pb")


def optimize(model: Model, json: Json = False, **options: Any) -> None:
    """Make a model smaller and faster. Writes optimized.pb unless -o says otherwise.

    Example: protosurgeon optimize frozen.pb --inference --verify
    """
    make(partial(ps.optimize, model), options, json, default="optimized.pb")


Recipe = Annotated[
    str | None,
    Option(metavar="RECIPE", help="The passes, in order, in the Graph Transform Tool's syntax."),
]


def transform(
    model: Annotated[str | None, _MODEL] = None,
    transforms: Recipe = None,
    listing: Annotated[bool, Option("--list", help="Describe every transform.")] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run named passes. Writes transformed.pb unless -o says otherwise.

    Example: protosurgeon transform a.pb --transforms 'remove_nodes(op=Identity) fold_constants'
    """
    if listing:
        described = ps.list_transforms(options["plugin"])
        report(described if json else _list_transforms(described), json)
    elif model is None or transforms is None:
        raise ps.SurgeryError(
            "Give a MODEL and --transforms, or --list to see the available transforms."
        )
    else:
        make(partial(ps.transform, model, transforms), options, json, default="transformed.pb")


def _list_transforms(described: dict[str, str]) -> str:
    lines = []
    for signature, description in described.items():
        lines += [signature, f"    {description}"]
    return terminal.lines(lines)


def export(model: Model, json: Json = False, **options: Any) -> None:
    """Convert a model for a deployment runtime. Writes exported.* unless -o says otherwise.

    Example: protosurgeon export model.keras --target unity -o brain.onnx
    """
    from protosurgeon.targets.catalog import choose

    target = choose(options["target"], options["target_ops"])
    make(partial(ps.export, model), options, json, default=f"exported{target.suffix}")


def verify(reference: Model, result: Model, json: Json = False, **options: Any) -> None:
    """Run two models on the same inputs. Exits 1 unless every output is proved equal.

    Example: protosurgeon verify before.pb after.pb --feeds sample.npz
    """
    with progress():
        verification = ps.verify(reference, result, **options)
    report_finding(verification, json, has_found=not verification)


def diff(a: Model, b: Model, json: Json = False, **options: Any) -> None:
    """Show what changed from one model to another. Exits 1 if anything did.

    Example: protosurgeon diff before.pb after.pb
    """
    with progress():
        changes = ps.diff(a, b, **options)
    report_finding(changes, json, has_found=bool(changes))


ForceDefault = Annotated[
    bool, Option("--force", help="Allow overwriting an existing file that has the default name.")
]


def draw(model: Model, force: ForceDefault = False, json: Json = False, **options: Any) -> None:
    """Draw a model, through Graphviz. Writes graph.svg unless -o says otherwise.

    Example: protosurgeon draw model.pb --depth 2 -o model.png
    """
    output = options.pop("output") or require_free("graph.svg", force)
    with progress():
        drawing = ps.draw(model, output=output, **options)
    facts = {"output": output, "boxes": drawing.boxes}
    report(facts if json else terminal.printable(f"Wrote {output}."), json)


def run(model: Model, json: Json = False, **options: Any) -> None:
    """Print or save the values of tensors, with their ranges, and name the first NaN or infinity.

    Example: protosurgeon run model.pb --feeds sample.npz --outputs 'conv1/*' -o values.npz
    """
    with progress():
        values = ps.run(model, **options)
    output = options["output"]
    if json:
        facts = {"tensors": values.ranges, "first_nan": values.first_nan, "notes": values.notes}
        report({**facts, "output": output}, json)
        return
    say(values)
    if output:
        say(terminal.printable(f"Wrote {output}."))


def profile(model: Model, json: Json = False, **options: Any) -> None:
    """Show the multiply-adds, weights, activation memory and time of each layer or scope.

    Example: protosurgeon profile model.pb --input-shape image=1,224,224,3 --depth 2
    """
    with progress():
        costs = ps.profile(model, **options)
    report(costs, json)


def reduce(model: Model, json: Json = False, **options: Any) -> None:
    """Find the smallest part that still fails. Writes reduced.pb unless -o says otherwise.

    Example: protosurgeon reduce model.pb --fails 'python convert.py {}'
    """
    make(partial(ps.reduce, model), options, json, default="reduced.pb")


COMMANDS: dict[Callable[..., None], type] = {
    inspect: by_verb.InspectOptions,
    check: by_verb.CheckOptions,
    convert: by_verb.ConvertOptions,
    merge: by_verb.MergeOptions,
    ensemble: by_verb.EnsembleOptions,
    freeze: by_verb.FreezeOptions,
    unfreeze: by_verb.UnfreezeOptions,
    extract: by_verb.ExtractOptions,
    optimize: by_verb.OptimizeOptions,
    transform: by_verb.TransformOptions,
    export: by_verb.ExportOptions,
    verify: by_verb.VerifyOptions,
    diff: Loading,
    draw: by_verb.DrawOptions,
    run: by_verb.RunOptions,
    profile: by_verb.ProfileOptions,
    reduce: by_verb.ReduceOptions,
}
"""Each command, with the group of options that stands behind its `**options`."""
