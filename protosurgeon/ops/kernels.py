"""What the folding kernels of all families share.

A kernel takes a node's attrs and its inputs as arrays. It returns an array, or a list of them for
several outputs. It raises ValueError wherever TensorFlow would fail, or its result is not defined.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

MAX_ELEMENTS = 2**27


class _LazyNumpy:
    """Imports numpy when a kernel first runs, since every command loads the records."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("numpy"), name)


if TYPE_CHECKING:
    import numpy as np
else:
    np = _LazyNumpy()

__all__ = ["Array", "Kernel", "bounded", "np", "require"]

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Kernel: TypeAlias = Callable[..., Any]


def require(condition: object) -> None:
    """Declines to fold unless the condition holds."""
    if not condition:
        raise ValueError


def bounded(shape: Iterable[int]) -> tuple[int, ...]:
    """Returns the shape of a result, or declines to fold if it is invalid or too large to build."""
    sizes = tuple(int(size) for size in shape)
    require(all(size >= 0 for size in sizes))
    require(math.prod(sizes) <= MAX_ELEMENTS)
    return sizes
