"""The sizes beyond which TensorFlow would hang, crash or exhaust memory."""

MAX_CONSTANT_BYTES = 2**31
"""The size of a constant, once a short list of values is padded to its shape."""

MAX_NODES = 5_000_000
"""The size of a graph, once its calls are inlined."""

MAX_CALL_DEPTH = 200
MAX_PARALLEL_ITERATIONS = 10_000_000
