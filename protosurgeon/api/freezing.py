"""The verbs that take variables and functions out of a graph, and put variables back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.job import Job
from protosurgeon.api.options import Names, Rewriting, name_list
from protosurgeon.formats.loading import Source
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.model.model import Model
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.support.wording import count
from protosurgeon.surgery import unfreeze as unfreezing
from protosurgeon.surgery.endpoints import adjust_inputs
from protosurgeon.surgery.freeze import freezing
from protosurgeon.surgery.publishing import publish

if TYPE_CHECKING:
    from typing_extensions import Unpack


def freeze(
    model: Source,
    *,
    inputs: Names = None,
    outputs: Names = None,
    only: Names = None,
    keep: Names = None,
    moving_averages: bool = False,
    expose_state: bool = False,
    keep_devices: bool = False,
    **options: Unpack[Rewriting],
) -> Model:
    """A graph that runs on its own: only what the outputs need, with variables and tables as constants."""
    with Job([model], options, Rewriting) as job:
        job.may_drop_values = bool(only or keep)
        result = job.open(inputs, outputs)
        publish(result)
        choices = freezing.Choices(
            name_list(only), name_list(keep), moving_averages, expose_state, keep_devices
        )
        freezing.freeze(result, choices)
        if moving_averages:
            job.preparations.append(freezing.take_moving_averages)
        return job.finish_rewrite(result)


def unfreeze(
    model: Source, *, only: Names = None, keep: Names = None, **options: Unpack[Rewriting]
) -> Model:
    """A frozen graph with its weights as trainable variables. It is written as a checkpoint by default."""
    with Job([model], options, Rewriting, default_format="checkpoint") as job:
        (result,) = job.load()
        adjust_inputs(result, job.input_shape, job.values)
        outputs = result.likely_outputs()
        unfreezing.unfreeze(result, name_list(only), name_list(keep))
        result.inputs, result.outputs = (
            result.inputs or result.needed_inputs(outputs.values()),
            outputs,
        )
        return job.finish_rewrite(result)


def inline(model: Source, **options: Unpack[Rewriting]) -> Model:
    """The same model with its calls replaced by their functions' bodies. If, Case and While stay."""
    with Job([model], options, Rewriting) as job:
        (result,) = job.load()
        adjust_inputs(result, job.input_shape, job.values)
        inlined = inline_calls(result.graph, keep={node.name for node in result.graph})
        drop_unused_functions(result.graph)
        result.notes.append(f"Inlined {count(inlined, 'call')}.")
        return job.finish_rewrite(result)
