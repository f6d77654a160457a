"""The one renamer. It knows every place in a NodeDef or a FunctionDef where a name hides."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from protosurgeon.graph import names
from protosurgeon.ops import kinds, registry
from protosurgeon.runtime.schemas import AttrValue, FunctionDef, NameAttrList, NodeDef

GRADIENT_OVERRIDE = "_gradient_op_type"
"""The attr that names another gradient than the op's own."""

_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The `shared_name` that tells TensorFlow not to share a resource."""

_CITED_BY_NODE_NAME = {"TemporaryVariable", "AddSparseToTensorsMap", "AddManySparseToTensorsMap"}
"""The ops that destroy or take from what these make spell out the node's name."""

_BATCHING = {"Batch", "BatchFunction", "Unbatch", "UnbatchGrad"}
_NAMED_AFTER_NODE = kinds.REF_VARIABLES | _CITED_BY_NODE_NAME | _BATCHING
"""Without a `shared_name`, the resource of such a node has the node's name."""

_FUNCTIONS_AS_STRINGS = ("forward_function_name", "backward_function_name")
_TPU_CLUSTER = "_tpu_replicate"
_CLUSTER_ATTRS = (kinds.XLA_CLUSTER, _TPU_CLUSTER, "_pivot_for_cluster", "_tpu_compilation_status")
_BESIDE_A_CLUSTER = ("NoOp", "TPUCompilationResult")
_INTERFACE = "api_implements"
"""Grappler swaps functions that claim to implement the same interface."""


class Renaming:
    """New names for some nodes, loop frames, functions and custom gradients. All others stay."""

    def __init__(
        self,
        nodes: Mapping[str, str] | None = None,
        frames: Mapping[str, str] | None = None,
        functions: Mapping[str, str] | None = None,
        gradients: Mapping[str, str] | None = None,
    ) -> None:
        self.nodes = nodes or {}
        self.frames = frames or {}
        self.functions = functions or {}
        self.gradients = gradients or {}

    def node(self, name: str) -> str:
        return self.nodes.get(name, name)

    def frame(self, name: str) -> str:
        return self.frames.get(name, name)

    def function(self, name: str) -> str:
        return self.functions.get(name, name)

    def gradient(self, name: str) -> str:
        return self.gradients.get(name, name)

    def resource(self, name: str) -> str:
        """Returns the new name under which nodes share a variable, table, queue or the like."""
        return name

    def reference(self, reference: str) -> str:
        """Returns `x`, `x:1` or `^x` with the new name, and otherwise spelled as it came."""
        name = names.node_of(reference)
        return reference.replace(name, self.node(name), 1)

    def apply(self, proto: NodeDef) -> None:
        """Renames a node and all that it mentions, in place."""
        op = proto.op
        if op in _CITED_BY_NODE_NAME and _is_shared_by_node_name(proto):
            _share_as(proto, proto.name)
        proto.name = self.node(proto.name)
        if inputs := proto.input:
            inputs[:] = map(self.reference, inputs[:])
        attr = proto.attr
        if "_class" in attr:
            names.colocate(proto, [self.node(name) for name in names.colocated_with(proto)])
        is_in_cluster = kinds.XLA_CLUSTER in attr or _TPU_CLUSTER in attr
        if is_in_cluster or self.functions or self.gradients or _names_something_global(op):
            self._apply_to_attrs(proto)

    def apply_to_function(self, proto: FunctionDef) -> None:
        """Renames a function, and what its body shares with the outside. Its nodes are private."""
        proto.signature.name = self.function(proto.signature.name)
        self._apply_to_twin_attrs(proto.attr)
        for node in proto.node_def:
            self._apply_to_attrs(node)
            if _is_shared_by_node_name(node) and self.resource(node.name) != node.name:
                _share_as(node, self.resource(node.name))

    def _apply_to_attrs(self, proto: NodeDef) -> None:
        attr = proto.attr
        for key in (*_resource_attrs(proto.op), *_CLUSTER_ATTRS):
            _rename_string(attr, key, self.resource)
        # For this op alone, the empty name is a name like any other.
        if proto.op == "VarHandleOp" and not _string(attr, "shared_name") and self.resource(""):
            _share_as(proto, self.resource(""))
        if proto.op in kinds.ENTERS:
            _rename_string(attr, "frame_name", self.frame)
        self._apply_to_twin_attrs(attr)
        _rename_string(attr, GRADIENT_OVERRIDE, self.gradient)
        if self.functions:
            proto.op = self.function(proto.op)
            for function in function_attrs(attr.values()):
                function.name = self.function(function.name)

    def _apply_to_twin_attrs(self, attr: Mapping[str, AttrValue]) -> None:
        """Renames what ties a function to its other implementations, and to its gradient."""
        _rename_string(attr, _INTERFACE, self.resource)
        for key in _FUNCTIONS_AS_STRINGS:
            _rename_string(attr, key, self.function)


class Scoping(Renaming):
    """Puts every node, frame and shared resource under a scope."""

    def __init__(self, scope: str) -> None:
        super().__init__()
        self._prefix = f"{scope}/"

    def node(self, name: str) -> str:
        return self._prefix + name

    def frame(self, name: str) -> str:
        return self._prefix + name

    def resource(self, name: str) -> str:
        return name if name == _ANONYMOUS else self._prefix + name

    def reference(self, reference: str) -> str:
        if reference[:1] == "^":
            return f"^{self._prefix}{reference[1:]}"
        return self._prefix + reference


def function_attrs(values: Iterable[AttrValue]) -> Iterator[NameAttrList]:
    """Yields every mention of a function in some attrs, and in the attrs of those mentions."""
    for value in values:
        mentions = [value.func] if value.HasField("func") else value.list.func
        for function in mentions:
            yield function
            yield from function_attrs(function.attr.values())


def functions_named_by(attr: Mapping[str, AttrValue]) -> list[str]:
    """Returns the names of the functions that the attrs of a node or a function mention."""
    mentions = function_attrs(attr[key] for key in sorted(attr))
    as_strings = [_string(attr, key) for key in _FUNCTIONS_AS_STRINGS if key in attr]
    return [function.name for function in mentions] + as_strings


def _rename_string(attr: Mapping[str, AttrValue], key: str, rename: Callable[[str], str]) -> None:
    if name := _string(attr, key):
        attr[key].s = rename(name).encode(errors="surrogateescape")


def _string(attr: Mapping[str, AttrValue], key: str) -> str:
    return attr[key].s.decode(errors="surrogateescape") if key in attr else ""


def _is_shared_by_node_name(node: NodeDef) -> bool:
    attr = node.attr
    if _string(attr, "shared_name") or _string(attr, "var_name"):
        return False
    asks_for_it = "use_node_name_sharing" in attr and attr["use_node_name_sharing"].b
    return asks_for_it or node.op in _NAMED_AFTER_NODE


def _share_as(node: NodeDef, name: str) -> None:
    key = "var_name" if node.op == "TemporaryVariable" else "shared_name"
    node.attr[key].s = name.encode()


@cache
def _resource_attrs(op: str) -> tuple[str, ...]:
    """Returns the attrs in which an op names something that all nodes of a session share."""
    facts = registry.registered(op)
    if facts is None:
        return ("shared_name",)
    keys = ["shared_name", "var_name"]
    if "send_device" in facts.attrs:
        keys.append("tensor_name")
    return tuple(key for key in keys if key in facts.attrs)


@cache
def _names_something_global(op: str) -> bool:
    if op in kinds.ENTERS or op in kinds.CALLS or op in _BESIDE_A_CLUSTER:
        return True
    return bool(_resource_attrs(op))
