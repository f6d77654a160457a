"""Exports small models of the kinds that go on phones, and runs each at several sizes."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from runtimes import litert_ops
from support import assert_close, checkpoint, normal, placeholder, tf, tf2
from targets.exports import assert_file_is_right, exported, graph_of

import protosurgeon as ps


def test_an_audio_front_end_has_a_constant_filter_bank_and_takes_less_than_a_frame(tmp_path):
    def log_mel(x):
        magnitudes = tf.abs(tf.signal.stft(x, frame_length=400, frame_step=160))
        return tf.log(magnitudes @ tf.signal.linear_to_mel_weight_matrix(10, 257, 16000) + 1e-3)

    source = graph_of(log_mel, (None, None))
    path = exported(source, "litert", tmp_path, verify=False)
    assert {"RFFT2D", "FULLY_CONNECTED"} <= set(litert_ops(path))
    assert litert_ops(path).count("LOG") == 1
    for shape in [(2, 900), (1, 400), (1, 100)]:
        assert_file_is_right(path, "litert", source, normal(*shape), atol=1e-3)


@pytest.mark.parametrize(("dtype", "atol"), [("float16", 1e-2), ("bfloat16", 1e-1)])
def test_a_loop_in_half_precision_computes_in_float32(dtype, atol, tmp_path):
    kernel = normal(3, 3) / 2

    def recur(x):
        weights = tf.cast(kernel, dtype)
        states = tf.scan(lambda state, row: tf.tanh(state @ weights + row), tf.cast(x, dtype))
        return tf.cast(states, "float32")

    source = graph_of(recur, (None, None, 3), v1_flow=False)
    path = exported(source, "litert", tmp_path)
    for shape in [(4, 2, 3), (2, 1, 3)]:
        assert_file_is_right(path, "litert", source, normal(*shape), atol)


def test_a_model_whose_half_precision_drifts_is_verified_in_float32(tmp_path):
    kernel = normal(8, 8)

    def layers(x, dtype):
        x = tf.cast(x, dtype)
        for _ in range(6):
            x = tf.sin(x @ tf.cast(kernel, dtype))
        return tf.cast(x, "float32")

    source = graph_of(lambda x: layers(x, "float16"), (None, 8))
    path = tmp_path / "model.tflite"
    result = ps.export(source, target="litert", output=path)

    assert result.verification
    assert any("with the model in float32" in note for note in result.notes)
    in_float32 = graph_of(lambda x: layers(x, "float32"), (None, 8))
    assert_file_is_right(path, "litert", in_float32, normal(5, 8), atol=1e-3)


def test_a_decoder_stops_at_its_token(tmp_path):
    kernel = normal(6, 6)
    embeddings = normal(6, 6, seed=2)

    def decode(x):
        def step(tokens):
            state = tf.reduce_sum(tf.gather(embeddings, tokens), 1) + x
            return [tf.concat([tokens, tf.argmax(state @ kernel, 1)[:, None]], 1)]

        def goes_on(tokens):
            return (tf.shape(tokens)[1] < 7) & tf.reduce_any(tf.not_equal(tokens[:, -1], 3))

        start = tf.zeros([tf.shape(x)[0], 1], tf.int64)
        return tf2.while_loop(goes_on, step, [start], [tf.TensorShape([None, None])])[0]

    source = graph_of(decode, (None, 6))
    path = exported(source, "litert", tmp_path, verify=False)
    assert "WHILE" in litert_ops(path)
    for batch in (3, 1, 0):
        assert_file_is_right(path, "litert", source, normal(batch, 6))


def test_a_branch_knows_the_ranks_and_the_weights_that_it_is_given(tmp_path):
    def refine(boxes):
        kernel = tf.constant(normal(2, 2, 2, 8))
        kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, boxes[:, 0], 3, 0.5, 0.0))

        def second_stage():
            best = kept[0:2, 0:4] / 3
            images = tf.zeros(tf.shape(best)[:1], tf.int32)
            crops = tf.image.crop_and_resize(normal(1, 5, 5, 2), best, images, [2, 2])
            return tf.nn.conv2d(crops, kernel, 1, "VALID")[:, 0, 0]

        return tf.cond(tf.size(kept) > 0, second_stage, lambda: tf.zeros([0, 8]))

    source = graph_of(refine, (None, 4))
    path = exported(source, "litert", tmp_path, verify=False)
    assert "TRANSPOSE" not in litert_ops(path)  # It would reorder the kernel in each run.
    for boxes in (np.abs(normal(6, 4)) / 3, -np.abs(normal(2, 4))):
        assert_file_is_right(path, "litert", source, boxes)


def test_exposed_state_carries_over_between_calls(tmp_path):
    def make():
        total = tf.Variable(np.zeros(3, np.float32), name="total", use_resource=True)
        tf.identity(total.assign_add(placeholder("x", [3])) * 2, "y")

    result = ps.export(checkpoint(tmp_path, make), target="litert", outputs="y", expose_state=True)
    ((fed, fetched),) = result.state.items()
    call = Interpreter(model_content=result.exported).get_signature_runner()
    x = normal(3)
    first = call(**{"x": x, fed: np.zeros(3, np.float32)})
    second = call(**{"x": x, fed: first[fetched]})
    assert_close(second["y"], x * 4)
