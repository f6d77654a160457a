"""The verbs that answer questions about models."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.job import Job
from protosurgeon.api.options import Checking, Loading, Names, Verifying, name_list
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import Source
from protosurgeon.graph import walks
from protosurgeon.graph.check import Fault, find_faults
from protosurgeon.graph.node import Node
from protosurgeon.model import values
from protosurgeon.model.model import Model
from protosurgeon.reports.diff import Diff, compare
from protosurgeon.reports.summary import Summary, summarize
from protosurgeon.support.paths import PathLike, as_path
from protosurgeon.support.wording import not_found

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from protosurgeon.analysis.verify.verdicts import Verification
    from protosurgeon.reports.drawing import Drawing


def inspect(model: Source, *, nodes: Names = None, **options: Unpack[Loading]) -> Summary:
    """Inputs, likely outputs, ops and weights. `nodes` are globs of nodes to list in full."""
    (opened,) = Job([model], options, Loading, needs_graph=False).view()
    selected: dict[Node, None] = {}
    for glob in name_list(nodes):
        pattern = glob.removesuffix(":0")
        found = opened.graph.find(pattern) or [
            node for graph in opened.graph.with_bodies() for node in graph.find(pattern)
        ]
        if not found:
            raise not_found("node like", glob, (node.name for node in opened.graph))
        selected |= dict.fromkeys(found)
    return summarize(opened, list(selected) or None)


def check(
    model: Source,
    *,
    target: str | None = None,
    target_ops: PathLike | None = None,
    inputs: Names = None,
    outputs: Names = None,
    **options: Unpack[Checking],
) -> list[Fault]:
    """The structural faults of a model or, if it has none, what a target would refuse. An empty list means none."""
    with Job([model], options, Checking) as job:
        (opened,) = job.view()
        if faults := find_faults(opened.graph, every_attr=True):
            return faults
        if not (target or target_ops):
            _require_values(opened)
            return []
        from protosurgeon.api import exporting
        from protosurgeon.targets.catalog import choose

        return exporting.target_faults(job, choose(target, target_ops), inputs, outputs)


def _require_values(model: Model) -> None:
    """Reads what the outputs need, since only that shows damage. A saver may leave variables out on purpose."""
    if not model.weights.variables:
        return
    has_some = any(value.found() for value in model.weights.variables.values())
    needed = walks.upstream(map(model.graph.__getitem__, model.likely_outputs().values()))
    for node in model.variables:
        value = model.weights.variables.get(node.name)
        is_left_out = (
            has_some and isinstance(value, values.Stored) and value.is_guess and not value.found()
        )
        if value and node in needed and not is_left_out:
            values.fitting(values.Declaration.of(node), value).read()


def verify(
    reference: Source,
    result: Source,
    *,
    inputs: Names = None,
    outputs: Names = None,
    **options: Unpack[Verifying],
) -> Verification:
    """Runs two models on the same inputs. What it returns is true where every output was proved equal."""
    with Job([reference, result], options, Verifying) as job:
        first, second = job.load()
        return job.verify(first, second, name_list(inputs), name_list(outputs))


def diff(a: Source, b: Source, **options: Unpack[Loading]) -> Diff:
    """What changed from one model to another. What it returns is true where anything did."""
    return compare(*Job([a, b], options, Loading).view())


def draw(
    model: Source,
    *,
    output: PathLike | None = None,
    depth: int | None = None,
    around: Names = None,
    radius: int = 2,
    against: Source | None = None,
    **options: Unpack[Loading],
) -> Drawing:
    """A picture, with scopes collapsed to `depth`. `against` is an earlier model, whose differences get colours."""
    from protosurgeon.reports import drawing

    if (depth is not None and depth < 1) or radius < 0:
        raise SurgeryError("--depth must be at least 1, and --radius at least 0.")
    opened, *other = Job([model] if against is None else [model, against], options, Loading).view()
    centres = [opened.graph[name] for name in opened.resolve(name_list(around)).values()]
    picture = drawing.draw(opened, depth, centres, radius, other[0] if other else None)
    if output is not None:
        if opened.origin.file and as_path(output).resolve() == opened.origin.file.resolve():
            raise SurgeryError(
                f"'{output}' is the model itself. Write the picture to another path."
            )
        picture.save(as_path(output))
    return picture
