import numpy as np
import pytest
from support import build, placeholder, python, tf

import protosurgeon as ps
from protosurgeon.errors import RunError
from protosurgeon.runtime.session import session

X = np.float32([[1, -2, 3]])
MANY = 1200


def tensors_of_many_kinds():
    x = placeholder(shape=(1, 3))
    dtypes = (tf.float16, tf.bfloat16, tf.float64, tf.complex64, tf.int8, tf.bool)
    tensors = [tf.cast(x, dtype) for dtype in dtypes]
    tensors += [x, x[0, 0], x[:0], tf.as_string(x), tf.constant(b"a\0")]
    tensors.append(tf.quantize(x, -3, 3, tf.quint8).output)
    for index, tensor in enumerate(tensors):
        tf.identity(tensor, name=f"y{index}")


def test_many_fetches_give_what_a_few_do():
    names = ["x:0", *(f"y{index}:0" for index in range(12))]
    with session(build(tensors_of_many_kinds), "it") as run:
        for x in (X, X * 2):
            few = run(names, {"x:0": x})
            many = run(names * MANY, {"x:0": x})
            assert repr(many[: len(names)]) == repr(few)
            assert repr(many[-len(names) :]) == repr(few)


def test_many_fetches_from_a_branch_that_is_not_taken_are_refused():
    source = build(lambda: tf.raw_ops.Switch(data=placeholder(shape=(1, 3)), pred=True, name="y"))
    with session(source, "it") as run, pytest.raises(RunError, match="branch that was not taken"):
        run(["y:0"] * MANY, {"x:0": X})


def chain_of_negations(abs_at=None):
    tensor = placeholder(shape=(1, 3))
    for index in range(MANY):
        op = tf.abs if index == abs_at else tf.negative
        tensor = op(tensor, name=f"step{index}")


def test_the_first_divergence_is_found_among_many_tensors(tmp_path):
    ps.save(build(chain_of_negations), tmp_path / "a.pb")
    ps.save(build(lambda: chain_of_negations(abs_at=700)), tmp_path / "b.pb")
    code = """
import sys
import protosurgeon as ps
print(ps.verify(*sys.argv[1:]))
assert "tensorflow" not in sys.modules
"""
    assert "diverges is 'step700'" in python(code, tmp_path / "a.pb", tmp_path / "b.pb")
