"""A scalpel for TensorFlow graphs.

Names are imported when they are first used, so that each command pays only for what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from protosurgeon.analysis.verify.verdicts import Verification as Verification
    from protosurgeon.api.combining import ensemble as ensemble
    from protosurgeon.api.editing import clone as clone
    from protosurgeon.api.editing import extract as extract
    from protosurgeon.api.exporting import export as export
    from protosurgeon.api.files import convert as convert
    from protosurgeon.api.files import infer_shapes as infer_shapes
    from protosurgeon.api.files import load as load
    from protosurgeon.api.files import save as save
    from protosurgeon.api.freezing import freeze as freeze
    from protosurgeon.api.freezing import inline as inline
    from protosurgeon.api.freezing import unfreeze as unfreeze
    from protosurgeon.api.merging import merge as merge
    from protosurgeon.api.optimizing import list_transforms as list_transforms
    from protosurgeon.api.optimizing import optimize as optimize
    from protosurgeon.api.optimizing import transform as transform
    from protosurgeon.api.questions import check as check
    from protosurgeon.api.questions import diff as diff
    from protosurgeon.api.questions import draw as draw
    from protosurgeon.api.questions import inspect as inspect
    from protosurgeon.api.questions import verify as verify
    from protosurgeon.errors import NotFoundError as NotFoundError
    from protosurgeon.errors import RunError as RunError
    from protosurgeon.errors import SurgeryError as SurgeryError
    from protosurgeon.errors import VerificationError as VerificationError
    from protosurgeon.graph.check import Fault as Fault
    from protosurgeon.graph.graph import Graph as Graph
    from protosurgeon.graph.node import Node as Node
    from protosurgeon.graph.tensor import Tensor as Tensor
    from protosurgeon.model.model import Model as Model
    from protosurgeon.ops.dtypes import DType as DType
    from protosurgeon.reports.diff import Diff as Diff
    from protosurgeon.reports.drawing import Drawing as Drawing
    from protosurgeon.reports.summary import Summary as Summary
    from protosurgeon.rewrite.matching import Match as Match
    from protosurgeon.rewrite.patterns import capture as capture
    from protosurgeon.rewrite.patterns import const as const
    from protosurgeon.rewrite.patterns import op as op
    from protosurgeon.rewrite.patterns import optional as optional
    from protosurgeon.rewrite.rules import Rule as Rule
    from protosurgeon.rewrite.rules import match as match
    from protosurgeon.rewrite.rules import rule as rule

_MODULES = {
    "reports.diff": "Diff",
    "reports.drawing": "Drawing",
    "reports.summary": "Summary",
    "analysis.verify.verdicts": "Verification",
    "api.combining": "ensemble",
    "api.editing": "clone extract",
    "api.exporting": "export",
    "api.files": "convert infer_shapes load save",
    "api.freezing": "freeze inline unfreeze",
    "api.merging": "merge",
    "api.optimizing": "list_transforms optimize transform",
    "api.questions": "check diff draw inspect verify",
    "errors": "NotFoundError RunError SurgeryError VerificationError",
    "graph.check": "Fault",
    "ops.dtypes": "DType",
    "graph.graph": "Graph",
    "model.model": "Model",
    "graph.node": "Node",
    "graph.tensor": "Tensor",
    "rewrite.matching": "Match",
    "rewrite.patterns": "capture const op optional",
    "rewrite.rules": "Rule match rule",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'protosurgeon' has no attribute '{name}'")
        return getattr(import_module(f"protosurgeon.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
