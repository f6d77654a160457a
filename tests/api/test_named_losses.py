"""What a result cannot hold is named."""

import pytest
from support import build, checkpoint, normal, placeholder, tf, variable

import protosurgeon as ps


def test_the_position_of_an_input_pipeline(tmp_path):
    def make():
        iterator = tf.data.make_one_shot_iterator(tf.data.Dataset.from_tensor_slices(normal(4, 3)))
        saveable = tf.data.experimental.make_saveable_from_iterator(iterator)
        tf.add_to_collection(tf.GraphKeys.SAVEABLE_OBJECTS, saveable)
        tf.multiply(iterator.get_next(), variable("w", normal(3)), name="y")

    source = checkpoint(tmp_path / "in", make)
    result = ps.convert(source, output=tmp_path / "out", format="checkpoint")
    assert any("starts from its first element" in note for note in result.notes)


def test_the_pairing_of_state(tmp_path):
    def make():
        total = variable("total", normal(3))
        tf.identity(tf.assign_add(total, placeholder(shape=[3])), name="y")

    frozen = ps.freeze(checkpoint(tmp_path, make), outputs="y", expose_state=True)
    with pytest.warns(UserWarning, match="feed 'total/next' to 'total'"):
        ps.save(frozen, tmp_path / "frozen.pb")


def test_a_weight_that_unfreezing_leaves_inside_a_function():
    def make():
        x = placeholder() @ tf.constant(normal(3, 3), name="outer")
        tf.cond(x[0, 0] > 0, lambda: x @ tf.constant(normal(3, 3), name="inner"), lambda: x)

    result = ps.unfreeze(build(make, v1_flow=False))
    assert any("inner' constant" in note for note in result.notes)
