"""Containers of tensors: TensorArrays, TensorLists, stacks and optionals."""

from __future__ import annotations

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Contents, Fact, NotKnownError, Output, checked_shape
from protosurgeon.ops.families.state import REF_HANDLE
from protosurgeon.ops.records import Record, Trait
from protosurgeon.ops.rules import SCALAR, VECTOR, fixed, from_attr, like_input, scalar
from protosurgeon.ops.sizes import Size, Sizes

_ANYTHING = Contents((None,))


def _contents(container: Fact) -> Contents:
    return container.contents or _ANYTHING


def _holding(contents: Contents) -> Fact:
    return Fact(SCALAR, contents=contents)


def _rows(tensor: Fact) -> Sizes | None:
    return None if tensor.shape is None else tensor.shape[1:]


def _stacked(count: Size, element: Sizes | None) -> Sizes | None:
    return None if element is None else (count, *element)


def _length(_: Attrs, container: Fact, *_flow: Fact) -> Fact:
    return Fact(SCALAR, (_contents(container).length,))


# TensorArrays. The handle tells what was declared, and the flow tells what has been written.


def _array(attrs: Attrs, size: Fact) -> list[Output]:
    length = None if attrs["dynamic_size"] else size.as_size
    declared = (checked_shape(attrs["element_shape"]),)
    handle = Fact(REF_HANDLE, contents=Contents(declared, length))
    # Only if all elements have one shape do the writes behind a flow speak for every element.
    if attrs["identical_element_shapes"]:
        return [handle, _holding(Contents(declared, written=()))]
    return [handle, SCALAR]


def _gradient_array(_: Attrs, handle: Fact, flow: Fact) -> list[Output]:
    """Infers the array of the gradients, whose elements have the shapes of the original's."""
    return [Fact(REF_HANDLE, contents=handle.contents), Fact(SCALAR, contents=flow.contents)]


def _flow_after(flow: Fact, element: Sizes | None) -> Output:
    return _holding(flow.contents.after_writing(element)) if flow.contents else SCALAR


def _array_element(handle: Fact, flow: Fact, asked: Sizes | None = None) -> Sizes | None:
    declared = sizes.agreed_shape(_contents(handle).declared[0], asked)
    if declared is not None and None not in declared:
        return declared
    written = flow.contents.written if flow.contents and handle.contents else ()
    return sizes.agreed_shape(declared, *written)


def _array_gather(attrs: Attrs, handle: Fact, ids: Fact, flow: Fact) -> Sizes | None:
    return _stacked(ids.size_at(0), _array_element(handle, flow, attrs["element_shape"]))


def _array_concat(attrs: Attrs, *_: Fact) -> list[Output]:
    return [_stacked(None, attrs["element_shape_except0"]), VECTOR]


# TensorLists


def _element_shape(shape: Fact) -> Sizes | None:
    """Returns the shape that an `element_shape` input holds. The scalar -1 leaves the rank open."""
    if shape.shape == SCALAR:
        return None
    try:
        return tuple(None if size == -1 else size for size in shape.as_sizes)
    except NotKnownError:
        return None


def _is_spelled_out(shape: Fact) -> bool:
    """Tells whether each size in an `element_shape` is a number, a symbol, or -1 for any."""
    return shape.is_known or (shape.values is not None and None not in shape.values)


def _new_list(shape: Fact, length: Size) -> Contents:
    contents = Contents((_element_shape(shape),), length)
    # Elements that are never written take their shape from a size that is not known here.
    return contents._replace(written=()) if _is_spelled_out(shape) else contents


def _list_from_tensor(_: Attrs, tensor: Fact, shape: Fact) -> Fact:
    return _holding(Contents((_element_shape(shape),), tensor.size_at(0), (_rows(tensor),)))


def _list_scatter(_: Attrs, tensor: Fact, _ids: Fact, shape: Fact, *_length: Fact) -> Fact:
    return _holding(_new_list(shape, None).after_writing(_rows(tensor)))


def _with_length(container: Fact, length: Size) -> Contents:
    return _contents(container)._replace(length=length)


def _list_set(attrs: Attrs, container: Fact, _index: Fact, item: Fact) -> Fact:
    may_grow = attrs["resize_if_index_out_of_bounds"]
    contents = _with_length(container, None) if may_grow else _contents(container)
    return _holding(contents.after_writing(item.shape))


def _list_push(_: Attrs, container: Fact, item: Fact) -> Fact:
    length = sizes.add(_contents(container).length, 1)
    return _holding(_with_length(container, length).after_writing(item.shape))


def _list_scatter_into(_: Attrs, container: Fact, tensor: Fact, _ids: Fact) -> Fact:
    return _holding(_with_length(container, None).after_writing(_rows(tensor)))


def _list_element(container: Fact, asked: Fact) -> Sizes | None:
    """Returns the shape of an element, which was either written or is made of zeros on reading."""
    contents = _contents(container)
    declared = contents.declared[0]
    zeros = sizes.agreed_shape(declared, _element_shape(asked))
    if not contents.written:
        return zeros
    written = sizes.agreed_shape(declared, contents.written[0])
    if _is_spelled_out(asked) and written is not None:
        # The sizes of the zeros that are left open are taken from the written elements.
        pairs = zip(zeros or written, written, strict=True)
        zeros = tuple(size if given is None else given for given, size in pairs)
    return sizes.either_shape(written, zeros)


def _list_batch(container: Fact, asked: Fact, count: Size) -> Sizes | None:
    element = sizes.agreed_shape(_list_element(container, asked), _element_shape(asked))
    return _stacked(count, element)


def _list_stack(attrs: Attrs, container: Fact, asked: Fact) -> Sizes | None:
    count = attrs["num_elements"]
    return _list_batch(container, asked, _contents(container).length if count < 0 else count)


def _list_pop(_: Attrs, container: Fact, asked: Fact) -> list[Output]:
    length = sizes.subtract(_contents(container).length, 1)
    return [_holding(_with_length(container, length)), _list_element(container, asked)]


def _list_concat(_: Attrs, container: Fact, *_shapes: Fact) -> list[Output]:
    declared = Fact(_contents(container).declared[0])
    return [_stacked(None, _rows(declared)), VECTOR]


RECORDS = [
    # TensorArrays
    Record("TensorArrayV3", {Trait.SCRATCH}, _array),
    Record("TensorArray TensorArrayV2", {Trait.SCRATCH}, fixed(REF_HANDLE)),
    Record("TensorArrayGrad TensorArrayGradV2", shape=fixed(REF_HANDLE)),
    Record("TensorArrayGradV3", shape=_gradient_array),
    Record("TensorArrayGradWithShape", shape=fixed(REF_HANDLE, SCALAR)),
    Record(
        "TensorArrayWrite TensorArrayWriteV2 TensorArrayWriteV3",
        shape=lambda _, _handle, _index, value, flow: _flow_after(flow, value.shape),
    ),
    Record(
        "TensorArrayScatter TensorArrayScatterV2 TensorArrayScatterV3",
        shape=lambda _, _handle, _ids, value, flow: _flow_after(flow, _rows(value)),
    ),
    Record("TensorArraySplit* TensorArrayUnpack", shape=scalar),
    Record(
        "TensorArrayRead TensorArrayReadV2 TensorArrayReadV3",
        shape=lambda _, handle, _index, flow: _array_element(handle, flow),
    ),
    Record("TensorArrayGather TensorArrayGatherV2 TensorArrayGatherV3", shape=_array_gather),
    Record("TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3", shape=_array_concat),
    Record("TensorArraySize TensorArraySizeV2 TensorArraySizeV3", shape=_length),
    # TensorLists
    Record("EmptyTensorList", shape=lambda _, shape, _limit: _holding(_new_list(shape, 0))),
    Record(
        "TensorListReserve", shape=lambda _, shape, count: _holding(_new_list(shape, count.as_size))
    ),
    Record("TensorListFromTensor", shape=_list_from_tensor),
    Record("TensorListScatter TensorListScatterV2", shape=_list_scatter),
    Record("TensorListScatterIntoExistingList", shape=_list_scatter_into),
    Record("TensorListSetItem", shape=_list_set),
    Record("TensorListPushBack", shape=_list_push),
    Record("TensorListPopBack", shape=_list_pop),
    Record(
        "TensorListResize",
        shape=lambda _, container, size: _holding(_with_length(container, size.as_size)),
    ),
    Record("TensorListSplit", shape=scalar),
    Record(
        "TensorListGetItem",
        shape=lambda _, container, _index, asked: _list_element(container, asked),
    ),
    Record(
        "TensorListGather",
        shape=lambda _, container, ids, asked: _list_batch(container, asked, ids.size_at(0)),
    ),
    Record("TensorListStack", shape=_list_stack),
    Record("TensorListConcat TensorListConcatV2", shape=_list_concat),
    Record("TensorListLength", shape=_length),
    # Stacks
    Record("Stack StackV2", {Trait.SCRATCH}, fixed(REF_HANDLE)),
    Record("StackPush StackPushV2", shape=like_input(1)),
    # Optionals
    Record("OptionalFromValue OptionalNone OptionalHasValue", shape=scalar),
    Record("OptionalGetValue", shape=from_attr("output_shapes")),
]
