import numpy as np
import pytest
from support import build, graph_def_of, normal, placeholder, run, tf

import protosurgeon as ps

X = normal(2, 64)
GAINS = np.logspace(-2, 1, 64).astype(np.float32)


def dense(transposed=False, gain=1):
    weights = normal(64, 64) * GAINS * np.float32(gain)
    stored = weights.T if transposed else weights

    def make():
        tf.matmul(placeholder(shape=(None, 64)), stored, transpose_b=transposed, name="y")

    return build(make)


@pytest.mark.parametrize(("how", "share", "error"), [("float16", 0.55, 0.01), ("int8", 0.3, 0.25)])
@pytest.mark.parametrize("transposed", [False, True])
def test_weights_shrink_and_each_channel_keeps_its_precision(how, share, error, transposed):
    source = dense(transposed)
    result = ps.optimize(source, quantize=how, verify=True)
    assert graph_def_of(result).ByteSize() < share * source.ByteSize()
    difference = np.abs(run(result, "y", {"x": X}) - run(source, "y", {"x": X}))
    assert 0 < (difference / GAINS).max() < error
    assert 0 < result.costs["y"] < 10 * error
    assert graph_def_of(ps.optimize(result)).ByteSize() <= graph_def_of(result).ByteSize()


def test_what_half_floats_cannot_hold_stays():
    assert ps.optimize(dense(gain=1e5), quantize="float16", verify=True).costs == {"y": 0}


def test_it_says_so_where_nothing_is_large_enough():
    small = build(lambda: placeholder() @ normal(3, 3))
    assert any("Quantized nothing" in note for note in ps.optimize(small, quantize="int8").notes)
    assert "Quantized nothing" not in " ".join(ps.optimize(dense(), quantize="int8").notes)


def test_the_channels_of_an_adjoint_operand_are_its_rows():
    weights = (normal(64, 64) * GAINS).T[None]

    def make():
        tf.raw_ops.BatchMatMulV2(x=placeholder(shape=(1, 2, 64)), y=weights, adj_y=True, name="y")

    result = ps.optimize(build(make), quantize="int8")
    feeds = {"x": X[None]}
    difference = np.abs(run(result, "y", feeds) - run(build(make), "y", feeds))
    assert 0 < (difference / GAINS).max() < 0.25
