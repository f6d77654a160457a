"""What every verb that makes a model does around its own work: load, check, verify, write."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from protosurgeon.api.options import (
    Names,
    Proving,
    Saving,
    assignments,
    name_list,
    pick,
    require_known,
)
from protosurgeon.errors import SurgeryError, VerificationError
from protosurgeon.formats import loading
from protosurgeon.formats.loading import How, Source
from protosurgeon.formats.saving import BARE_FORMATS, FOLDER_FORMATS, Destination
from protosurgeon.graph import names
from protosurgeon.graph.check import find_faults, refusal
from protosurgeon.graph.functions import calls
from protosurgeon.model.model import Model, require_graph
from protosurgeon.passes.annotate import annotate_for_cuts
from protosurgeon.support.wording import count, listing
from protosurgeon.surgery.endpoints import adjust_inputs, bring_out_of_functions, declare

if TYPE_CHECKING:
    from protosurgeon.analysis.verify.proof import Settings
    from protosurgeon.analysis.verify.verdicts import Verification


class Job:
    def __init__(
        self,
        sources: Sequence[Source],
        options: Mapping[str, Any],
        accepts: type,
        default_format: str = "",
        needs_graph: bool = True,
    ) -> None:
        require_known(accepts, options)
        self.sources, self.options = sources, options
        self.input_shape = assignments(options.get("input_shape"), "--input-shape", "x=1,224,224,3")
        self.values = assignments(options.get("set"), "--set", "is_training=false")
        self.named_inputs: list[str] = []
        self.declared_inputs: list[str] = []
        """Those of the source's signature."""
        self.former_names: dict[str, str] = {}
        """For each input or output that was renamed on purpose, its name in the source."""
        self.preparations: list[Callable[[Model], object]] = []
        self.default_outputs: Callable[[Model], list[str]] = lambda _: []
        self.infers_shapes = self.may_drop_values = False
        self._hows, self._needs_graph = _hows(len(sources), options), needs_graph
        self.destination = None
        if options.get("output") is not None:
            self.destination = Destination(**pick(Saving, options), default_format=default_format)
            self.destination.protect(map(loading.path_of, sources))

    def __enter__(self) -> Job:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Passes trust a node to fit its op. Checking that beforehand would slow down every sound graph."""
        is_stumble = isinstance(
            error, LookupError | ValueError | TypeError | AttributeError | ArithmeticError
        )
        if is_stumble and not isinstance(error, SurgeryError):
            for fault in (
                fault
                for model in self.view()
                for fault in find_faults(model.graph, every_attr=True)
            ):
                raise refusal(fault) from error

    def load(self) -> list[Model]:
        """Models that are the job's to edit."""
        models = self._opened_by(loading.load)
        if self.destination:
            self.destination.protect(file for model in models for file in model.files())
        return models

    def view(self) -> list[Model]:
        return self._opened_by(loading.view)

    def _opened_by(self, opener: Callable[[Source, How], Model]) -> list[Model]:
        models = list(map(opener, self.sources, self._hows))
        for model in models if self._needs_graph else ():
            require_graph(model)
        return models

    @property
    def settings(self) -> Settings:
        from protosurgeon.analysis.verify.proof import Settings

        return Settings(**pick(Proving, self.options))

    def open(self, inputs: Names, outputs: Names, cut: bool = True) -> Model:
        """The one source, with its inputs and outputs settled as the user asked."""
        (model,) = self.load()
        self.named_inputs, self.declared_inputs = name_list(inputs), list(model.inputs)
        outputs = name_list(outputs)
        bring_out = partial(bring_out_of_functions, typed=[*self.named_inputs, *outputs])
        bring_out(model)
        self.preparations.append(bring_out)
        if self.infers_shapes:
            annotate_for_cuts(
                model.graph,
                map(model.graph.tensor, model.resolve(self.named_inputs, model.inputs).values()),
            )
        if not outputs and not model.outputs and (outputs := self.default_outputs(model)):
            model.notes.append(
                f"Took {listing(outputs, 12)} as the outputs. --outputs names others."
            )
        declare(model, self.named_inputs, outputs, cut)
        self.named_inputs += [
            key for key in model.inputs if names.node_of(key) in self.named_inputs
        ]
        adjust_inputs(model, self.input_shape, self.values)
        return model

    def freeze(self, result: Model) -> None:
        from protosurgeon.surgery.freeze.freezing import Choices, freeze

        freeze(result, Choices())

    def freeze_if_bare(self, result: Model) -> None:
        """A bare GraphDef can keep trained values in no other way."""
        is_bare = self.destination is not None and self.destination.format in BARE_FORMATS
        if is_bare and result.is_trained:
            result.notes.append(
                "A bare GraphDef holds no variables, so the result is frozen. --format keeps them."
            )
            self.freeze(result)

    def compare(self, result: Model) -> Verification:
        """With the one source, which is changed on purpose as the result was."""
        (source,), copy = self.load(), result.copy()
        copy.origin.path = None
        for prepare in self.preparations:
            prepare(source)
        outputs = [key for key, name in result.outputs.items() if name not in result.state.values()]
        inputs = [
            key for key in result.inputs if key in self.named_inputs or key in self.former_names
        ]
        paired = (
            [f"{self.former_names[key]}={key}" if key in self.former_names else key for key in keys]
            for keys in (inputs, outputs)
        )
        return self.verify(source, copy, *paired)

    def verify(
        self, reference: Model, result: Model, inputs: list[str], outputs: list[str]
    ) -> Verification:
        from protosurgeon.analysis.verify.models import Request, verify_models

        request = Request(inputs, outputs, self.input_shape, self.values, self.settings)
        return verify_models(reference, result, request)

    def prove(self, result: Model, verify: Callable[[], Verification] | None = None) -> None:
        """Where --verify asks for it."""
        if self.options.get("verify"):
            result.verification = verify() if verify else self.compare(result)
            if not result.verification:
                raise VerificationError(result.verification)

    def report_cost(self, quantized: Model, cost: Verification) -> None:
        """The graph was proved before its weights were rounded. What that costs is measured, and is no failure."""
        if any(verdict.error is None and verdict.status == "mismatch" for verdict in cost.outputs):
            raise VerificationError(cost)
        quantized.costs = {
            verdict.output: verdict.error for verdict in cost.outputs if verdict.error is not None
        }
        errors = ", ".join(
            f"{error:.2g} in '{output}'" for output, error in quantized.costs.items()
        )
        quantized.notes.append(
            f"Quantizing costs a largest error of {errors}."
            if errors
            else "Quantizing changed no output on these feeds."
        )

    def finish_rewrite(self, result: Model) -> Model:
        """For a result that should compute what the one source does."""
        return self.finish(result, lambda: self.compare(result))

    def finish(self, result: Model, verify: Callable[[], Verification] | None = None) -> Model:
        if self.destination and not self.may_drop_values:
            self.destination.require_room_for(result)
        self.check(result)
        if verify:
            self.prove(result, verify)
        if self.destination:
            write(result, self.destination)
        else:
            result.weights.read_constants()  # the checkpoint may be gone by the time they are asked for
        return result

    def check(self, result: Model) -> None:
        """Names change on the way, so faults are matched with those of the sources by kind and op."""
        faults = find_faults(result.outline)
        if not faults:
            return
        inherited = Counter(
            (fault.kind, fault.op) for model in self.view() for fault in find_faults(model.graph)
        )
        surplus = Counter((fault.kind, fault.op) for fault in faults) - inherited
        for fault in faults:
            if (fault.kind, fault.op) in surplus:
                raise SurgeryError(f"The result would be broken, so nothing was written. {fault}")
        result.notes.append(
            f"The source has {count(len(faults), 'fault')} that the result keeps. {faults[0]}"
        )


def _hows(models: int, options: Mapping[str, Any]) -> list[How]:
    """How to load each model. An empty value stands for none, except that no tags is a set of tags."""
    columns = []
    for key in ("checkpoint", "signature", "tags", "assets"):
        given = options.get(key)
        listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if key == "tags" and models == 1 and given is not None:
            listed = [",".join(listed)]
        if len(listed) not in (1, models):
            raise SurgeryError(
                f"Give --{key} once, or once for each of {count(models, 'model')}, not {len(listed)} times."
            )
        columns.append(listed * (models // len(listed)))
    allow_code = bool(options.get("allow_code"))
    return [
        How(
            checkpoint or None,
            signature or None,
            None if tags is None else name_list(tags),
            assets or None,
            allow_code,
        )
        for checkpoint, signature, tags, assets in zip(*columns, strict=True)
    ]


def write(model: Model, destination: Destination) -> None:
    """TensorFlow cannot take gradients through the calls of an imported graph, so a trainable result has none."""
    if (
        destination.format in FOLDER_FORMATS
        and model.weights.variables
        and model.graph.find(where=calls.is_plain_call)
    ):
        from protosurgeon.formats.saver import remove_savers
        from protosurgeon.passes.control_flow.inline import inline_calls

        model = model.copy()
        remove_savers(model)
        inline_calls(model.graph, keep={node.name for node in model.graph})
    destination.write(model)
