"""A function, whose body is edited as a Graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, MutableMapping
from functools import cached_property
from typing import TYPE_CHECKING

from protosurgeon.ops.registry import Op
from protosurgeon.runtime.schemas import AttrValue, FunctionDef, NodeDef
from protosurgeon.support.wording import count

if TYPE_CHECKING:
    from protosurgeon.graph.analyses.cache import Analyses
    from protosurgeon.graph.graph import Body

IMPLEMENTS = "_implements"
"""The attr in which `tf.function(experimental_implements=...)` names an op."""


class Function:
    """A FunctionDef, which is translated to a graph only when its body is asked for."""

    def __init__(self, proto: FunctionDef, open_body: Callable[[FunctionDef], Body]) -> None:
        self._proto = proto
        self._open_body = open_body
        self._body: Body | None = None
        self._analyzed_view: Body | None = None

    @property
    def name(self) -> str:
        return self._proto.signature.name

    @property
    def attr(self) -> MutableMapping[str, AttrValue]:
        return self._proto.attr

    @property
    def is_template(self) -> bool:
        """True where its dtypes come from attrs of the call, as in a function written by hand."""
        return bool(self._proto.signature.attr)

    @property
    def is_stand_in(self) -> bool:
        """True where it ignores its arguments, and only holds the place of an op that it names."""
        if IMPLEMENTS not in self.attr:
            return False
        arguments = self.body.arguments
        return bool(arguments) and not any(argument.has_consumers for argument in arguments)

    @property
    def facts(self) -> Op:
        """The function's signature, as the definition of an op."""
        return self._stored_facts if self._body is None else Op(self._body.writer.signature())

    @cached_property
    def _stored_facts(self) -> Op:
        return Op(self._proto.signature)

    @property
    def body(self) -> Body:
        """The body as a Graph. Edits to it change the function."""
        if self._body is None:
            self._body = self._open_body(self._proto)
            if self._analyzed_view is not None:
                # No edit reaches the view, so the calls that rest on it must ask the body.
                self._analyzed_view.analyses.clear()
                self._analyzed_view = None
        return self._body

    @property
    def analyses(self) -> Analyses:
        """The analyses of the body, for which the function need not be encoded again."""
        if self._body is not None:
            return self._body.analyses
        if self._analyzed_view is None:
            self._analyzed_view = self.view()
        return self._analyzed_view.analyses

    def view(self) -> Body:
        """Returns the body for reading only, so that the function need not be encoded again."""
        return self._open_body(self._proto) if self._body is None else self._body

    def node_protos(self) -> Iterable[NodeDef]:
        """Returns the body's NodeDefs, without opening it. Large constants may lack their bytes."""
        if self._body is None:
            return self._proto.node_def
        return [node.header for node in self._body.operations()]

    @property
    def proto(self) -> FunctionDef:
        """The FunctionDef as it now stands."""
        if self._body is not None:
            self._body.writer.write(self._proto)
        return self._proto

    def __repr__(self) -> str:
        return f"<Function {self.name} of {count(len(list(self.node_protos())), 'node')}>"
