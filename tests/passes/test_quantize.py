import numpy as np
import pytest
from support import build, graph_def_of, normal, placeholder, run, tf

import protosurgeon as ps

X = normal(2, 64)
GAINS = np.logspace(-2, 1, 64).astype(np.float32)


def dense(transposed=False, gain=1):
    weights = normal(64, 64) * GAINS * np.float32(gain)
    return build(
        lambda: tf.matmul(
            placeholder(shape=(None, 64)),
            weights.T if transposed else weights,
            transpose_b=transposed,
            name="y",
        )
    )


@pytest.mark.parametrize(("how", "share", "error"), [("float16", 0.55, 0.01), ("int8", 0.3, 0.25)])
@pytest.mark.parametrize("transposed", [False, True])
def test_weights_shrink_and_each_channel_keeps_its_precision(how, share, error, transposed):
    source = dense(transposed)
    result = ps.optimize(source, quantize=how, verify=True)
    assert graph_def_of(result).ByteSize() < share * source.ByteSize()
    assert (
        0 < (np.abs(run(result, "y", {"x": X}) - run(source, "y", {"x": X})) / GAINS).max() < error
    )
    assert 0 < result.costs["y"] < 10 * error
    assert graph_def_of(ps.optimize(result)).ByteSize() <= graph_def_of(result).ByteSize()


def test_what_half_floats_cannot_hold_stays():
    assert ps.optimize(dense(gain=1e5), quantize="float16", verify=True).costs == {"y": 0}


def test_it_says_so_where_nothing_is_large_enough():
    small = build(lambda: placeholder() @ normal(3, 3))
    assert any("Quantized nothing" in note for note in ps.optimize(small, quantize="int8").notes)
    assert not any(
        "Quantized nothing" in note for note in ps.optimize(dense(), quantize="int8").notes
    )
