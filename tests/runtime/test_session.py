import numpy as np
import pytest
from support import build, placeholder, python, tf

import protosurgeon as ps
from protosurgeon.errors import RunError
from protosurgeon.runtime.session import session

X = np.float32([[1, -2, 3]])
MANY = 1200


def of_many_kinds():
    x = placeholder(shape=(1, 3))
    tensors = [
        tf.cast(x, dtype)
        for dtype in (tf.float16, tf.bfloat16, tf.float64, tf.complex64, tf.int8, tf.bool)
    ]
    tensors += [
        x,
        x[0, 0],
        x[:0],
        tf.as_string(x),
        tf.constant(b"a\0"),
        tf.quantize(x, -3, 3, tf.quint8).output,
    ]
    for index, tensor in enumerate(tensors):
        tf.identity(tensor, name=f"y{index}")


def test_many_fetches_give_what_a_few_do():
    names = ["x:0", *(f"y{index}:0" for index in range(12))]
    with session(build(of_many_kinds), "it") as run:
        for x in (X, X * 2):
            few, many = run(names, {"x:0": x}), run(names * MANY, {"x:0": x})
            assert repr(many[: len(names)]) == repr(many[-len(names) :]) == repr(few)


def test_many_fetches_from_a_branch_that_is_not_taken_are_refused():
    source = build(lambda: tf.raw_ops.Switch(data=placeholder(shape=(1, 3)), pred=True, name="y"))
    with session(source, "it") as run, pytest.raises(RunError, match="branch that was not taken"):
        run(["y:0"] * MANY, {"x:0": X})


def test_the_first_divergence_is_found_among_many_tensors(tmp_path):
    def chain(odd_one):
        tensor = placeholder(shape=(1, 3))
        for index in range(MANY):
            tensor = (tf.abs if index == odd_one else tf.negative)(tensor, name=f"step{index}")

    for name, odd_one in (("a.pb", None), ("b.pb", 700)):
        ps.save(ps.load(build(lambda odd_one=odd_one: chain(odd_one))), tmp_path / name)
    code = "import sys, protosurgeon as ps; print(ps.verify(*sys.argv[1:]), 'tensorflow' in sys.modules)"
    printed = python(code, tmp_path / "a.pb", tmp_path / "b.pb")
    assert "diverges is 'step700'" in printed
    assert printed.split()[-1] == "False"
