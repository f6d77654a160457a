"""Element types."""

from __future__ import annotations

from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.schemas import DataType
from protosurgeon.support.arguments import show
from protosurgeon.support.wording import not_found

if TYPE_CHECKING:
    import numpy as np

REF = 100
"""The enum of a ref type is this much more than that of its value type."""

_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16"}
_STRING_KINDS = "OSUT"
"""The kinds of numpy dtypes that hold strings."""


def _plain_name(name: str) -> str:
    """Returns the usual name of a dtype: `float32` for `DT_FLOAT`."""
    name = name.lower().removeprefix("dt_")
    return _SPELLINGS.get(name, name)


def _numpy_name(value: Any) -> str:
    """Returns the name of anything that numpy takes for a dtype."""
    import numpy as np

    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Expected a dtype or its name, not {show(value)}.") from error
    if dtype.kind in _STRING_KINDS:
        return "string"
    # TensorFlow spells a quantized type as a record with one field of that name.
    return str(dtype.names[0] if dtype.names else dtype.name)


_NAMES = {int(enum): _plain_name(name) for name, enum in DataType.items() if enum < REF}
_NAMES |= {enum + REF: f"{name}_ref" for enum, name in _NAMES.items()}
_ENUMS = {name: enum for enum, name in _NAMES.items()}


class DType(str):
    """A tensor's dtype. It is a string of its name, so `tensor.dtype == "float32"` works."""

    @staticmethod
    def of(value: Any) -> DType:
        """Returns the dtype for a name, a DataType enum, or a numpy or TensorFlow dtype."""
        if isinstance(value, int):
            return _from_enum(value)
        if hasattr(value, "as_datatype_enum"):
            return _from_enum(value.as_datatype_enum)
        if not isinstance(value, str):
            value = _numpy_name(value)
        name = _plain_name(value)
        if name not in _ENUMS:
            raise not_found("dtype", value, _ENUMS)
        return _from_enum(_ENUMS[name])

    @property
    def enum(self) -> DataType.ValueType:
        """Its value in TensorFlow's DataType enum."""
        number = _ENUMS[self] if self in _ENUMS else int(self.removeprefix("dtype_"))
        return DataType.ValueType(number)

    @property
    def is_ref(self) -> bool:
        """Whether it is the type of a reference to a TensorFlow 1 variable."""
        return self.endswith("_ref")

    @cached_property
    def base(self) -> DType:
        """The type of the value that a ref points to."""
        return DType.of(self.enum - REF) if self.is_ref else self

    @property
    def is_float(self) -> bool:
        """Whether it is a real floating-point type."""
        return self.startswith(("float", "bfloat"))

    @property
    def is_integer(self) -> bool:
        """Whether it is an integer type that is not quantized."""
        return self.startswith(("int", "uint"))

    @cached_property
    def is_opaque(self) -> bool:
        """Whether its values exist only inside TensorFlow, as those of resource and variant do."""
        return self.base in ("resource", "variant", "invalid") or self not in _ENUMS

    @cached_property
    def itemsize(self) -> int:
        """The bytes that one element takes, or 0 where that varies."""
        if self.base == "bool":
            return 1
        stem = self.partition("_")[0]
        bits = "".join(letter for letter in stem if letter.isdigit())
        return max(1, int(bits) // 8) if bits else 0

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The numpy dtype that holds it: objects for strings, integers for quantized types."""
        import numpy as np

        if self.is_opaque:
            raise SurgeryError(f"A {self} tensor has no value outside TensorFlow.")
        name = "object" if self.base == "string" else self.base.removeprefix("q")
        if name not in np.sctypeDict:
            import ml_dtypes

            exotic: type[np.generic] = getattr(ml_dtypes, name)
            return np.dtype(exotic)
        return np.dtype(name)


@cache
def _from_enum(enum: int) -> DType:
    return DType(_NAMES.get(enum, f"dtype_{enum}"))
