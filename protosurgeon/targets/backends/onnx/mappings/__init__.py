"""Maps TensorFlow's ops onto ONNX's, one family a file. Importing a file registers its mappings."""

from protosurgeon.targets.backends.onnx.mappings import (  # noqa: F401
    arithmetic,
    control_flow,
    convolutions,
    detection,
    images,
    indexing,
    logic,
    pools,
    products,
    randomness,
    recurrent,
    reductions,
    shapes,
    slicing,
    tables,
)
