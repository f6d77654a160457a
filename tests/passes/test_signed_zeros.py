"""Adding 0 turns -0 into 0, so it stays where a later op can tell the two apart."""

import numpy as np
import pytest
from support import build, ops_of, placeholder, run, tf

import protosurgeon as ps

X = np.array([[-0.0, 0.0, 2.0]], np.float32)
READERS = {
    "angle": lambda sum: tf.atan2(sum, -1.0),
    "quotient": lambda sum: 3 / tf.transpose(-sum),
    "bits": lambda sum: tf.bitcast(sum, tf.int32),
}


def optimized(read):
    graph_def = build(lambda: tf.identity(read(placeholder() + 0.0), name="y"))
    return graph_def, ps.optimize(graph_def)


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_the_sum_stays_where_the_sign_shows(read):
    source, result = optimized(read)
    assert np.array_equal(run(result, "y", {"x": X}), run(source, "y", {"x": X}))


@pytest.mark.parametrize("read", [tf.tanh, lambda sum: sum / 3])
def test_the_sum_goes_elsewhere(read):
    _, result = optimized(read)
    assert not {"Add", "AddV2"} & set(ops_of(result))
