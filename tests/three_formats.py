"""One small network as a frozen graph, a checkpoint and a Keras 3 SavedModel."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pytest
from support import build, checkpoint, normal, placeholder, tf, variable

from protosurgeon.support.silence import silenced

KERNEL = normal(3, 3, 3, 4)
DENSE = normal(144, 5) / 10
IMAGES = normal(2, 8, 8, 3)
MULTIPLY_ADDS = 6 * 6 * 4 * 27 + 144 * 5


class Saved(NamedTuple):
    """Its input is `image`."""

    path: Path
    output: str


def features(images):
    return tf.nn.relu(tf.nn.conv2d(images, KERNEL, 1, "VALID")).numpy()


def logits(images):
    return features(images).reshape(len(images), -1) @ DENSE


def _network(store):
    image = placeholder("image", (None, 8, 8, 3))
    with tf.name_scope("conv"):
        hidden = tf.nn.relu(tf.nn.conv2d(image, store("kernel", KERNEL), 1, "VALID"))
    flat = tf.reshape(hidden, [-1, 144], name="flat")
    with tf.name_scope("dense"):
        product = tf.matmul(flat, store("kernel", DENSE))
    tf.identity(product, name="logits")


def _frozen(folder):
    graph_def = build(lambda: _network(lambda name, value: tf.constant(value, name=name)))
    (folder / "frozen.pb").write_bytes(graph_def.SerializeToString())
    return Saved(folder / "frozen.pb", "logits")


def _checkpoint(folder):
    return Saved(checkpoint(folder, lambda: _network(variable)), "logits")


def _keras(folder):
    image = keras.Input((8, 8, 3), name="image")
    hidden = keras.layers.Conv2D(4, 3, activation="relu", use_bias=False, name="conv")(image)
    flat = keras.layers.Flatten(name="flat")(hidden)
    model = keras.Model(image, keras.layers.Dense(5, use_bias=False, name="dense")(flat), name="m")
    model.set_weights([np.array(KERNEL), np.array(DENSE)])
    with silenced():
        model.export(folder / "saved")
    return Saved(folder / "saved", "output_0")


_WRITERS = {"frozen": _frozen, "checkpoint": _checkpoint, "keras": _keras}
_FOLDER = tempfile.TemporaryDirectory()

each_format = pytest.mark.parametrize("format", _WRITERS)


@functools.cache
def saved(format):
    """Writes the network once for all tests."""
    folder = Path(_FOLDER.name, format)
    folder.mkdir()
    return _WRITERS[format](folder)
