import numpy as np
import pytest
from support import assert_close, build, normal, placeholder, run, tf

import protosurgeon as ps

X = normal(2, 3)


def branching():
    x = placeholder()
    flag = placeholder("flag", [], "bool")
    tf.identity(tf.cond(flag, lambda: tf.tanh(x, name="t"), lambda: -tf.sin(tf.cos(x))), name="y")


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda graph: graph["cond/t"].become_constant(np.zeros((2, 3), np.float32)), 0 * X),
        (lambda graph: graph["cond/t"].become("Exp", ["x"]), np.exp(X)),
        (lambda graph: graph["cond/t"].set_input(0, "x"), np.tanh(X)),
        (lambda graph: setattr(graph["cond/t"], "inputs", ["x"]), np.tanh(X)),
        (lambda graph: graph.replace("cond/t", "x"), X),
    ],
)
def test_an_edited_branch_runs_only_when_it_is_taken(edit, expected):
    model = ps.load(build(branching))
    edit(model.graph)
    assert_close(run(model, "y", {"x": X, "flag": True}), expected)
    assert_close(run(model, "y", {"x": X, "flag": False}), -np.sin(np.cos(X)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not have value"):
        run(model, model.graph["cond/Merge"].inputs[1].name, {"x": X, "flag": False})


def test_a_loop_whose_body_gives_an_outer_tensor_still_ends():
    def looping():
        x = placeholder()
        _, last = tf.while_loop(
            lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h, name="t")), (0, -x)
        )
        tf.identity(last, name="y")

    model = ps.load(build(looping))
    model.graph.replace("while/t", "x")
    (carried,) = model.graph["while/NextIteration_1"].producers
    # Without a pivot to wait for, TensorFlow hangs.
    assert [pivot.producers[0].op for pivot in carried.controls] == ["Switch"]
    assert_close(run(model, "y", {"x": X}), X)
    with pytest.raises(ps.SurgeryError, match="inside a while loop"):
        ps.extract(model, outputs="while/t")
