"""An input's rank, sizes and contents are worked out from its uses."""

import pytest
from networks import verdict
from support import build, function, normal, placeholder, tf

import protosurgeon as ps


def test_an_unknown_rank_is_read_off_the_first_layer():
    graph_def = build(
        lambda: tf.nn.conv2d(placeholder(shape=None), normal(11, 11, 5, 2), 1, "VALID", name="y")
    )
    assert verdict(graph_def, graph_def).status == "match"


def differs(compute, **options):
    """Tells whether trials run on a graph, and find that twice its output is something else."""

    def doubled(factor):
        return build(lambda: tf.multiply(compute(), factor, name="y"), **options)

    return ps.verify(doubled(1.0), doubled(2.0), outputs="y").differs


def test_a_scalar_in_an_old_file_is_fed_as_one():
    def filled():
        return tf.fill([2, 3], placeholder("value", ())) + placeholder("offset", ())

    assert differs(filled, producer=0)


def flattened_and_sliced(x):
    return tf.concat([tf.reshape(x, [-1]), x[:, 1]], axis=0)


USES = {
    "an axis": lambda: tf.concat(
        [placeholder(), placeholder("z")], placeholder("a", None, "int32")
    ),
    "a transpose": lambda: tf.transpose(placeholder(shape=None), [4, 3, 2, 1, 0]),
    "a pool": lambda: tf.nn.avg_pool2d(placeholder(shape=None), 2, 2, "VALID"),
    "a flattened matrix": lambda: flattened_and_sliced(placeholder(shape=None)),
    "a slice": lambda: placeholder(shape=None)[:, 1, 2],
    "a large kernel": lambda: tf.nn.conv2d(
        placeholder(shape=None), normal(20, 20, 1, 1), 1, "VALID"
    ),
}


@pytest.mark.parametrize("compute", USES.values(), ids=USES)
def test_an_unknown_rank_follows_from_its_use(compute):
    assert differs(compute)


def test_a_rate_of_unknown_rank_is_a_scalar_even_before_a_convolution():
    def dropped():
        kept = placeholder(shape=(1, 5, 7, 3)) * (1 - placeholder("drop_rate", None))
        tf.nn.conv2d(kept, normal(1, 1, 3, 2), 1, "SAME", name="y")

    assert ps.verify(build(dropped), build(dropped)).tried.settings == 1


def stacked_to_ten_rows():
    return tf.concat([placeholder(name) for name in "abc"], axis=0) + normal(10, 3)


def permuted_in_a_fixed_batch():
    order = tf.invert_permutation(placeholder("order", [3], "int32"))
    return tf.gather(placeholder(), order, axis=1) + normal(10, 3)


DEMANDS = {
    "unequal batches": stacked_to_ten_rows,
    "a permutation": permuted_in_a_fixed_batch,
    "a divisible batch": lambda: tf.reshape(placeholder(shape=[None]), [-1, 4, 9]),
}


@pytest.mark.parametrize("compute", DEMANDS.values(), ids=DEMANDS)
def test_inputs_are_found_for_a_demanding_graph(compute):
    assert differs(compute)


def spectrum(sound):
    return tf.abs(tf.signal.stft(sound, 2048, 512))


SOUNDS = {
    "a clip": lambda: tf.abs(tf.signal.stft(placeholder(shape=[None]), 2048, 512)),
    "a batch": lambda: tf.abs(tf.signal.stft(placeholder(shape=[None, None]), 2048, 512)),
    "in a function": lambda: function(spectrum)(placeholder(shape=[None, None])),
    "without a spectrum": lambda: tf.nn.conv1d(
        placeholder(shape=[None, None, 1]), normal(400, 1, 2), 160, "VALID"
    ),
    "only framed": lambda: tf.signal.frame(placeholder(shape=[None]), 2048, 512),
    "channels": lambda: tf.raw_ops.AudioSpectrogram(
        input=placeholder(shape=None), window_size=2048, stride=512
    ),
}


@pytest.mark.parametrize("compute", SOUNDS.values(), ids=SOUNDS)
def test_sound_is_longer_than_a_frame(compute):
    assert differs(compute)


def text(shape=()):
    return placeholder(shape=shape, dtype="string")


def decoded_one_by_one():
    return tf.map_fn(lambda file: tf.io.decode_jpeg(file, 3), text([None]), tf.uint8)


DECODERS = {
    "jpeg": lambda: tf.io.decode_jpeg(text(None)),
    "png": lambda: tf.io.decode_png(text()),
    "any image": lambda: tf.io.decode_image(text()),
    "base64": lambda: tf.io.decode_jpeg(tf.io.decode_base64(text())),
    "a batch of images": decoded_one_by_one,
    "wav": lambda: tf.audio.decode_wav(text()).audio,
    "raw": lambda: tf.reshape(tf.io.decode_raw(text(), tf.float32), [5, 7]),
}


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)
def test_encoded_inputs_are_generated(decode, v1_flow):
    assert differs(lambda: tf.cast(decode(), tf.float32), v1_flow=v1_flow)
