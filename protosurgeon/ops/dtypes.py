"""Element types."""

from __future__ import annotations

from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.schemas import DataType
from protosurgeon.support.wording import not_found

if TYPE_CHECKING:
    import numpy as np

REF = 100
"""What a ref type's enum adds to that of its value type."""

_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16"}
_NAMES = {
    int(enum): _SPELLINGS.get(name[3:].lower(), name[3:].lower())
    for name, enum in DataType.items()
    if enum < REF
}
_NAMES |= {enum + REF: f"{name}_ref" for enum, name in _NAMES.items()}
_ENUMS = {name: enum for enum, name in _NAMES.items()}


class DType(str):
    """An element type. It is its own name, so `tensor.dtype == "float32"` works."""

    @staticmethod
    def of(value: Any) -> DType:
        """From a name, a DataType enum, or a numpy or TensorFlow dtype."""
        if isinstance(value, int):
            return _from_enum(value)
        if hasattr(value, "as_datatype_enum"):
            return _from_enum(value.as_datatype_enum)
        if not isinstance(value, str):
            import numpy as np

            dtype = np.dtype(value)
            # TensorFlow spells a quantized type as a record with one field of that name.
            value = (
                "string" if dtype.kind in "OSUT" else dtype.names[0] if dtype.names else dtype.name
            )
        name = value.lower().removeprefix("dt_")
        name = _SPELLINGS.get(name, name)
        if name not in _ENUMS:
            raise not_found("dtype", value, _ENUMS)
        return _from_enum(_ENUMS[name])

    @property
    def enum(self) -> DataType.ValueType:
        return DataType.ValueType(
            _ENUMS[self] if self in _ENUMS else int(self.removeprefix("dtype_"))
        )

    @property
    def is_ref(self) -> bool:
        return self.endswith("_ref")

    @cached_property
    def base(self) -> DType:
        """The type of the value that a ref points to."""
        return DType.of(self.enum - REF) if self.is_ref else self

    @property
    def is_float(self) -> bool:
        return self.startswith(("float", "bfloat"))

    @property
    def is_integer(self) -> bool:
        return self.startswith(("int", "uint"))

    @cached_property
    def is_opaque(self) -> bool:
        """Whether its values exist only inside TensorFlow."""
        return self.base in ("resource", "variant", "invalid") or self not in _ENUMS

    @cached_property
    def itemsize(self) -> int:
        """Bytes an element, or 0 where that varies."""
        bits = "".join(filter(str.isdigit, self.split("_")[0]))
        return max(1, int(bits) // 8) if bits else int(self.base == "bool")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """How numpy holds it: strings as objects, quantized types as plain integers."""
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
