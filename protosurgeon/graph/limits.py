"""The sizes beyond which TensorFlow would hang, crash or exhaust memory."""

MAX_CONSTANT_BYTES = 2**31
"""The size of a constant, once a short list of values is padded to its shape."""

MAX_ADDED_NODES = 500_000
"""The nodes that repeated calls or unrolled loops may add to those that a graph's file holds."""

MAX_CALL_DEPTH = 200
MAX_PARALLEL_ITERATIONS = 10_000_000
